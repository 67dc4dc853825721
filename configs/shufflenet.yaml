# ShuffleNet's ImageNet schedule (Zhang et al., arXiv:1707.01083): 300,000 steps, with a rate that falls linearly.
model: shufflenet_g3_w1
input_size: 224
num_epochs: 240
global_batch: 1024
batch_size: 128
optimizer_name: sgd
lr: 0.5
schedule: linear
wd: 4.0e-5
min_crop_area: 0.49  # small networks underfit, so crops are mild
flip: horizontal
precision: auto
xla: true
