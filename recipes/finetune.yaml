# Fine-tunes a pretrained language model on a text file. The first run fetches the model, of 353 MB.
#   lehr train recipes/finetune.yaml data.path=my_text.txt
#   lehr predict runs/finetune "Once upon a time"
model:
  pretrained: distilbert/distilgpt2 # or HuggingFaceTB/SmolLM2-135M-Instruct, or a folder

data:
  name: text # in the model's own tokens
  path: /usr/share/common-licenses/GPL-3
  max_length: 128
  pack: true
  shuffle: true

batch_size: 4
max_duration: 2ep

optimizer:
  name: adamw
  lr: 0.00005
scheduler:
  name: linear
  t_warmup: 0.1dur
algorithms:
  gradient_clipping:
    clipping_threshold: 1

keep_checkpoints: 1 # and the best; each takes three times the model's size
