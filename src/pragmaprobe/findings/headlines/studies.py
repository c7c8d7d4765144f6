"""Which headline each study has."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pragmaprobe.data.tidy import Tables
from pragmaprobe.findings.headlines import answers, states, tuning

_HEADLINES: dict[str, Callable[[Tables], str]] = {
    "compare": tuning.compare_headline,
    "crossover": states.crossover_headline,
    "evaluate": answers.evaluate_headline,
    "human-study": answers.human_headline,
    "intervene": states.intervene_headline,
    "judge-audit": answers.audit_headline,
    "layer-depth": tuning.depth_headline,
    "lnrs": answers.judged_headline,
    "probe": states.probe_headline,
    "prompting": answers.prompting_headline,
    "surprisal": states.surprisal_headline,
    "trace": states.trace_headline,
    "tune": tuning.tune_headline,
    "tuning-study": tuning.tuning_headline,
}


def headline_of(study: str, tables: Tables, finding: str, record: Mapping[str, Any]) -> str:
    """Any other study's is the first sentence of its finding."""
    if study == "refgame":
        return tuning.game_headline(tables, record["pairs_chosen_by"])
    return _HEADLINES[study](tables) if study in _HEADLINES else first_sentence(finding)


def first_sentence(finding: str) -> str:
    return re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n", finding, maxsplit=1)[0]
