"""What a run folder has recorded, for the choices that a study makes before it opens that folder."""

from pathlib import Path
from typing import Any

from pragmaprobe.processes import on_first
from pragmaprobe.reports.run_folder import RunFolder


@on_first
def recorded(out: Path) -> dict[str, Any]:
    """run.json, or nothing for a new run. The folder is left as it is, as a dry run must leave it."""
    folder = out.expanduser()
    return RunFolder(folder, {}).read("run.json", "choose another --out") if (folder / "run.json").is_file() else {}
