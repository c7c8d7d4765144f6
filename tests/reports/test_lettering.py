"""The machine's own fonts are hidden, and a small one is made."""

import io
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, get_data_path

from pragmaprobe.reports import lettering
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.style import fonts, house_style, panels
from tests.pages import words

pytestmark = pytest.mark.drawn
LEVELS = ["讽刺", "字面"]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(
        manager, "ttflist", [face for face in manager.ttflist if face.fname.startswith(get_data_path())]
    )
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda folders: list(map(str, tmp_path.glob("*.ttf"))))
    lettering._plainest_faces.cache_clear()
    yield tmp_path
    lettering._plainest_faces.cache_clear()


def make_font(path, letters):
    pen, builder, glyphs = TTGlyphPen(None), FontBuilder(1000), [".notdef", "wedge"]
    pen.moveTo((0, 0)), pen.lineTo((400, 700)), pen.lineTo((800, 0)), pen.closePath()
    builder.setupGlyphOrder(glyphs)
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "wedge"))
    builder.setupGlyf(dict.fromkeys(glyphs, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Wedges", "styleName": "Medium", "psName": "Wedges"})
    builder.setupOS2(usWeightClass=500)
    builder.setupPost()
    builder.save(path)


def drawn_page():
    with house_style():
        (titled, first), (barred, second) = panels(1, 1), panels(1, 1)
        first[0, 0].set_title(LEVELS[0])
        second[0, 0].bar([LEVELS[1]], [1])
    page = Page("", "", [Section("", [Exhibit("", titled, "titled"), Exhibit("", barred, "barred")])])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        files = page.files()
        titled.savefig(io.BytesIO())
    return files


def test_missing_letters_get_one_notice_and_a_font_that_is_then_installed_is_used(installed, capsys, caplog):
    before, known = drawn_page(), fonts()
    [notice] = capsys.readouterr().err.splitlines()
    assert all(letter in notice for letter in "".join(LEVELS)) and "fonts-noto-cjk" in notice
    assert notice in words(before["report.html"].decode())

    make_font(installed / "wedges.ttf", "".join(LEVELS))
    (installed / "broken.ttf").write_bytes(b"no font")
    after = drawn_page()
    assert b"Wedges" in after["figures/titled.pdf"] and b"Wedges" in after["figures/barred.pdf"]
    assert not capsys.readouterr().err and not [record for record in caplog.records if record.levelname == "WARNING"]
    assert fonts() != known
