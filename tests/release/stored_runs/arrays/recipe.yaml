model: {name: mlp, widths: [2, 2, 1]}
data: {name: arrays, path: arrays.npz, eval_fraction: 0.25, mean: 0.5, std: 2}
optimizer: {name: sgd, momentum: 0.9}
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
