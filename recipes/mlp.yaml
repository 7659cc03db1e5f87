# 111 million weights and one sample a step, on noise: a step is all memory traffic.
model:
  name: mlp
  widths: [320, 10240, 10240, 320]
  relu: false
loss: mse

data:
  name: synthetic
  count: 8
  input_shape: [320]
  target_shape: [320]

batch_size: 1
max_duration: 4ep
save_interval: 0 # a checkpoint would take 890 MB

optimizer:
  name: sgd
  lr: 0.001
  momentum: 0.9
