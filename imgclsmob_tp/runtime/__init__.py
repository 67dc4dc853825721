"""The process and its machine: TensorFlow's import, devices, cores, workers, logs, files and errors."""
