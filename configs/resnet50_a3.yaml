# Procedure A3 of "ResNet strikes back" (Wightman et al., arXiv:2110.00476), for ImageNet.
model: resnet50
input_size: 224
resize_inv_factor: 0.95
num_epochs: 100
global_batch: 2048
batch_size: 256
optimizer_name: lamb
clip_grad: 1  # timm's LAMB always clips so
lr: 8.0e-3
schedule: cosine
warmup_epochs: 5
wd: 0.02
loss: bce
color_jitter: 0
cutmix: 1
mixup: 0.1
rand_augment: 6
train_sizes: 160
flip: horizontal
precision: auto
xla: true
