"""The studies. `NAME.py` holds a study's options and imports no torch, so that `--help` is quick.

Its method is in one of the packages beside it.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.options import RunOptions, as_list
from pragmaprobe.runs.commands import Command, study_command

if TYPE_CHECKING:
    from pragmaprobe.runs.result import Result
    from pragmaprobe.runs.study import Study

STUDIES = {
    "layer-depth": "tuned",
    "check-items": "stimuli",
    "surprisal": "stimuli",
    "crossover": "stimuli",
    "probe": "stimuli",
    "compare": "stimuli",
    "evaluate": "answers",
    "prompting": "answers",
    "lnrs": "answers",
    "judge-audit": "answers",
    "human-study": "answers",
    "tune": "tuned",
    "tuning-study": "tuned",
    "trace": "edits",
    "intervene": "edits",
    "refgame": "tuned",
}
"""Each with the package of its method."""


def settings_of(name: str) -> type[RunOptions]:
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    return getattr(module, f"{name.title().replace('-', '')}Settings")


def study_named(name: str) -> "Study[Any, Any]":
    return import_module(f"{__name__}.{STUDIES[name]}.{name.replace('-', '_')}").STUDY


def command(name: str) -> Command:
    return study_command(name, settings_of(name), lambda **options: study_named(name)(**options))


def merge(
    runs: Sequence[Path | str],
    out: Path | str,
    *,
    study: "Study[Any, Any] | None" = None,
    trust_remote_code: bool = False,
) -> "Result":
    """Join runs that were made apart, as by a cluster's job array, into what one run would give.

    Runs that do not belong together are refused. For runs of a study of your own, pass it as `study`.
    """
    from pragmaprobe.runs.merging import finished_record, merge_runs

    paths = list(dict.fromkeys(Path(run).expanduser() for run in as_list(runs)))
    if not paths:
        raise PragmaprobeError("Name the run folders to merge.")
    name = finished_record(paths[0])["study"]
    if study is None and name not in STUDIES:
        raise PragmaprobeError(f"{name} is no built-in study; call pp.merge from Python, with it as `study`.")
    return merge_runs(study or study_named(name), paths, Path(out).expanduser(), trust_remote_code)
