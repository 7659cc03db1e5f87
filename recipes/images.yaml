# A ResNet-18 learns your own images, from a folder that has a subfolder of image files for each class:
#   lehr train recipes/images.yaml data.path=~/pets
# With few images, start from ImageNet's weights, which are fetched once (47 MB). The sizes, mean and std below
# override a pretrained model's own: delete them to get those, or give the size that it knows:
#   model.pretrained=timm/resnet18.a1_in1k data.resize=256 data.crop=224 max_duration=5ep
model: resnet18 # it gets as many classes as the folder has

data:
  name: images
  path: images
  resize: 72 # evaluation scales the shorter side to this,
  crop: 64 # and sees a square from the centre;
  min_area: 0.35 # training sees a random box of at least this share of the image
  flip: true
  mean: [0.485, 0.456, 0.406] # ImageNet's
  std: [0.229, 0.224, 0.225]
  eval_fraction: 0.1 # unless the folder has train/ and val/

batch_size: 32
max_duration: 20ep

optimizer:
  name: adamw
  lr: 0.001

algorithms:
  label_smoothing:
    smoothing: 0.1
