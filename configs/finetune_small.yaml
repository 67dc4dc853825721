# What `--config finetune` means for timm's MobileNetV3-Small, whose first blocks the head's rate would wreck.
# Chosen on flowers and leaves.
use_pretrained: true
resize_mode: auto
resize_inv_factor: 0.85
num_epochs: 6
val_interval: 2
batch_size: 32
precision: auto
optimizer_name: adamw
lr: 2.5e-3
backbone_lr_scale: 0.4
layer_decay: 0.8
head_init_scale: 0.001
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
label_smoothing: 0.1
dropout: 0.2
min_crop_area: 0.6
color_jitter: 0
