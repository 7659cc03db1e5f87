model: {name: embedhead, vocab_size: 262, hidden_size: 1}
data: {name: text, path: text.txt, tokenizer: tokens, max_length: 8, eval_fraction: 0.25}
batch_size: 4
max_duration: 5ba
eval_interval: 5ba
save_interval: 5ba
backend: eager
out: run
