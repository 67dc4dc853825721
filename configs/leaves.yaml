# Whole photos that have no up or down, such as leaves, where small spots decide the label. Add the data and its targets.
# Chosen on the training part of the coffee leaves. docs/targets.md has the command, its time and its result.
model: vit_small_patch14_dinov2
use_pretrained: true
input_size: 160
resize_mode: whole
flip: both
color_jitter: 0
num_epochs: 6
val_interval: 2
batch_size: 32
optimizer_name: adamw
lr: 1.0e-3
backbone_lr_scale: 0.06
layer_decay: 0.8
head_init_scale: 0.001
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
label_smoothing: 0.1
