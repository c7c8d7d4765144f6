"""Switchboard's dialogue acts: form crossed with intent, as people spoke it."""

from pathlib import Path

from pragmaprobe.data.datasets.downloads import Published, data_folder, locate
from pragmaprobe.data.readers.limits import read_text
from pragmaprobe.data.readers.tables import Row
from pragmaprobe.errors import PragmaprobeError

CREDIT = (
    "The Switchboard Dialog Act Corpus (Jurafsky et al. 1997; Stolcke et al. 2000), labelled by its annotators, as "
    "processed in NathanDuran/Switchboard-Corpus. Only the tags sd, sv, qy, qw, qy^d and qh are used."
)
FILE = Published(
    "swda/train_set.txt",
    "https://raw.githubusercontent.com/NathanDuran/Switchboard-Corpus/"
    "2aec5da98f15808d578c83328b871907b9d31f05/swda_data/train_set.txt",
)
SUBSET = "swda/train_subset.txt"
"""A cut of the training file, which is read in its place where a data folder has no whole one."""

_CELLS = {
    "sd": ("declarative", "assertive"),
    "sv": ("declarative", "assertive"),
    "qy^d": ("declarative", "request"),
    "qh": ("interrogative", "assertive"),
    "qy": ("interrogative", "request"),
    "qw": ("interrogative", "request"),
}


def rows(data_dir: Path | str | None) -> list[Row | PragmaprobeError]:
    folder = data_folder(data_dir)
    if folder and (folder / SUBSET).is_file() and not (folder / FILE.path).is_file():
        path = folder / SUBSET
    else:
        path = locate(FILE, data_dir)
    found: list[Row | PragmaprobeError] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        text, bar, tag = line.partition("|")[2].rpartition("|")
        row = Row(f"{path}, line {number}", {"id": f"line-{number}", "text": text})
        if line.strip() and not bar:
            found.append(row.fault("it is not speaker|text|tag"))
        if tag.strip() in _CELLS and text.strip():
            found.append(Row(row.place, row.cells | dict(zip(("form", "intent"), _CELLS[tag.strip()], strict=True))))
    return found
