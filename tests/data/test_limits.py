"""Files past each limit, read in a process of their own under a cap on memory and time."""

import json
import os
import subprocess
import sys
import zipfile

import openpyxl
import pytest

import pragmaprobe as pp
from pragmaprobe.runs.settings_file import read_settings

HEADER = "question,a,b,answer,text,form,intent,image,caption\n"
READER = """
import json, resource, sys
from pathlib import Path
import pragmaprobe as pp
from pragmaprobe.data.readers.caption_files import read_captions
from pragmaprobe.data.images import CaptionedImage

resource.setrlimit(resource.RLIMIT_AS, (2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
faults = {}
for path in Path(sys.argv[1]).iterdir():
    picture = [lambda path: CaptionedImage("", (), path).load()]
    for read in picture if path.suffix == ".png" else (pp.load_questions, pp.load_stimuli, read_captions):
        try:
            read(path)
        except pp.PragmaprobeError as error:
            faults.setdefault(path.name, []).append(str(error))
print(json.dumps(faults))
"""
LIMITS = {
    "size.csv": "limit of 200 MB",
    "rows.csv": "limit of 2,000,000 rows",
    "records.json": "limit of 2,000,000 rows",
    "columns.csv": "limit of 20,000 columns",
    "separators.json": "limit of 20,000,000 separators",
    "cell.csv": "limit of 100,000 characters",
    "text.jsonl": "limit of 100,000 characters",
    "nesting.json": "limit of 100 levels",
    "quotes.json": "not valid JSON",
    "packed.xlsx": "limit of 100 MB when unpacked",
    "corner.xlsx": "limit of 3,000,000 cells",
    "merged.xlsx": "limit of 3,000,000 cells",
    "pixels.png": "more than 80,000,000 pixels",
}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    from PIL import Image

    folder = tmp_path_factory.mktemp("large")
    record = dict.fromkeys(HEADER.strip().split(","), "x" * 100_001)
    for name, content in {
        "size.csv": HEADER,
        "rows.csv": HEADER + "\n" * 2_000_000,
        "records.json": json.dumps([0] * 2_000_001),
        "columns.csv": HEADER.strip() + "," * 20_000,
        "separators.json": "[" + "[]," * 10_000_000,
        "cell.csv": HEADER + "x" * 10**6,
        "text.jsonl": json.dumps(record),
        "nesting.json": "[" * 100_000 + "]" * 100_000,
        "quotes.json": '"' + '\\"' * 10**6,
    }.items():
        (folder / name).write_text(content)
    os.truncate(folder / "size.csv", 201 * 2**20)
    with zipfile.ZipFile(folder / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(102 * 2**20))
    book = openpyxl.Workbook()
    book.active.merged_cells.add("A1:XFD1048576")
    book.save(folder / "merged.xlsx")
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = "x"
    book.save(folder / "corner.xlsx")
    Image.new("1", (9000, 9000)).save(folder / "pixels.png")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", READER, folder], env=one_thread))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
@pytest.mark.parametrize("name", LIMITS)
def test_every_reader_refuses_a_file_past_a_limit_and_names_it(faults, name):
    assert len(faults[name]) == (1 if name.endswith(".png") else 3)
    assert all(name in fault and LIMITS[name] in fault for fault in faults[name])


def test_brackets_inside_a_text_are_no_nesting(tmp_path):
    text = '\\"' + "[{" * 200
    (tmp_path / "s.json").write_text(json.dumps([{"text": text, "form": "a", "intent": "b"}]))
    assert pp.load_stimuli(tmp_path / "s.json").texts == [text]


@pytest.mark.parametrize("content", ["#" * 2**20, "seed = " + "[" * 5000], ids=["large", "deep"])
def test_a_settings_file_has_limits_too(tmp_path, content):
    (tmp_path / "s.toml").write_text(content)
    with pytest.raises(pp.PragmaprobeError, match=r"Cannot read .* as TOML"):
        read_settings(tmp_path / "s.toml")
