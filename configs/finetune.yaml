# Fine-tuning a pretrained model on a data set of your own. Add --model and --data-dir.
# Chosen with timm's ResNet-18 on flowers and leaves. The other finetune_*.yaml are for other networks.
use_pretrained: true
resize_mode: auto
resize_inv_factor: 0.85
num_epochs: 6
val_interval: 2
batch_size: 32
precision: auto
optimizer_name: adamw
lr: 2.5e-3
schedule: cosine
warmup_epochs: 0.5
wd: 0.01
label_smoothing: 0.1
dropout: 0.2
min_crop_area: 0.6
color_jitter: 0
