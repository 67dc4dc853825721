# Procedure A1 of "ResNet strikes back" (Wightman et al., arXiv:2110.00476), for ImageNet.
model: resnet50
input_size: 224
resize_inv_factor: 0.95
num_epochs: 600
global_batch: 2048
batch_size: 256
optimizer_name: lamb
clip_grad: 1  # timm's LAMB always clips so
lr: 5.0e-3
schedule: cosine
warmup_epochs: 5
wd: 0.01
loss: bce
color_jitter: 0
cutmix: 1
mixup: 0.2
rand_augment: 7
repeats: 3
label_smoothing: 0.1
drop_path: 0.05
flip: horizontal
precision: auto
xla: true
