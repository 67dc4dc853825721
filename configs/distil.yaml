# A small pretrained student under a teacher, after Beyer et al. (arXiv:2106.05237): strong crops and mixup, which the
# teacher sees too. Add --teacher and --data-dir, and --unlabelled if you have more images. More epochs keep helping.
model: resnet18
use_pretrained: true
resize_inv_factor: 0.9
num_epochs: 10
val_interval: 2
batch_size: 32
optimizer_name: adamw
lr: 1.5e-3
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
clip_grad: 1.0
mixup: 0.2
min_crop_area: 0.35
color_jitter: 0
