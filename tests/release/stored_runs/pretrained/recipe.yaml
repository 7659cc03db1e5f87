model: {pretrained: published}
data: {name: jsonl, path: documents.jsonl, max_length: 16, eval_fraction: 0.25}
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
