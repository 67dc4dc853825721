format_version: 2
resume: run/best.safetensors
input_size: 16
resize_inv_factor: 0.875
data_dir: packed
num_data_workers: 0
