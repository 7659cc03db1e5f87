# Composer's starter example. docs/recipes.md lists every key.
model: mnist_model

data:
  # Debian's dataset-fashion-mnist. A folder with MNIST itself works too.
  path: /usr/share/datasets/fashion-mnist
  shuffle: false

batch_size: 128
max_duration: 2ep

optimizer:
  name: sgd
  lr: 0.1

algorithms:
  label_smoothing:
    smoothing: 0.1
  cutmix:
    alpha: 1.0
  channels_last: true

out: runs/mnist
