# Fine-tuning only a pretrained network's last blocks, for images that are unlike the photos that it knows.
# Add --model, --freeze-blocks and the data. The frozen blocks see each image only as it is and flipped, so a run on a
# CPU computes them once. `auto` trains with this recipe.
use_pretrained: true
resize_mode: whole
alternate_flips: true
color_jitter: 0
precision: auto
num_epochs: 5
batch_size: 16
optimizer_name: adamw
lr: 1.0e-3
backbone_lr_scale: 0.4
head_init_scale: 0.001
schedule: cosine
warmup_epochs: 0.3
wd: 0.01
label_smoothing: 0.1
