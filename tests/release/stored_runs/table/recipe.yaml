model: {name: mlp, widths: [3, 3]}
loss: cross_entropy
data: {name: csv, path: table.csv, eval_fraction: 0.3, mean: [12, 1700002000, 0], std: [8, 1000, 1]}
optimizer: adam
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
