"""What a reader sees of a page and a run folder."""

import csv
import html
import json
import os
import re
import shutil
from contextlib import contextmanager
from itertools import combinations

import pytest
from matplotlib.text import Text

from pragmaprobe.findings.headlines.phrases import MOST_WORDS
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
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert all(part in words(page) for part in [result.headline, *result.finding.split("\n\n")])
    assert len(result.page.headline.split()) <= MOST_WORDS
    figures = [each for section in result.page.sections for each in section.exhibits if each.name in result.figures]
    assert all(map(result.page.tables_of, figures))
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


def drawn_texts(figure):
    """Each text that a drawing shows, with its box in pixels."""
    found, real = [], Text.draw

    def draw(text, renderer):
        real(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found.append((text, text.get_window_extent(renderer)))

    with pytest.MonkeyPatch.context() as patch, house_style():
        patch.setattr(Text, "draw", draw)
        figure.draw_without_rendering()
    return list({id(text): (text, box) for text, box in found}.values())


def collisions(figure):
    """The texts that overlap, or leave the figure."""
    texts, frame = drawn_texts(figure), figure.bbox.padded(1)
    outside = [text.get_text() for text, box in texts if not all(frame.contains(*each) for each in box.corners())]
    pairs = combinations(texts, 2)
    return outside + [(a.get_text(), b.get_text()) for (a, one), (b, other) in pairs if one.padded(-1).overlaps(other)]


def assert_readable(tab):
    """On a phone every cell is on the screen. Whatever else is cut off says so, and no figure gets too small."""
    for width in (1280, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.evaluate("dispatchEvent(new Event('resize'))")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        faults = tab.evaluate(
            """() => ({
                cut: [...document.querySelectorAll(".scroll")].filter(box => box.scrollWidth > box.clientWidth + 1
                    && (box.previousElementSibling.hidden || box.tabIndex < 0)).length,
                cells: [...document.querySelectorAll("td")].filter(cell => innerWidth < 700
                    && cell.getBoundingClientRect().right > innerWidth).length,
                small: [...document.images].filter(image => image.width < 0.64 * image.getAttribute("width")).length,
            })"""
        )
        assert not any(faults.values()), (width, faults)
