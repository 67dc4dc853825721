format_version: 2
input_size: 16
resize_inv_factor: 1.0
min_crop_area: 1.0
warmup_epochs: 0.0
accum_steps: 1
