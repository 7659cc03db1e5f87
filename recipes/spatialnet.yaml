# A small SpatialNet, on noise in the shape of a spectrogram: 129 frequency bins and 251 frames from 6 microphones.
model: spatialnet
loss: complex_l1

data:
  name: synthetic
  count: 12
  eval_fraction: 0.25 # 3 samples, which two ranks share unevenly
  input_shape: [129, 251, 12]
  target_shape: [2, 129, 251]

batch_size: 2
max_duration: 2ep
sanity_batches: 2
model_summary:
  depth: 2

optimizer:
  name: adamw
  lr: 0.001
