"""Read the files that raters send back."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.tables import SUFFIXES, MissingColumns, Row
from pragmaprobe.data.sources import is_table, path_of
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.evaluation.ranking_design import SHEET_QUESTION
from pragmaprobe.progress import say

# What macOS, Windows and office programs leave beside a file. A copy such as "x (1).csv" may be the later save.
_STRAY = re.compile(r"\._.*|~\$.*|\.~lock\..*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE)
_LAYOUT = Layout("rankings", ("code", "rank"))

Cells = Mapping[str, Row | None]
"""One file's rows for the answers to one question, by code."""


def read_rankings(
    sources: Sequence[Path], key: pd.DataFrame, imported: Mapping[str, int]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For the raters who are found: each file's ranks for the rightly filled questions, and the faults of the others.

    A question's ranks all come from one file. A gap is no fault where another file, or `imported`, has the question
    whole and agrees with the rest, as with a file that was saved halfway.
    """
    files = dict(_read(sources, set(key["code"])))
    raters = key.loc[key["code"].isin({code for rows in files.values() for code in rows}), "rater"]
    ranks, faults = [], []
    for (rater, number), answers in key[key["rater"].isin(raters)].groupby(SHEET_QUESTION):
        codes = answers["code"].tolist()
        versions = {
            path: {code: rows.get(code) for code in codes} for path, rows in files.items() if rows.keys() & codes
        }
        whole = {path: _given(cells) for path, cells in versions.items() if not any(_faults(cells))}
        ranks += [(rater, number, str(path), *rank) for path, given in whole.items() for rank in given.items()]

        known = [*whole.values(), imported] if codes[0] in imported else list(whole.values())
        if known:
            faulty = [each for each in versions.values() if not any(_given(each).items() <= k.items() for k in known)]
        else:
            faulty = [max(versions.values(), key=lambda cells: len(_given(cells)), default=dict.fromkeys(codes))]
        faults += [(rater, number, fault) for cells in faulty for fault in _faults(cells)]
    return (
        pd.DataFrame(ranks, columns=[*SHEET_QUESTION, "file", "code", "rank"]),
        pd.DataFrame(faults, columns=[*SHEET_QUESTION, "fault"]),
    )


def _read(sources: Sequence[Path], codes: Collection[str]) -> Iterator[tuple[Path, dict[str, Row]]]:
    paths = [path_of(source) for source in sources]
    for path in [path for path in paths if not _STRAY.fullmatch(path.name)] or paths:
        if not (is_table(path) or path.is_dir()):
            raise PragmaprobeError(f"{path} is neither a filled sheet nor a folder that holds some.")
        tables = {path: read_own_table(path, _LAYOUT.names, _LAYOUT)} if is_table(path) else _read_folder(path)
        yield from ((file, _by_code(rows, codes)) for file, rows in tables.items())


def _read_folder(folder: Path) -> dict[Path, list[Row]]:
    tables, unread = {}, []
    for path in sorted(path for path in folder.iterdir() if not _STRAY.fullmatch(path.name)):
        if path.is_dir():
            unread.append(f"{path.name} (a folder; give it a --rankings of its own)")
        elif path.suffix.lower() in (".html", ".htm"):
            # The study's own folder of sheets may be where they are filled in.
            if not (folder.name == "sheets" and (folder.parent / "run.json").exists()):
                unread.append(f"{path.name} (a page holds no ranks; ask for the file that its Save button makes)")
        elif path.suffix.lower() not in SUFFIXES:
            unread.append(f"{path.name} (if it holds ranks, save it as .xlsx or .csv)")
        else:
            try:
                tables[path] = read_own_table(path, _LAYOUT.names, _LAYOUT)
            except MissingColumns as error:
                if error.found:
                    raise
                unread.append(f"{path.name} (it has neither the column 'code' nor 'rank')")
    notice = f"Not read in {folder}: {', '.join(unread)}." if unread else ""
    if not tables:
        raise PragmaprobeError(f"{folder} holds no filled sheet. {notice}".strip())
    if notice:
        say(notice)
    return tables


def _by_code(rows: Sequence[Row], codes: Collection[str]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if (code := row.text("code").lower()) not in codes:
            raise row.fault(f"the code {excerpt(code)} is on no sheet of this study; check --out, or restore it")
        if code not in found or not found[code].text("rank"):
            found[code] = row
        elif row.text("rank") and _rank(row) != _rank(found[code]):
            raise row.fault(f"{found[code].place} gives this answer another rank; remove one of the two")
    return found


def _given(cells: Cells) -> dict[str, int]:
    return {code: _rank(row) for code, row in cells.items() if row and row.text("rank")}


def _faults(cells: Cells) -> Iterator[str]:
    taken: dict[int, Row] = {}
    for code, row in cells.items():
        if row is None:
            yield f"the row with the code {code} is missing"
        elif not row.text("rank"):
            yield f"{_place(row)} has no rank"
        elif not 1 <= (rank := _rank(row)) <= len(cells):
            yield f"{_place(row)} has the rank {excerpt(row.text('rank'), 20)}, and needs one from 1 to {len(cells)}"
        elif taken.setdefault(rank, row) is not row:
            yield f"{_place(row)} repeats the rank {rank} of {_place(taken[rank])}"


def _rank(row: Row) -> int:
    """0 for anything but a whole number, such as 2, 2.0, 2. or 2nd."""
    found = re.fullmatch(r"(\d{1,2})(?:[.,]0*|st|nd|rd|th)?", row.text("rank").lower())
    return int(found[1]) if found else 0


def _place(row: Row) -> str:
    return Path(row.place).name
