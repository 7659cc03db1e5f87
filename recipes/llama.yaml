# A small Llama learns to predict a text's next byte. Batches vary in length, and compile once.
model:
  name: llama
  vocab_size: 8192 # the benchmark's; bytes need only 256
  hidden_size: 256
  intermediate_size: 704
  num_hidden_layers: 4
  num_attention_heads: 4

data:
  name: text
  path: /usr/share/common-licenses/GPL-3 # any text file
  max_length: 320 # and at least half of that
  shuffle: true

batch_size: 8
max_duration: 80ba

optimizer:
  name: adamw
  lr: 0.001
