# A small convolutional network for Fashion-MNIST, in a few minutes. Run it from the repository's root.
model: examples/models/convnet.c

data:
  path: /usr/share/datasets/fashion-mnist # Debian's dataset-fashion-mnist
  shuffle: true

batch_size: 128
max_duration: 4ep

optimizer:
  name: adamw
  lr: 0.004
  weight_decay: 0.1
  groups:
    no_decay:
      match: ["*.bias", "*.bn.weight"]
      weight_decay: 0

scheduler:
  name: one_cycle
  t_warmup: 0.2dur

algorithms:
  label_smoothing:
    smoothing: 0.1
