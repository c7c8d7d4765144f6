"""Write a run's methods.md and references.bib."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pragmaprobe import __version__
from pragmaprobe.data.tidy import Tables
from pragmaprobe.findings.methods import answers, edits, states, tuning
from pragmaprobe.findings.methods.draft import Draft, all_quoted, count
from pragmaprobe.sentences import listed


def _compare_methods(run: Draft) -> Iterator[str]:
    yield from states.compare_methods(run)
    if "contrasts" in run.tables:
        tests = [f"{count(each['questions'], 'question')} of {run.data(each)}" for each in run.record["tests"].values()]
        yield f"Each model also answered {listed(tests)}, less any that one of them had been tuned on."
        yield from tuning.answer_tests(run)
    yield run.verdicts()


def _check_methods(run: Draft) -> Iterator[str]:
    checks = run.tables["checks"]
    yield (
        f"We checked the stimuli of {run.data(run.record['data'])} for missing conditions, repeated rows, and cues "
        f"that give a factor away. They passed {checks['passes'].sum()} of {count(len(checks), 'check')}."
    )


_METHODS: dict[str, Callable[[Draft], Iterable[str]]] = {
    "check-items": _check_methods,
    "compare": _compare_methods,
    "crossover": states.crossover_methods,
    "evaluate": answers.evaluate_methods,
    "human-study": answers.human_methods,
    "intervene": edits.intervene_methods,
    "judge-audit": answers.judging,
    "layer-depth": tuning.sweep_methods,
    "lnrs": answers.lnrs_methods,
    "probe": states.probe_methods,
    "prompting": answers.prompting_methods,
    "refgame": tuning.game_methods,
    "surprisal": states.surprisal_methods,
    "trace": edits.trace_methods,
    "tune": tuning.tune_methods,
    "tuning-study": tuning.sweep_methods,
}


def methods_files(study: str, tables: Tables, record: Mapping[str, Any], bound: float) -> dict[str, str]:
    """By name. Of a user's own study, only the models and the software are known."""
    run = Draft(tables, record, bound)
    sentences = [*_METHODS.get(study, _own_methods)(run), _software(run)]
    text = "# Methods\n\n" + " ".join(" ".join(sentences).split()) + "\n"
    if run.without_source:
        text += f"\nTo add yourself, as references.bib has none: a source for {all_quoted(run.without_source)}.\n"
    return {"methods.md": text, "references.bib": run.bibliography}


def _own_methods(run: Draft) -> Iterator[str]:
    if run.record.get("models"):
        yield f"We studied {run.models()}."
    if "name" in run.record.get("data", {}):
        yield f"The items are those of {run.data(run.record['data'])}."


def _software(run: Draft) -> str:
    used = run.record.get("environments", [])

    def versions(name: str) -> str:
        return listed(list(dict.fromkeys(each[name] for each in used)))

    run.cite("pragmaprobe")
    if not used:
        return f"We used pragmaprobe {__version__}."
    devices = listed(
        [
            {"cpu": "a CPU", "cuda": "a CUDA GPU"}.get(each, each)
            for each in dict.fromkeys(own["device"] for own in used)
        ]
    )
    trainer = f", TRL {versions('trl')} {run.cite('vonwerra2020')}" if "recipes" in run.record else ""
    return (
        f"We used pragmaprobe {versions('pragmaprobe')}, Transformers {versions('transformers')} {run.cite('wolf2020')}"
        f"{trainer} and PyTorch {versions('torch')}, on {devices}."
    )
