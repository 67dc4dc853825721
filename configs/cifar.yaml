# Small images from scratch, as in "Deep Residual Learning" (arXiv:1512.03385), with a cosine and more weight decay.
# Add --data-dir. --model wrn16_10_cifar10 is more accurate, and --model airbench94 is made for short runs.
model: resnet20_cifar10
input_size: 32
resize_mode: stretch
pad_crop: 4
color_jitter: 0
num_epochs: 200
batch_size: 128
optimizer_name: nag
lr: 0.1
schedule: cosine
warmup_epochs: 1
wd: 5.0e-4
