"""Tune SmolLM2-135M-Instruct with stock TRL, and leave a Trainer's folder of checkpoints for `compare`.

    python experiments/trl/tune_with_trl.py dpo 0 runs/trl/dpo-0

pragmaprobe only supplies the questions. Both objectives see the same 240, eight to a step, at the rate that
pragmaprobe's own search chose for both on Social IQa's dev split.
"""

import random
import sys

import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

import pragmaprobe as pp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(objective: str, seed: int, out: str) -> None:
    draw, rows = random.Random(0), []
    for question in pp.load_questions("scenarios:train").questions:
        gold, *others = ([{"role": "assistant", "content": question.options[at]}] for at in question.candidates)
        answers = {"dpo": {"chosen": gold, "rejected": draw.choice(others)}, "sft": {"completion": gold}}
        rows.append({"prompt": [{"role": "user", "content": question.text}], **answers[objective]})

    config, trainer = {"dpo": (DPOConfig, DPOTrainer), "sft": (SFTConfig, SFTTrainer)}[objective]
    arguments = config(
        output_dir=out,
        seed=seed,
        learning_rate=1e-4,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=3,
        num_train_epochs=1,
        per_device_train_batch_size=8,
        save_steps=6,
        save_only_model=True,
        logging_steps=3,
        use_cpu=not torch.cuda.is_available(),
        activation_checkpointing=False,
    )
    trainer(model=MODEL, args=arguments, train_dataset=Dataset.from_list(rows)).train()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
