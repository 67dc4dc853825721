# finetune.yaml as version 0.2.0 had it. Runs that began under it continue under it, so it must never change.
use_pretrained: true
resize_inv_factor: 0.85
num_epochs: 6
val_interval: 2
batch_size: 32
optimizer_name: adamw
lr: 2.5e-3
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
label_smoothing: 0.1
dropout: 0.2
min_crop_area: 0.6
color_jitter: 0
