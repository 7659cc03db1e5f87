# Composer's ResNet-18 on CIFAR-10, for two ranks:
#   lehr train recipes/resnet18.yaml -n 2 data.download=true
# With no data at hand, noise of the same shape will do: 'data={name: synthetic, count: 4096, input_shape: [3, 32, 32]}'
model:
  name: resnet18
  num_classes: 10

data:
  name: cifar10
  path: ~/datasets/cifar # the archive, its folder, or a folder that holds either
  shuffle: true
  mean: [0.507, 0.487, 0.441]
  std: [0.267, 0.256, 0.276]

batch_size: 2048 # 1024 for each rank
max_duration: 2ep

optimizer:
  name: sgd
  lr: 0.1

algorithms:
  blurpool: true
  label_smoothing:
    smoothing: 0.1
  cutmix:
    alpha: 1.0
  channels_last: true
