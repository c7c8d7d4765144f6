"""Run every causal model type of the installed transformers, tiny and random, against plain transformers.

python benchmarks/architectures.py [TYPE ...] [--check NAME ...]

Each type gets a process of its own, with limits on its memory and time. The exit status is 1 if any is wrong.
"""

import argparse
import gc
import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.architectures import CHECKS, Outcome, outcomes
from tests.tiny_types import TYPES

MOST_BYTES = 4 * 2**30
MOST_CPU_SECONDS = 120
KINDS = ("equal", "refused", "wrong", "unavailable")


def isolated(model_type: str, checks: list[str]) -> dict[str, Outcome]:
    def work() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
        # A fork's thread pool is made anew on first use, and the threads that load weights would race for it.
        torch.set_num_threads(1)
        sender.send(outcomes(model_type, checks))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return dict.fromkeys(checks, Outcome("wrong", "the process died, or ran out of time"))
    finally:
        process.join()


def overall(found: dict[str, Outcome]) -> str:
    """A type counts under its worst outcome. It is unavailable only if no check had anything to compare with."""
    kinds = {outcome.kind for outcome in found.values()}
    return next(kind for kind in ("wrong", "refused", "equal", "unavailable") if kind in kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("types", nargs="*", metavar="TYPE")
    parser.add_argument("--check", action="append", choices=CHECKS)
    options = parser.parse_args()
    if unknown := set(options.types) - set(TYPES):
        parser.error(f"transformers has no causal model type {min(unknown)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)

    checks, results = options.check or list(CHECKS), {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PRAGMAPROBE_CACHE"] = cache
        # What the libraries import on first use is imported once, and is no longer searched for garbage.
        outcomes("llama", checks)
        gc.freeze()
        for model_type in options.types or TYPES:
            results[model_type] = found = isolated(model_type, checks)
            print(f"{model_type}: {overall(found)}", flush=True)
            for outcome in dict.fromkeys(each for each in found.values() if each.kind != "equal"):
                names = [name for name in checks if found[name] == outcome]
                print(f"    {'all' if names == checks else ', '.join(names)}: {outcome.kind}. {outcome.detail}")

    counts = {name: Counter(found[name].kind for found in results.values()) for name in checks}
    counts["types"] = Counter(map(overall, results.values()))
    print(f"\ntransformers {transformers.__version__}\n{'':12}", *(f"{kind:>12}" for kind in KINDS))
    for name, count in counts.items():
        print(f"{name:12}", *(f"{count[kind]:12}" for kind in KINDS))
    sys.exit(counts["types"]["wrong"] > 0)


if __name__ == "__main__":
    main()
