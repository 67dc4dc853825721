format_version: 3
input_size: 16
resize_inv_factor: 0.875
warmup_epochs: 0.0
accum_steps: 1
