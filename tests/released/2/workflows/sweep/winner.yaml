model: tiny
data_dir: /proc/self/cwd/packed
batch_size: 4
num_epochs: 1
seed: 1
lr: 0.1
device: cpu
num_data_workers: 0
