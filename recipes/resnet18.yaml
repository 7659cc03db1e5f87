# ResNet-18 with BlurPool, on noise of CIFAR-10's shape. For Fashion-MNIST instead, add the arguments
#   'data={path: /usr/share/datasets/fashion-mnist, shuffle: true}' model.in_channels=1 batch_size=128 optimizer.lr=0.05
model:
  name: resnet18
  num_classes: 10

data:
  name: synthetic
  count: 2048
  input_shape: [3, 32, 32]

batch_size: 1024
max_duration: 4ep

optimizer:
  name: sgd
  lr: 0.001
  momentum: 0.9

algorithms:
  blurpool: true
  label_smoothing:
    smoothing: 0.1
