"""Print the table of docs/performance.md: each job beside its peers, with the same model, dtype, threads and inputs.

python benchmarks/speed.py [RACE ...] [--repeats 3] [--model NAME] [--random] [--dtype DTYPE]
"""

import argparse
import sys
from importlib import import_module

import datasets
import torch
import transformers
from races.timing import HEADER, matmul_peak, rows

import pragmaprobe as pp
from pragmaprobe.models.devices import pick_device, pick_dtype
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.random_init import random_init

RACES = {"templated": "capture", "raw": "capture", "pieces": "surprisal"} | {
    name: name for name in ("scoring", "sweep", "generation", "probes", "rerun", "patching", "interchange", "surprisal")
}


def model_options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random", action="store_true", help="Take only the model's shape and tokenizer.")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--repeats", type=int, default=3)
    return parser


def chosen_model(options: argparse.Namespace) -> pp.Model:
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    device = pick_device("auto")
    if options.random:
        placement = Placement(device, pick_dtype(options.dtype, device))
        model = random_init(pp.load_model(options.model, device="meta"), placement, 0)
    else:
        model = pp.load_model(options.model, dtype=options.dtype)
    pp.score(model, ["Warm up."], [["Yes."]], cache=False)
    peak = f"matmul peak {matmul_peak(model) / 1e9:.0f} GFLOP/s"
    print(f"{model.name} on {model.device}, {options.dtype}, threads: {torch.get_num_threads()}, {peak}\n", flush=True)
    return model


def show(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = model_options(__doc__)
    parser.add_argument("races", nargs="*", help=f"Default: {', '.join(RACES)}.")
    options = parser.parse_args()
    if unknown := set(options.races) - set(RACES):
        parser.error(f"there is no race {min(unknown)}")
    model, differ = chosen_model(options), False
    show(*HEADER)
    show(*["---"] * len(HEADER))
    for name in options.races or RACES:
        for race in getattr(import_module(f"races.{RACES[name]}"), name)(model):
            for row in rows(race, model, options.repeats):
                show(*row)
                differ |= "RESULTS DIFFER" in row
    sys.exit(differ)


if __name__ == "__main__":
    main()
