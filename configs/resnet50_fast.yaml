# A short ImageNet run on growing images. It follows no paper, and has no published accuracy.
model: resnet50
input_size: 224
resize_inv_factor: 0.95
train_sizes: [128, 160, 192, 224]
num_epochs: 40
global_batch: 1024
batch_size: 128
optimizer_name: nag
lr: 0.8
schedule: cosine
warmup_epochs: 3
wd: 1.0e-4
label_smoothing: 0.1
color_jitter: 0
flip: horizontal
precision: auto
xla: true
