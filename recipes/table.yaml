# Learns one column of your own table from the others:
#   lehr train recipes/table.yaml data.path=houses.csv data.targets=price
#   lehr predict runs/table new_houses.csv
# The target decides between classification and regression. batch_size, max_duration and optimizer.weight_decay follow
# from the number of rows, unless you set them.
model: tabular # it gets as many inputs and outputs as the table needs

data:
  name: table
  path: table.csv

optimizer:
  name: adamw
  lr: 0.003

scheduler:
  name: cosine
  t_warmup: 0.05dur

eval_interval: 0.1dur
save_interval: 0.5dur
