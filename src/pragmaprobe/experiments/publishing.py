"""Write a run's tables and page, and draw the page again from those tables."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xxhash

from pragmaprobe.caching import remembered
from pragmaprobe.data.licences import WITH_TEXTS
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.result import Result, Tables
from pragmaprobe.experiments.settings import CommonSettings
from pragmaprobe.processes import on_first
from pragmaprobe.reports.drafts import STUDIES, Draft
from pragmaprobe.reports.latex import latex_files
from pragmaprobe.reports.run_folder import RunFolder, open_run
from pragmaprobe.reports.style import fonts
from pragmaprobe.reports.table_files import as_csv, column_types, read_csv
from pragmaprobe.reports.texts import Hiding, lacks_texts
from pragmaprobe.storage import remove

DRAFT = "page.json"


@contextmanager
def open_study(settings: CommonSettings) -> Iterator[RunFolder]:
    """Open a study's run folder, which remembers from the start whether to show its texts."""
    with open_run(settings.out.expanduser()) as run:
        _choose_texts(run, settings.hide_texts if "hide_texts" in settings.model_fields_set else None)
        yield run


def publish(run: RunFolder, tables: Mapping[str, pd.DataFrame], draft: Draft) -> Result:
    """A study hands over all its texts. Those that the run hides are taken out here."""
    on_first(remove)(run.path / WITH_TEXTS)
    shown, draft = _hide_texts(run, tables, draft)
    result = Result(shown, draft.finding, run.path / "report.html", partial(draft.page, dict(shown), run.record))
    run.keep_only(_write(run, result, draft))
    return result


def report(run: Path | str, *, latex: bool = False, hide_texts: bool | None = None) -> Result:
    """Draw a finished run's page and figures again from its tables. `latex` also writes the tables to `latex/`.

    Texts that the run should hide, and that are still in its tables, are taken out.
    """
    path = Path(run).expanduser()
    if not (path / "run.json").is_file():
        raise PragmaprobeError(f"{path} is not a run folder: it has no run.json.")
    with open_run(path) as folder:
        tables, draft = _read(folder)
        were_hidden = folder.record.get("texts_hidden", folder.record.get("hide_texts")) or lacks_texts(draft.facts)
        if hide_texts is False and were_hidden:
            raise PragmaprobeError(
                f"The tables of {path} no longer hold its texts. Run its study's command again with --show-texts."
            )
        _choose_texts(folder, hide_texts)
        if hide_texts is not None:
            folder.note()
        if _has_texts_to_hide(folder, tables, draft):
            latex = latex or any(name.startswith("latex/") for name in folder.record.get("outputs", ()))
            tables, draft = _hide_texts(folder, tables, draft)
            # The texts' own table may go, and the figures are the same.
            figures = [name for name in folder.record.get("outputs", ()) if name.startswith("figures/")]
            folder.keep_only([*_write_tables(folder, tables, draft).keys() - {DRAFT}, *figures])
        _hide_texts_of_key(folder)
        page = draft.page(tables, folder.record)
        for name, content in page.files().items():
            folder.write(name, content)
        if latex and (exported := latex_files(page, tables)):
            folder.export(exported)
            # The next command that changes the tables removes what it finds among the outputs.
            others = [name for name in folder.record.get("outputs", ()) if not name.startswith("latex/")]
            folder.keep_only([*others, *exported])
    return Result(tables, draft.finding, path / "report.html", lambda: page)


def _read(run: RunFolder) -> tuple[Tables, Draft]:
    file, remedy = run.path / DRAFT, "run the study's command again"
    if not file.is_file():
        raise PragmaprobeError(f"{run.path} has no {DRAFT}, so it is no finished run; run its study's command again.")
    stored = run.read(DRAFT, remedy)
    if set(stored) != {"study", "finding", "facts", "column_types"} or stored["study"] not in STUDIES:
        raise PragmaprobeError(f"{file} is damaged, or from a newer pragmaprobe; {remedy}, or upgrade.")
    types = stored.pop("column_types")
    if odd := [name for name in types if not name.isidentifier()]:
        raise PragmaprobeError(f"{file} names the table {odd[0]!r}; {remedy}.")
    return {name: read_csv(run.path / "tables" / f"{name}.csv", own) for name, own in types.items()}, Draft(**stored)


def _choose_texts(run: RunFolder, hide_texts: bool | None) -> None:
    if hide_texts is None and not {"texts", "texts_hidden"} & set(run.record):
        # In version 0.1.0, only the page showed that a run had hidden its sentences or images.
        hide_texts = lacks_texts(_stored_facts(run)) or None
    if hide_texts is not None:
        # It is written with the first claim, so a command of another study changes nothing.
        run.record["texts"] = "hidden" if hide_texts else "shown"


@on_first
def _stored_facts(run: RunFolder) -> dict[str, Any]:
    """A study writes a missing or damaged draft anew."""
    with suppress(FileNotFoundError, PragmaprobeError):
        return dict(run.read(DRAFT, "").get("facts", {}))
    return {}


def _has_texts_to_hide(run: RunFolder, tables: Tables, draft: Draft) -> bool:
    hiding = Hiding.of(run.record)
    return hiding.facts(draft.facts) != draft.facts or any(
        hiding.table(*each) is not each[1] for each in tables.items()
    )


def _hide_texts(run: RunFolder, tables: Mapping[str, pd.DataFrame], draft: Draft) -> tuple[Tables, Draft]:
    """The whole tables stay among the parts, where a later study that is given this run finds its answers."""
    hiding = Hiding.of(run.record)
    shown, facts = hiding.tables(tables), hiding.facts(draft.facts)
    cut = [name for name, table in tables.items() if shown.get(name) is not table]
    for name in cut:
        # After an earlier cut, the copy there is the fuller one.
        if not on_first((run.path / WITH_TEXTS / f"{name}.csv").exists)():
            run.write(f"{WITH_TEXTS}/{name}.csv", as_csv(tables[name]))
    run.note(texts_hidden=bool(cut) or facts != draft.facts)
    return shown, replace(draft, facts=facts)


def _hide_texts_of_key(run: RunFolder) -> None:
    """A human study's key lies among the tables, and is not one of the page's."""
    if (path := run.path / "tables/key.csv").is_file():
        columns = path.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0].split(",")
        key = read_csv(path, dict.fromkeys(columns, "str"))
        if Hiding.of(run.record).table("key", key) is not key:
            run.write(f"{WITH_TEXTS}/key.csv", as_csv(key))
            run.write_table("key", key)


def _write_tables(run: RunFolder, tables: Tables, draft: Draft) -> dict[str, bytes]:
    """The draft is removed first and follows the tables, so that old and new tables never pass for one run's."""
    (run.path / DRAFT).unlink(missing_ok=True)
    files = {f"tables/{name}.csv": as_csv(table) for name, table in tables.items()}
    types = {name: column_types(table) for name, table in tables.items()}
    files[DRAFT] = json.dumps(asdict(draft) | {"column_types": types}, ensure_ascii=False).encode()
    for name, content in files.items():
        run.write(name, content)
    return files


@on_first
def _write(run: RunFolder, result: Result, draft: Draft) -> list[str]:
    files = _write_tables(run, result.tables, draft)
    record = {name: value for name, value in run.record.items() if name not in ("outputs", "exported")}
    key = [json.dumps(record), fonts(), list(map(xxhash.xxh3_128_hexdigest, files.values()))]
    drawn = remembered(key, lambda: result.page.files() if result.page else {})
    for name, content in drawn.items():
        run.write(name, content)
    return [name for name in (*files, *drawn) if "/" in name]
