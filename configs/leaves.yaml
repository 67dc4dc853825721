# Whole photos that have no up or down, such as leaves, where small spots decide the label. Add the data and its targets.
# The frozen blocks see only four views of an image, so a run on a CPU computes them once.
# Chosen on the training and validation parts of the coffee leaves.
# docs/accuracy.md has its result, and docs/performance.md its time.
model: vit_small_patch14_dinov2
use_pretrained: true
input_size: 160
resize_mode: whole
flip: both
color_jitter: 0
freeze_blocks: 8
head_stages: 4
precision: auto
num_epochs: 5
val_interval: 5
batch_size: 16
optimizer_name: adamw
lr: 1.0e-3
backbone_lr_scale: 0.4
head_init_scale: 0.001
schedule: cosine
warmup_epochs: 0.3
wd: 0.01
label_smoothing: 0.1
