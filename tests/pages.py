"""What a reader sees of a page and a run folder."""

import csv
import html
import json
import os
import re
import shutil
from contextlib import contextmanager

import pytest

from pragmaprobe.reports.style import house_style


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None and not os.environ.get("PRAGMAPROBE_NEEDS_BROWSER"):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave the machine.
        flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        launched = playwright.chromium.launch(executable_path=path, args=flags)
        yield launched
        launched.close()


def words(page):
    """The visible text."""
    return html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page))


def slider(page):
    return json.loads(re.search(r'(?s)<script id="points"[^>]*>(.*?)</script>', page)[1])


def assert_presentable(result):
    """Its figures can be drawn, it needs no other file, and it shows no missing value by its name in Python."""
    for name, figure in result.figures.items():
        if not (result.report and (result.report.parent / f"figures/{name}.png").exists()):
            with house_style():
                figure.draw_without_rendering()
    page = result.page.html
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert result.finding in words(page)
    assert not re.findall(r"\b(?:nan|NaN|inf|None)\b|<NA>", words(page))


def files(folder, pattern="**/*.*"):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob(pattern)}


def without_pictures(folder):
    """All that the page and the figures are drawn from."""
    held = {str(name): content for name, content in files(folder).items() if name.parts[0] != "figures"}
    return held | {"report.html": None, "run.json": json.loads(held["run.json"]) | {"outputs": None}}


def plotted(result):
    """Each figure's lines and labels."""
    return {
        name: [
            (axis.get_title(), [(line.get_label(), line.get_xydata().astype(float).tobytes()) for line in axis.lines])
            for axis in figure.axes
        ]
        for name, figure in result.figures.items()
    }


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [cell for row in csv.reader(file) for cell in row]
