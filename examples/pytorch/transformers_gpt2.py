"""Fine-tunes DistilGPT2 on a text file with Transformers' Trainer, and lehr as the compiler.

python transformers_gpt2.py book.txt
torchrun --standalone --nproc-per-node 2 transformers_gpt2.py book.txt
python transformers_gpt2.py book.txt --device cuda --precision bf16
"""

import argparse
from pathlib import Path

import transformers

import lehr.transformers

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("text", type=Path)
parser.add_argument("--backend", default="step", help="step for the whole step, none, or a backend of torch.compile")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on the Hugging Face Hub, or its folder")
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--batch-size", type=int, default=4, help="of each rank")
parser.add_argument("--length", type=int, default=128, help="tokens in a sample")
parser.add_argument("--steps", type=int, default=-1, help="by default one epoch")
parser.add_argument("--out", help="where to save checkpoints; by default none are saved")
args = parser.parse_args()


class PrintLoss(transformers.TrainerCallback):
    def on_log(self, _: object, state: transformers.TrainerState, *others: object, logs: dict, **more: object) -> None:
        if "loss" in logs and state.is_world_process_zero:
            print(f"step {state.global_step} loss {logs['loss']:.6f}")


tokens = transformers.AutoTokenizer.from_pretrained(args.model)(args.text.read_text(), verbose=False).input_ids
samples = [tokens[start : start + args.length] for start in range(0, len(tokens) - args.length + 1, args.length)]
dropouts = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), args.dropout)
trainer = (lehr.transformers.Trainer if args.backend == "step" else transformers.Trainer)(
    model=transformers.AutoModelForCausalLM.from_pretrained(args.model, **dropouts),
    args=transformers.TrainingArguments(
        output_dir=args.out,
        save_strategy="epoch" if args.out else "no",
        per_device_train_batch_size=args.batch_size,
        num_train_epochs=1,
        max_steps=args.steps,
        use_cpu=args.device == "cpu",
        bf16=args.precision == "bf16",
        logging_steps=1,
        disable_tqdm=True,
        torch_compile_backend=None if args.backend in ("step", "none") else args.backend,
    ),
    train_dataset=[{"input_ids": sample, "labels": sample} for sample in samples],
    callbacks=[PrintLoss()],
)
trainer.remove_callback(transformers.PrinterCallback)
trainer.train()
if trainer.is_world_process_zero():
    print(lehr.stats())
