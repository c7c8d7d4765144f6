"""Let a study run in all the processes that a launcher started."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.settings import read_toml
from pragmaprobe.models.launch import across_processes
from pragmaprobe.storage import relocating

P = ParamSpec("P")


def launched(study: Callable[P, Result]) -> Callable[P, Result]:
    @wraps(study)
    def run(*args: P.args, **kwargs: P.kwargs) -> Result:
        options: dict[str, Any] = dict(kwargs)
        filed = read_toml(Path(options["config"])) if options.get("config") else {}
        with across_processes(str(options.get("device") or filed.get("device", "auto"))), relocating():
            return study(*args, **kwargs)

    return run
