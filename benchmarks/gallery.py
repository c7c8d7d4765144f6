"""Copy finished runs into the gallery, and write its index: python benchmarks/gallery.py runs/NAME ..."""

import argparse
import gzip
import json
import re
import shutil
from pathlib import Path

import pandas as pd
from PIL import Image

import pragmaprobe as pp
from pragmaprobe.reports.table_files import as_csv

ROOT = Path(__file__).parents[1]
GALLERY = ROOT / "artifacts"
LEFT_OUT = {"predictions", "options", "words", "margins"}
"""Large tables, with a row for each item, that no page is drawn from."""
LARGEST_PLAIN = 30_000
INDEX = """# Gallery

Each folder holds a run's record, methods, tables and main figure, and no text or image of a published set.
[docs/results.md](../docs/results.md) reads them. The first command draws a run's whole page in its folder, with no
model. The second makes the run again.

```text
pragmaprobe report artifacts/NAME
pragmaprobe STUDY --config experiments/NAME.toml
```

| Run | Study | Headline |
|---|---|---|
"""


def add(run: Path) -> None:
    """A run on a published set loses its texts first, whatever their licence."""
    out = GALLERY / run.name
    credits = re.findall(r'"credit": "(.+)"', (run / "run.json").read_text(encoding="utf-8"))
    is_published = any("model-written" not in each for each in credits)
    result = pp.report(run, hide_texts=is_published or None)
    spec = json.loads((run / "page.json").read_text(encoding="utf-8"))
    shutil.rmtree(out, ignore_errors=True)
    for folder in ("tables", "figures"):
        (out / folder).mkdir(parents=True)
    for name in ("run.json", "methods.md", "references.bib"):
        shutil.copy(run / name, out)

    left_out = LEFT_OUT | ({"pairs"} if spec["study"] == "trace" else set())
    spec["column_types"] = {name: own for name, own in spec["column_types"].items() if name not in left_out}
    (out / "page.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")
    for name in spec["column_types"]:
        content = as_csv(rounded(result.tables[name], 3) if name == "points" else result.tables[name])
        if len(content) > LARGEST_PLAIN:
            (out / f"tables/{name}.csv.gz").write_bytes(gzip.compress(content, mtime=0))
        else:
            (out / f"tables/{name}.csv").write_bytes(content)

    manual = " ".join(page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    for name in {*list(result.figures)[:1], *re.findall(rf"{re.escape(run.name)}/figures/([\w-]+)\.png", manual)}:
        picture = Image.open(run / f"figures/{name}.png").convert("RGB")
        picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
            out / f"figures/{name}.png", optimize=True
        )


def rounded(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    numbers = table.select_dtypes("float")
    return table.assign(**numbers.map(lambda value: float(f"{value:.{digits}g}")))


def write_index() -> None:
    rows = []
    for file in sorted(GALLERY.glob("*/page.json")):
        spec, name = json.loads(file.read_text(encoding="utf-8")), file.parent.name
        rows.append(f"| [{name}]({name}/methods.md) | `{spec['study']}` | {spec['headline']} |\n")
    (GALLERY / "README.md").write_text(INDEX + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    for each in parser.parse_args().runs:
        add(each)
    write_index()
