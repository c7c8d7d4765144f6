"""Write a run's tables and page, and draw the page again from those tables."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd
import xxhash

from pragmaprobe.caching import remembered
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.result import Result
from pragmaprobe.processes import on_first
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.latex import latex_files
from pragmaprobe.reports.run_folder import RunFolder, open_run
from pragmaprobe.reports.style import fonts
from pragmaprobe.reports.table_files import as_csv, column_types, read_csv

DRAFT = "page.json"


def publish(run: RunFolder, tables: Mapping[str, pd.DataFrame], draft: Draft) -> Result:
    result = Result(
        dict(tables), draft.finding, run.path / "report.html", partial(draft.page, dict(tables), run.record)
    )
    run.keep_only(_write(run, result, draft))
    return result


def report(run: Path | str, *, latex: bool = False) -> Result:
    """Draw a finished run's page and figures again from its tables. `latex` also writes the tables to `latex/`."""
    path = Path(run).expanduser()
    if not (path / "run.json").is_file():
        raise PragmaprobeError(f"{path} is not a run folder: it has no run.json.")
    with open_run(path) as folder:
        if not (path / DRAFT).is_file():
            raise PragmaprobeError(f"{path} has no {DRAFT}, so it is no finished run; run its study's command again.")
        stored = folder.read(DRAFT, "run the study's command again")
        types = stored.pop("column_types")
        if odd := [name for name in types if not name.isidentifier()]:
            raise PragmaprobeError(f"{path / DRAFT} names the table {odd[0]!r}; run the study's command again.")
        tables = {name: read_csv(path / "tables" / f"{name}.csv", own) for name, own in types.items()}
        draft = Draft(**stored)
        page = draft.page(tables, folder.record)
        exported = latex_files(page, tables) if latex else {}
        for name, content in (page.files() | exported).items():
            folder.write(name, content)
        if exported:
            # The next command that changes the tables removes what it finds among the outputs.
            others = [name for name in folder.record.get("outputs", ()) if not name.startswith("latex/")]
            folder.keep_only([*others, *exported])
    return Result(tables, draft.finding, path / "report.html", lambda: page)


@on_first
def _write(run: RunFolder, result: Result, draft: Draft) -> list[str]:
    """The draft is removed first and follows the tables, so that old and new tables never pass for one run's."""
    (run.path / DRAFT).unlink(missing_ok=True)
    files = {f"tables/{name}.csv": as_csv(table) for name, table in result.tables.items()}
    types = {name: column_types(table) for name, table in result.tables.items()}
    files[DRAFT] = json.dumps(asdict(draft) | {"column_types": types}, ensure_ascii=False).encode()
    for name, content in files.items():
        run.write(name, content)
    record = {name: value for name, value in run.record.items() if name != "outputs"}
    key = [json.dumps(record), fonts(), list(map(xxhash.xxh3_128_hexdigest, files.values()))]
    drawn = remembered(key, lambda: result.page.files() if result.page else {})
    for name, content in drawn.items():
        run.write(name, content)
    return [name for name in (*files, *drawn) if "/" in name]
