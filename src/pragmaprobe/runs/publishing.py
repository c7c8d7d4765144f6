"""Write a run's tables and page, and draw the page again from those tables."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xxhash

from pragmaprobe.caching import remembered
from pragmaprobe.data.licences import WITH_TEXTS
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.findings.checks.studies import checks_of
from pragmaprobe.findings.headlines.studies import first_sentence, headline_of
from pragmaprobe.findings.methods.studies import methods_files
from pragmaprobe.options import BOUND, as_list
from pragmaprobe.processes import on_first
from pragmaprobe.reports.journal import Journal
from pragmaprobe.reports.latex import latex_files
from pragmaprobe.reports.own_page import CODE, Exhibits
from pragmaprobe.reports.report_spec import FROM_STATES, STUDIES, ReportSpec
from pragmaprobe.reports.style import fonts
from pragmaprobe.reports.table_files import as_csv, column_types, read_csv
from pragmaprobe.reports.texts import Hiding, lacks_texts
from pragmaprobe.runs.folder import RunFolder, open_run
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings_file import write_settings
from pragmaprobe.storage import remove

SPEC = "page.json"
_OPTIONAL = {"headline", "checks", "methods"}
"""In a page.json. Older runs lack them."""


@contextmanager
def open_study(out: Path, hide_texts: bool | None) -> Iterator[RunFolder]:
    """Open a study's run folder, which remembers from the start whether to show its texts."""
    with open_run(out.expanduser()) as run:
        _choose_texts(run, hide_texts)
        yield run


def publish(
    run: RunFolder, study: str, analysis: Analysis, exhibits: Exhibits | None = None, bound: float = BOUND
) -> Result:
    """Write the tables and the page. A study hands over all its texts, and those that the run hides are taken out."""
    on_first(remove)(run.path / WITH_TEXTS)
    shown, spec = _hide_texts(run, analysis.tables, _spec(study, analysis, run.record, bound))
    draw = partial(spec.page, dict(shown), run.record, exhibits)
    result = Result(shown, spec.finding, run.path / "report.html", draw, spec.headline)
    outputs = _write(run, result, spec)
    run.export({name: text.encode() for name, text in spec.methods.items()})
    run.keep_only(outputs)
    return result


def publish_states(study: str, analysis: Analysis, states_hash: Callable[[], str], out: Path | str | None) -> Result:
    """The result of an analysis of plain arrays, which has a run folder only if `out` names one."""
    if out is None:
        spec = _spec(study, analysis, {})
        return Result(
            analysis.tables, spec.finding, None, partial(spec.page, dict(analysis.tables), None), spec.headline
        )
    with open_study(Path(out), None) as run:
        if "models" in run.record:
            raise PragmaprobeError(f"{out} holds a run that read its own models. Choose another `out`.")
        run.pin(study=study, **{FROM_STATES: states_hash()})
        return publish(run, study, analysis)


def report(
    run: Path | str,
    *,
    latex: bool = False,
    hide_texts: bool | None = None,
    width: float | None = None,
    font_size: float | None = None,
    font: str | None = None,
    labels: Mapping[str, str] | None = None,
    omit: str | Sequence[str] = (),
) -> Result:
    """Draw a finished run's page and figures again from its tables. `latex` also writes the tables to `latex/`.

    `width`, in cm, `font_size`, in points, and `font` lay the figures out for a journal. `labels` gives new words for
    those in the figures, and `omit` leaves out the panels with these words in their titles.

    Texts that the run should hide, and that are still in its tables, are taken out.
    """
    journal = Journal(width, font_size, font, dict(labels or {}), tuple(as_list(omit)))
    path = Path(run).expanduser()
    if not (path / "run.json").is_file():
        raise PragmaprobeError(f"{path} is not a run folder: it has no run.json.")
    with open_run(path) as folder:
        tables, spec = _read(folder)
        were_hidden = folder.record.get("texts_hidden", folder.record.get("hide_texts")) or lacks_texts(spec.facts)
        if hide_texts is False and were_hidden:
            raise PragmaprobeError(
                f"The tables of {path} no longer hold its texts. Run its study's command again with --show-texts."
            )
        _choose_texts(folder, hide_texts)
        if hide_texts is not None:
            folder.note()
            if "commands" in folder.record:
                write_settings(folder)
        if _has_texts_to_hide(folder, tables, spec):
            latex = latex or any(name.startswith("latex/") for name in folder.record.get("outputs", ()))
            tables, spec = _hide_texts(folder, tables, spec)
            # The texts' own table may go, and the figures are the same.
            figures = [name for name in folder.record.get("outputs", ()) if name.startswith("figures/")]
            folder.keep_only([*_write_tables(folder, tables, spec).keys() - {SPEC}, *figures])
        _hide_texts_of_key(folder)
        page = journal.lay_out(spec.page(tables, folder.record))
        for name, content in page.files().items():
            folder.write(name, content)
        if latex and (exported := latex_files(page, tables)):
            folder.export(exported)
            # The next command that changes the tables removes what it finds among the outputs.
            others = [name for name in folder.record.get("outputs", ()) if not name.startswith("latex/")]
            folder.keep_only([*others, *exported])
    return Result(
        tables, spec.finding, path / "report.html", lambda: page, spec.headline or first_sentence(spec.finding)
    )


def _spec(study: str, analysis: Analysis, record: Mapping[str, Any], bound: float = BOUND) -> ReportSpec:
    headline = analysis.headline or headline_of(study, analysis.tables, analysis.finding, record)
    checks = checks_of(study, analysis.tables, record)
    # Of plain arrays, nothing is known that a methods section would need.
    methods = methods_files(study, analysis.tables, record, bound) if "commands" in record else {}
    return ReportSpec(study, analysis.finding, analysis.facts, headline, checks, methods)


def _read(run: RunFolder) -> tuple[Tables, ReportSpec]:
    file, remedy = run.path / SPEC, "run the study's command again"
    if not file.is_file():
        raise PragmaprobeError(f"{run.path} has no {SPEC}, so it is no finished run; run its study's command again.")
    stored = run.read(SPEC, remedy)
    if CODE in run.record:
        raise PragmaprobeError(f"Only the file that defines {stored.get('study')} can draw this page; {remedy}.")
    if set(stored) - _OPTIONAL != {"study", "finding", "facts", "column_types"} or stored["study"] not in STUDIES:
        raise PragmaprobeError(f"{file} is damaged, or from a newer pragmaprobe; {remedy}, or upgrade.")
    types = stored.pop("column_types")
    if odd := [name for name in types if not name.isidentifier()]:
        raise PragmaprobeError(f"{file} names the table {odd[0]!r}; {remedy}.")
    return {name: read_csv(_table_file(run, name), own) for name, own in types.items()}, ReportSpec(**stored)


def _table_file(run: RunFolder, name: str) -> Path:
    """A table may have been gzipped, to share the run."""
    plain, packed = (run.path / "tables" / f"{name}.{ending}" for ending in ("csv", "csv.gz"))
    return packed if packed.is_file() and not plain.is_file() else plain


def _choose_texts(run: RunFolder, hide_texts: bool | None) -> None:
    if hide_texts is None and not {"texts", "texts_hidden"} & set(run.record):
        # In version 0.1.0, only the page showed that a run had hidden its sentences or images.
        hide_texts = lacks_texts(_stored_facts(run)) or None
    if hide_texts is not None:
        # It is written with the first pinned fact, so a command of another study changes nothing.
        run.record["texts"] = "hidden" if hide_texts else "shown"


@on_first
def _stored_facts(run: RunFolder) -> dict[str, Any]:
    """A study writes a missing or damaged spec anew."""
    with suppress(FileNotFoundError, PragmaprobeError):
        return dict(run.read(SPEC, "").get("facts", {}))
    return {}


def _has_texts_to_hide(run: RunFolder, tables: Tables, spec: ReportSpec) -> bool:
    hiding = Hiding.of(run.record)
    return hiding.facts(spec.facts) != spec.facts or any(hiding.table(*each) is not each[1] for each in tables.items())


def _hide_texts(run: RunFolder, tables: Mapping[str, pd.DataFrame], spec: ReportSpec) -> tuple[Tables, ReportSpec]:
    """The whole tables stay among the parts, where a later study that is given this run finds its answers."""
    hiding = Hiding.of(run.record)
    shown, facts = hiding.tables(tables), hiding.facts(spec.facts)
    cut = [name for name, table in tables.items() if shown.get(name) is not table]
    for name in cut:
        # After an earlier cut, the copy there is the fuller one.
        if not on_first((run.path / WITH_TEXTS / f"{name}.csv").exists)():
            run.write(f"{WITH_TEXTS}/{name}.csv", as_csv(tables[name]))
    run.note(texts_hidden=bool(cut) or facts != spec.facts)
    return shown, replace(spec, facts=facts)


def _hide_texts_of_key(run: RunFolder) -> None:
    """A human study's key lies among the tables, and is not one of the page's."""
    if (path := run.path / "tables/key.csv").is_file():
        columns = path.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0].split(",")
        key = read_csv(path, dict.fromkeys(columns, "str"))
        if Hiding.of(run.record).table("key", key) is not key:
            run.write(f"{WITH_TEXTS}/key.csv", as_csv(key))
            run.write_table("key", key)


def _write_tables(run: RunFolder, tables: Tables, spec: ReportSpec) -> dict[str, bytes]:
    """The spec is removed first and follows the tables, so that old and new tables never pass for one run's."""
    (run.path / SPEC).unlink(missing_ok=True)
    files = {f"tables/{name}.csv": as_csv(table) for name, table in tables.items()}
    types = {name: column_types(table) for name, table in tables.items()}
    files[SPEC] = json.dumps(asdict(spec) | {"column_types": types}, ensure_ascii=False).encode()
    for name, content in files.items():
        run.write(name, content)
    return files


@on_first
def _write(run: RunFolder, result: Result, spec: ReportSpec) -> list[str]:
    files = _write_tables(run, result.tables, spec)
    record = {name: value for name, value in run.record.items() if name not in ("outputs", "exported")}
    key = [json.dumps(record), fonts(), list(map(xxhash.xxh3_128_hexdigest, files.values()))]

    def draw() -> dict[str, bytes]:
        return result.page.files() if result.page else {}

    # The cache knows our code, and not that of a user's page.
    drawn = draw() if CODE in record else remembered(key, draw)
    for name, content in drawn.items():
        run.write(name, content)
    return [name for name in (*files, *drawn) if "/" in name]
