# The recipe as lehr 0.1.0 ran it, with its arguments and defaults.
model:
  name: FOLDER/model.c
data:
  name: images
  path: FOLDER/images
  crop: 4
  flip: true
  mean: [0.5, 0.4, 0.3]
  std: [0.2, 0.3, 0.4]
  eval_fraction: 0.25
  shuffle: true
  channels: 3
  padding: 0
  min_area: 0
batch_size: 2
max_duration: 5ba
eval_interval: 5ba
optimizer:
  name: adamw
  lr: 0.05
  weight_decay: 0.01
  eps: 1e-08
  betas: [0.9, 0.999]
algorithms:
  ema:
    half_life: 2ba
    ema_start: 0ep
out: run
sync_batchnorm: false
sanity_batches: 0
drop_last: false
seed: 0
save_interval: 1ep
keep_checkpoints: 2
best_metric: loss/eval
best_mode: auto
resume: false
overwrite: false
backend: cpu
dynamic: auto
fullgraph: false
