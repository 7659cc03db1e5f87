# The recipe as lehr 0.1.0 ran it, with its arguments and defaults.
model:
  name: mlp
  widths: [3, 3]
  relu: true
loss:
  name: cross_entropy
data:
  name: csv
  path: FOLDER/table.csv
  eval_fraction: 0.3
  mean: [12, 1700002000, 0]
  std: [8, 1000, 1]
  shuffle: true
  header: true
optimizer:
  lr: 0.05
  name: adam
  weight_decay: 0
  eps: 1e-08
  betas: [0.9, 0.999]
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
