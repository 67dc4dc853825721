# Small images from scratch in 8 epochs, after the CIFAR-10 speedrun (Jordan, arXiv:2404.00498). Add --data-dir.
model: airbench94_fast
input_size: 32
resize_mode: stretch
pad_crop: 2
reflect_padding: true
alternate_flips: true
color_jitter: 0
num_epochs: 8
batch_size: 250
optimizer_name: muon
lr: 0.024
momentum: 0.6
normalize_kernels: true
wd: 1.0
schedule: linear
warmup_epochs: 0.8
label_smoothing: 0.2
