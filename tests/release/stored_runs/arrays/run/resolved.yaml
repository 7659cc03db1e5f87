# The recipe as lehr 0.1.0 ran it, with its arguments and defaults.
model:
  name: mlp
  widths: [2, 2, 1]
  relu: true
data:
  name: arrays
  path: FOLDER/arrays.npz
  eval_fraction: 0.25
  mean: 0.5
  std: 2
  shuffle: true
  inputs: x
  targets: y
  padding: 0
  min_area: 0
  flip: false
optimizer:
  name: sgd
  momentum: 0.9
  lr: 0.05
  dampening: 0
  weight_decay: 0
  nesterov: false
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
sync_batchnorm: false
sanity_batches: 0
drop_last: false
seed: 0
keep_checkpoints: 2
best_metric: loss/eval
best_mode: auto
resume: false
overwrite: false
dynamic: auto
fullgraph: false
