# An embedding and a linear layer learn to predict a text's next byte. Batches vary in length, and compile once.
model:
  name: embedhead
  vocab_size: 4096 # the benchmark's; bytes need only 256
  hidden_size: 2048

data:
  name: text
  path: /usr/share/common-licenses/GPL-3 # any text file
  max_length: 1024 # and at least half of that
  shuffle: true

batch_size: 2
max_duration: 40ba

optimizer:
  name: adamw
  lr: 0.001
