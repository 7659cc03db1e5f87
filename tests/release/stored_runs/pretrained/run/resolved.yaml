# The recipe as lehr 0.1.0 ran it, with its arguments and defaults.
model:
  pretrained: FOLDER/published
  name: gpt2
  vocab_size: 262
  n_positions: 16
  n_embd: 2
  n_layer: 1
  n_head: 1
  n_inner: 8
  layer_norm_epsilon: 0.1
  embd_pdrop: 0.1
  attn_pdrop: 0.1
  resid_pdrop: 0.1
data:
  name: jsonl
  path: FOLDER/documents.jsonl
  max_length: 16
  eval_fraction: 0.25
  shuffle: true
  field: text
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
