# The 90-epoch ImageNet baseline of Goyal et al., arXiv:1706.02677, at their reference batch of 256.
model: resnet50
input_size: 224
num_epochs: 90
global_batch: 256
batch_size: 32
optimizer_name: nag
lr: 0.1
schedule: step
wd: 1.0e-4
flip: horizontal
precision: auto
xla: true
