# Tunes a chat model on your conversations, with LoRA. The first run fetches the model, of 269 MB.
#   lehr train recipes/chat.yaml data.path=conversations.jsonl
#   lehr predict runs/chat "What is the capital of France?"
# Each line of the file is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct # or another Llama or Qwen, or a folder
  lora: # to train all weights, give model.lora=false optimizer.lr=0.00005
    rank: 8
    alpha: 16

data:
  name: chat # in the model's own template

batch_size: 4
max_duration: 2ep

optimizer:
  name: adamw
  lr: 0.001
  weight_decay: 0
scheduler:
  name: linear
  t_warmup: 0.05dur
algorithms:
  gradient_clipping:
    clipping_threshold: 1

keep_checkpoints: 1 # and the best; each holds the whole model
