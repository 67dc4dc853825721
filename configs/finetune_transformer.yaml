# What `--config finetune` means for transformers, whose weights a high rate would wreck.
# Chosen with DINOv2-S on 700 photos.
use_pretrained: true
resize_mode: auto
resize_inv_factor: 0.85
num_epochs: 3
batch_size: 32
precision: auto
optimizer_name: adamw
lr: 1.0e-3
backbone_lr_scale: 0.03
layer_decay: 0.8
head_init_scale: 0.001
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
label_smoothing: 0.1
min_crop_area: 0.6
color_jitter: 0
