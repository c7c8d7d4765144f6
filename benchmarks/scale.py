"""Time and peak memory at the usual size and far above it. Each case runs in a process of its own. Linux only.

python benchmarks/scale.py [CASE ...]
"""

import argparse
import gc
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from races.capture import TEMPLATED
from races.timing import cache_in, timed
from speed import show

import pragmaprobe as pp
from pragmaprobe.models.batching import plan
from pragmaprobe.models.engine.tree import grow
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.question_prompts import question_branches
from pragmaprobe.models.scoring import as_items

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = files("pragmaprobe.data") / "bundled/irony/irony.csv"
Steps = Iterator[tuple[str, Callable[[], object]]]


def labels(rows: int) -> pd.DataFrame:
    """Groups of four, ten tasks and forty frames, as in the bundled sets."""
    group, cell = np.divmod(np.arange(rows), 4)
    frame = 10 * cell + np.random.default_rng(0).integers(10, size=rows)
    return pd.DataFrame({"form": cell // 2, "intent": cell % 2, "group": group, "task": group % 10, "frame": frame})


def analyses(what: str, first: object, second: object, table: pd.DataFrame) -> Steps:
    yield f"crossover, {what}", partial(pp.crossover_from_states, first, table)
    yield f"probe, {what}", partial(pp.probe_from_states, first, table)
    yield f"compare, {what}", partial(pp.compare_from_states, {"base": first, "tuned": second}, table)


def capture(count: int) -> Steps:
    model = pp.load_model(MODEL)
    pp.capture(model, ["Warm up."], cache=False)
    texts = [f"Step {number // 400}. {TEMPLATED[number % 400]}" for number in range(count)]
    yield f"Capture, {count:,} stimuli", partial(pp.capture, model, texts)


def synthetic(rows: int, layers: int, width: int) -> Steps:
    table, generator = labels(rows), np.random.default_rng(0)
    first, second = generator.standard_normal((2, rows, layers, width), dtype=np.float32)
    for factor in ("form", "intent"):
        first += table[factor].to_numpy()[:, None, None] * generator.normal(0, 3 / width**0.5, width)
    second += first
    yield from analyses(f"{rows:,} x {layers} x {width:,}", first, second, table)


def packing(count: int) -> Steps:
    model = pp.load_model(MODEL)
    pp.capture(model, ["Warm up."], cache=False)

    def work() -> None:
        prompter, questions = Prompter(model, "chat"), pp.load_questions("social_iqa:train").sample(count).questions
        items = as_items([question_branches(prompter, question) for question in questions])
        for batch in plan(model, items).batches:
            grow([items[index].ids for index in batch])

    yield f"Loading and packing, {count:,} Social IQa questions", work


def prompts(stories: int) -> Steps:
    model, questions = pp.load_model(MODEL), pp.load_questions("scenarios:all").questions
    pp.capture(model, ["Warm up."], cache=False)
    texts = [" ".join(each.text for each in questions[number::30][:stories]) for number in range(30)]
    tokens = sum(map(len, model.tokenizer(texts).input_ids)) // len(texts)
    yield f"Scoring, 30 prompts of {tokens} tokens", partial(pp.score, model, texts, [[" Yes.", " No."]] * len(texts))


def stream(count: int) -> Steps:
    """The states take 717 MB, and so lie on disk."""
    tokenizer = pp.load_model(MODEL, device="meta").tokenizer
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 6, "num_attention_heads": 4}
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    model, table = pp.load_model(network.eval(), tokenizer=tokenizer), labels(count)
    texts = [f"{TEMPLATED[row.frame * 10]} {row.group}{'.?'[row.form]}" for row in table.itertuples()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "states.safetensors"
        yield f"Capture and save, {count:,} stimuli", lambda: pp.capture(model, texts, prompt_format="raw").save(path)
        yield from analyses(f"{count:,} x 7 x 256, from disk", pp.load_states(path), pp.load_states(path), table)


def surprisal(count: int) -> Steps:
    """The whole study, from a file like the example to its page. The network is small, and its vocabulary is not."""
    tokenizer = pp.load_model(MODEL, device="meta").tokenizer
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
    model, example = pp.load_model(network.eval(), tokenizer=tokenizer), pd.read_csv(str(EXAMPLE))
    rows = example.iloc[np.arange(count) % len(example)].assign(Item=np.arange(count) // 4)
    rows["Context"], rows["Rating"] = rows["Item"].astype(str) + ". " + rows["Context"], np.arange(count) % 7
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder) / "items.csv", index=False)
        options = {"factor": ["Irony", "Format"], "region": ["Critical word", "Spillover"], "rating": "Rating"}
        study = partial(pp.surprisal_study, model, stimuli=path, **options, out=Path(folder) / "run")
        yield f"The study surprisal, {count:,} rows", study


CASES = {
    "capture": [partial(capture, 400), partial(capture, 4000)],
    "analyses": [
        partial(synthetic, 400, 31, 576),
        partial(synthetic, 4000, 31, 576),
        partial(synthetic, 400, 33, 4096),
    ],
    "packing": [partial(packing, 3341), partial(packing, 33410)],
    "prompts": [partial(prompts, 1), partial(prompts, 10)],
    "stream": [partial(stream, 100_000)],
    "surprisal": [partial(surprisal, 100_000)],
}


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Default: {', '.join(CASES)}.")
    parser.add_argument("--alone", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone is None:
        show("Work", "Seconds", "Peak MB, beyond the model and the inputs")
        for name in options.cases or CASES:
            for number in range(len(CASES[name])):
                subprocess.run([sys.executable, __file__, name, "--alone", str(number)], check=True)
        return
    before = None
    with tempfile.TemporaryDirectory() as cache, cache_in(cache):
        for work, step in CASES[options.cases[0]][options.alone]():
            gc.collect()
            before = before or megabytes("VmRSS")
            # This starts the kernel's record of the peak afresh.
            Path("/proc/self/clear_refs").write_text("5")
            seconds = timed(step)[0]
            show(work, f"{seconds:.1f}", f"{megabytes('VmHWM') - before:,.0f}")


if __name__ == "__main__":
    main()
