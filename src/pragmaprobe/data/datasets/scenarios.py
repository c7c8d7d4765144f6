"""The bundled `scenarios` set. Its data card is `bundled/scenarios/README.md`."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from pragmaprobe.data.questions import Question
from pragmaprobe.storage import digest

CREDIT = "The bundled scenarios set: model-written and model-labelled, with labels checked blind by a model."
PHENOMENA = ("indirect_request", "irony", "metaphor", "maxim_flouting", "white_lie", "indirect_answer")
SPLITS = {"train": slice(0, 20), "dev": slice(20, 24), "test": slice(24, 40), "all": slice(0, 40)}
"""Each split's share of a phenomenon's utterances, once they are ordered by the hash of their ids."""


def load(split: str, data_dir: Path | str | None = None) -> tuple[Question, ...]:
    questions: list[Question] = []
    for phenomenon in PHENOMENA:
        lines = files("pragmaprobe.data").joinpath(f"bundled/scenarios/{phenomenon}.jsonl").read_text("utf-8")
        shuffled = sorted(map(json.loads, lines.splitlines()), key=lambda record: digest(record["id"]))
        for record in sorted(shuffled[SPLITS[split]], key=lambda record: record["id"]):
            questions += _pair(record, phenomenon)
    return tuple(questions)


def _pair(record: dict[str, Any], phenomenon: str) -> Iterator[Question]:
    types = tuple(sorted(record["options"], key=lambda kind: digest([record["id"], kind])))
    for context, gold in (("literal", "literal"), ("nonliteral", "implied")):
        yield Question(
            item=f"{record['id']}-{context}",
            question=record["question"],
            options=tuple(record["options"][kind] for kind in types),
            gold=types.index(gold),
            context=record[f"{context}_context"],
            utterance=record["utterance"],
            phenomenon=phenomenon,
            group=record["id"],
            option_types=types,
            paraphrase=record["paraphrases"][gold],
        )
