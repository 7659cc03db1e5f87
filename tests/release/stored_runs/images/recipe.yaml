model: model.c
data: {name: images, path: pets, channels: 1, resize: 3, flip: true, mean: 0.5, std: 0.25, eval_fraction: 0.34}
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
