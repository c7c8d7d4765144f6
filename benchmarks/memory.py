"""Set the dry run's estimate of `tune`'s peak memory beside the measured peak, and beside that of stock TRL.

python benchmarks/memory.py MODEL ... [--lora 16] [--questions 16] [--no-trl]

Each side runs in a process of its own, and takes the same steps of DPO on Social IQa. TRL has its own defaults:
float32 weights, and activation checkpointing. On a GPU it also has mixed precision, as we have.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

import pragmaprobe as pp


def peak_gb() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def ours(model: str, options: dict[str, Any]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PRAGMAPROBE_CACHE"], start = f"{folder}/cache", time.perf_counter()
        pp.tune(model, **options, out=f"{folder}/run")
        return peak_gb(), time.perf_counter() - start


def stock(model: str, options: dict[str, Any]) -> tuple[float, float]:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import DPOConfig, DPOTrainer

    from pragmaprobe.models.prompts import Prompter
    from pragmaprobe.tuning.passes import batches
    from pragmaprobe.tuning.preferences import preferences
    from pragmaprobe.tuning.recipe import Recipe

    start, meta_model, rank = time.perf_counter(), pp.load_model(model, device="meta"), options["lora"]
    sample = pp.load_questions("social_iqa:train").sample(options["limit"])
    questions, text = preferences(Prompter(meta_model, "chat"), sample, None).questions, meta_model.tokenizer.decode
    rows = [
        {"prompt": text(each.prompt), "chosen": text(each.options[0][:-1]), "rejected": text(other[:-1])}
        for step in batches(len(questions), Recipe(), 0)
        for each in (questions[index] for index in step)
        for other in each.options[1:]
    ]
    adapter = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear") if rank else None
    on_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as folder:
        args = DPOConfig(
            folder,
            per_device_train_batch_size=2 * Recipe().batch_size,
            train_sampling_strategy="sequential",
            num_train_epochs=1,
            use_cpu=not on_gpu,
            bf16=on_gpu,
            save_strategy="no",
            disable_tqdm=True,
        )
        DPOTrainer(model, args=args, train_dataset=Dataset.from_list(rows), peft_config=adapter).train()
    return peak_gb(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--lora", type=int, default=16)
    parser.add_argument("--questions", type=int, default=16)
    parser.add_argument("--memory", type=float)
    parser.add_argument("--no-trl", action="store_true")
    given = parser.parse_args()
    options = {"train": "social_iqa", "limit": given.questions, "lora": given.lora, "memory": given.memory}
    print("| Model | Micro-batch | Checkpointing | Estimate (GB) | Peak (GB) | Seconds | TRL's peak (GB) | Seconds |")
    for model in given.models:
        [plan] = pp.tune(model, **options, dry_run=True).tables["workload"].to_dict("records")
        cells = [model, plan["micro_batch_size"], plan["activation_checkpointing"], plan["peak_memory_gb"]]
        for side in [ours] if given.no_trl else [ours, stock]:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                peak, seconds = process.submit(side, model, options).result()
            cells += [f"{peak:.2f}", f"{seconds:.0f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
