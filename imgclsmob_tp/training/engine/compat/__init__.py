"""What makes tensorpack 0.11 work on current TensorFlow."""
