# The recipe as lehr 0.1.0 ran it, with its arguments and defaults.
model:
  name: embedhead
  vocab_size: 262
  hidden_size: 1
data:
  name: text
  path: FOLDER/text.txt
  tokenizer: FOLDER/tokens
  max_length: 8
  eval_fraction: 0.25
  shuffle: false
  min_length: 4
  pack: false
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
optimizer:
  lr: 0.05
  name: sgd
  momentum: 0
  dampening: 0
  weight_decay: 0
  nesterov: false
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
