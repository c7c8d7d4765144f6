"""General benchmarks through lm-eval, item by item, to see what tuning has cost."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.datasets.benchmarks import Splits, local_benchmark
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError, first_line, missing_extra
from pragmaprobe.models.model import Model
from pragmaprobe.processes import on_first
from pragmaprobe.storage import digest

SHOTS = {"mmlu": 5, "arc_easy": 5, "arc_challenge": 25, "agieval": 0, "gsm8k": 8, "openbookqa": 0}
"""As in Wu et al."""
_METRICS = {"mmlu": "acc", "agieval": "acc", "gsm8k": "exact_match"}
"""The others take `acc_norm`, as is usual where the options are texts."""
_FOLDERS = ("mmlu/default", "arc", "agieval", "gsm8k", "openbookqa")


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    shots: int
    seed: int
    parts: Mapping[str, Any]
    """lm-eval's tasks: one, or one for each subject."""
    chosen: Mapping[str, list[int]]

    @property
    def metric(self) -> str:
        return _METRICS.get(self.name, "acc_norm")

    def describe(self) -> dict[str, Any]:
        items = [self.parts[part].eval_docs[index] for part, indices in self.chosen.items() for index in indices]
        facts = {"source": self.source, "metric": self.metric, "shots": self.shots, "subjects": len(self.chosen)}
        return facts | {"items": len(items), "hash": digest(items)}


def load_benchmark(name: str, limit: int | None, most_shots: int | None, seed: int, data_dir: Path | None) -> Benchmark:
    """The prompts and the scoring are lm-eval's own. The items come from the data folder, or else from the hub."""
    if not find_spec("lm_eval"):
        raise missing_extra("--retention needs lm-eval", "retention")
    import lm_eval.tasks

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    stock = Path(lm_eval.tasks.__file__).parent
    manager = lm_eval.tasks.TaskManager(include_defaults=False, include_path=[stock / each for each in _FOLDERS])
    shots = SHOTS[name] if most_shots is None else min(SHOTS[name], most_shots)
    if local := local_benchmark(name, data_dir):
        parts = {part: _local_task(manager, part, splits, shots, seed) for part, splits in local.items()}
    else:
        try:
            parts = manager.load(name)["tasks"]
        except (OSError, ValueError) as error:
            raise PragmaprobeError(f"Cannot load {name} from the hub ({first_line(error)}); see --data-dir.") from error
    # One stratum: a sample then weighs the subjects by their size, as the whole benchmark does.
    items = {f"{part}:{index}": "" for part, task in parts.items() for index in range(len(task.eval_docs))}
    chosen: dict[str, list[int]] = {}
    for part, _, index in (item.rpartition(":") for item in islice(in_turn(items, seed), limit)):
        chosen.setdefault(part, []).append(int(index))
    in_order = {part: sorted(chosen[part]) for part in sorted(chosen)}
    return Benchmark(name, "local files" if local else "the hub", shots, seed, parts, in_order)


@on_first
def retained(model: Model, benchmark: Benchmark) -> pd.DataFrame:
    """A row for each item. Prompts are raw text, as lm-eval has them, and every model gets the same shots."""
    from lm_eval.evaluator import evaluate

    from pragmaprobe.evaluation.harness import LMEvalAdapter

    tasks = {part: benchmark.parts[part] for part in benchmark.chosen}
    for task in tasks.values():
        task.set_config("num_fewshot", benchmark.shots)
        task.set_fewshot_seed(benchmark.seed)
    with model.reading():
        speaker = LMEvalAdapter(model)
        samples = evaluate(speaker, {"tasks": tasks}, samples=dict(benchmark.chosen), bootstrap_iters=0)["samples"]
    return pd.DataFrame(row for part, own in samples.items() for row in _rows(speaker, part, own, benchmark.metric))


def _rows(speaker: Any, part: str, samples: list[dict[str, Any]], metric: str) -> Iterator[dict[str, Any]]:
    """lm-eval cuts the start off a prompt that is too long. GSM8K counts only a number after `####`."""

    def length(prompt: str, rest: Any) -> int:
        if isinstance(rest, str):
            return len(speaker.tok_encode(prompt + rest)) - 1
        return len(speaker.tok_encode(prompt)) + int(rest.get("max_gen_toks", speaker.max_gen_toks))

    for sample in samples:
        if sample["filter"] in ("none", "strict-match"):
            cut = max(length(*request) for request in sample["arguments"]) > speaker.max_length
            yield {"item": f"{part}:{sample['doc_id']}", "correct": int(sample[metric]), "truncated": int(cut)}


def _local_task(manager: Any, part: str, splits: Splits, shots: int, seed: int) -> Any:
    from datasets import Dataset, DatasetDict
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    if part not in manager.task_index:
        raise PragmaprobeError(f"lm-eval has no task {part}; give its file the published name.")
    test, examples = splits["test"], splits["shots"]
    if shots and not examples:
        # An item that serves as a shot is never scored.
        taken = set(map(int, islice(in_turn(dict.fromkeys(map(str, range(len(test))), ""), seed + 1), shots)))
        examples, test = ([row for i, row in enumerate(test) if (i in taken) == side] for side in (True, False))
    if len(examples) < shots or not test:
        raise PragmaprobeError(f"The files of {part} have too few rows for {shots} shots; lower --retention-shots.")
    data = DatasetDict(test=Dataset.from_list(test), shots=Dataset.from_list(examples or test[:1]))
    config = load_yaml(manager.task_index[part].yaml_path, resolve_func=True) | {"tag": None}
    config |= {"training_split": None, "validation_split": None, "fewshot_split": "shots", "num_fewshot": shots}
    return ConfigurableTask(config=config | {"custom_dataset": lambda **unused: data})
