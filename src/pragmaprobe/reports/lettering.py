"""Find installed fonts for the letters of a figure, in any script."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

OWN_FONT = "DejaVu Sans"
"""It comes with matplotlib, so a figure that needs no other looks the same everywhere."""
_MOST_SHOWN = 8
# These claim every letter, and draw a box or nothing.
_STAND_INS = ("lastresort", "adobeblank", "adobenotdef")


def installed_files() -> list[str]:
    # On macOS, the search of all places starts a program that takes seconds.
    return sorted(font_manager.findSystemFonts(font_manager.OSXFontDirectories if sys.platform == "darwin" else None))


@contextmanager
def fitted_fonts(figure: Figure) -> Iterator[None]:
    """Give the figure's texts the fonts that they need, and draw without a warning for each letter that none has."""
    texts = _texts(figure)
    families, _ = _families_for(_unusual_letters(texts))
    for text in texts if families else ():
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))

    def worth_logging(record: logging.LogRecord) -> bool:
        # Many fonts for Chinese come in one weight, which is not called normal.
        return "font weight" not in record.getMessage()

    log = logging.getLogger(font_manager.__name__)
    log.addFilter(worth_logging)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support", UserWarning)
            yield
    finally:
        log.removeFilter(worth_logging)


def font_notice(figures: Iterable[Figure]) -> str:
    """What to install for the letters that no font has. Empty where all can be drawn."""
    _, missing = _families_for(_unusual_letters(text for figure in figures for text in _texts(figure)))
    if not missing:
        return ""
    shown = " ".join(sorted(missing)[:_MOST_SHOWN]) + (" and more" if len(missing) > _MOST_SHOWN else "")
    return (
        f"No installed font has {shown}, so the figures show boxes in their place. Install one, such as Noto Sans for "
        "that script (on Debian and Ubuntu: fonts-noto-cjk for Chinese, Japanese and Korean, fonts-symbola for emoji, "
        "and fonts-noto-core for the rest). Then run `pragmaprobe report` on the run's folder."
    )


def _texts(figure: Figure) -> list[Text]:
    for axis in figure.axes:
        # Asking for the ticks' labels fills them in, which otherwise waits for the drawing.
        for scale in (axis.xaxis, axis.yaxis):
            if scale.get_converter():
                scale.get_ticklabels()
    return figure.findobj(Text)


def _unusual_letters(texts: Iterable[Text]) -> set[str]:
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    return letters - _held_by(font_manager.findfont(font_manager.FontProperties(family=[OWN_FONT])), letters)


def _families_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """The families that have these letters, and the letters that none has.

    The family with the most of them comes first, so that a word is not pieced together from several.
    """
    if not letters:
        return [], set()
    held = {family: _held_by(file, letters) for family, file in _plainest_faces(tuple(installed_files())).items()}
    families = []
    while held[best := max(held, key=lambda family: len(held[family] & letters))] & letters:
        families.append(best)
        letters = letters - held[best]
    return families, letters


@cache
def _plainest_faces(installed: tuple[str, ...]) -> dict[str, str]:
    """Each family's file. Upright families of normal weight and without serifs come first, and so win ties."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and does not notice one that is installed or removed later.
    for file in sorted(set(installed) - {entry.fname for entry in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(file)

    def plainness(face: font_manager.FontEntry) -> tuple[bool, float, bool, str]:
        return face.style != "normal", manager.score_weight("normal", face.weight), "Sans" not in face.name, face.fname

    files: dict[str, str] = {}
    for face in sorted(manager.ttflist, key=plainness):
        if not face.name.lower().replace(" ", "").lstrip(".").startswith(_STAND_INS) and Path(face.fname).is_file():
            files.setdefault(face.name, face.fname)
    return files


def _held_by(file: str, letters: set[str]) -> set[str]:
    return set(map(chr, np.intersect1d(_code_points(file), list(map(ord, letters))).astype(int)))


@cache
def _code_points(file: str) -> np.ndarray:
    """None for a font of bitmaps, such as coloured emoji, which matplotlib cannot draw."""
    font = FT2Font(file)
    return np.fromiter(font.get_charmap() if font.scalable else (), np.uint32)
