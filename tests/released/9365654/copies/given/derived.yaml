format_version: 2
input_size: 16
resize_inv_factor: 0.875
lr: 0.00078125
warmup_epochs: 0.0
accum_steps: 1
