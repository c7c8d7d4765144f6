"""Which checks each study has."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pragmaprobe.data.tidy import Tables
from pragmaprobe.findings.checks import answers, states, tuning
from pragmaprobe.findings.checks.outcomes import Check

_CHECKS: dict[str, Callable[[Tables], Iterable[Check]]] = {
    "compare": tuning.compare_checks,
    "crossover": states.crossover_checks,
    "evaluate": answers.evaluate_checks,
    "human-study": answers.human_checks,
    "intervene": states.intervene_checks,
    "judge-audit": answers.audit_checks,
    "layer-depth": tuning.depth_checks,
    "lnrs": answers.judged_checks,
    "probe": states.probe_checks,
    "prompting": answers.prompting_checks,
    "surprisal": states.surprisal_checks,
    "trace": states.trace_checks,
    "tune": tuning.tune_checks,
    "tuning-study": tuning.tuning_checks,
}


def checks_of(study: str, tables: Tables, record: Mapping[str, Any]) -> list[Check]:
    """`check-items` has none, as its whole page is a list of checks."""
    if study == "refgame":
        return list(tuning.game_checks(tables, record["pairs_chosen_by"]))
    return list(_CHECKS[study](tables)) if study in _CHECKS else []
