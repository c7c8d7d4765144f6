"""How often people draw a scalar inference, in the five sets that Hu, Levy, Degen and Schuster (2023) collected."""

import re
from collections.abc import Iterator
from pathlib import Path

from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError

RATING = "inference"
REPOSITORY = (
    "https://raw.githubusercontent.com/jennhu/expectations-over-alternatives/50a7064290a841b81b2608524000b81a33ddc4b0"
)
_SENTENCES = "in the sentences of Hu, Levy, Degen and Schuster (2023), with their space before the comma."
CREDITS = {
    "rx22": f"People's responses from Ronai and Xiang (2022), {_SENTENCES} As there, 3 of the 60 scales are left out.",
    "g18": f"People's responses from Gotzner et al. (2018), {_SENTENCES}",
    "pvt21": f"People's responses from Pankratz and van Tiel (2021), {_SENTENCES}",
    "vt16": f"People's responses from van Tiel et al. (2016), {_SENTENCES} A scale's three sentences share one rate. "
    "One of the 43 scales is left out, as its strong word does not follow the negation.",
    "some": "People's ratings from Degen (2015), as published by Hu, Levy, Degen and Schuster (2023).",
}
_FILES = {
    "rx22": (
        "cross-scale/human_data/rx22_processed_exp1.csv",
        "948094663fd1e57b5eea838c07b5dd9d5af1cddc226ea9242e0276cbe1eaf636",
    ),
    "g18": ("cross-scale/human_data/g18.csv", "bb5d793a78eb6ef3c971d768b4fa0eddcce958321efd5a7d57992d563ea5c6ef"),
    "pvt21": ("cross-scale/human_data/pvt21.csv", "2d86625d7a8ab3d9830a7542d00dcc82b27ac6c206d96dee6e4dd4820078638e"),
    "vt16": ("cross-scale/human_data/vt16.csv", "b1e835e8cabf519d4df2499c2538e7249306cb5a4ebe4868064ae6996c8a405c"),
    "some": (
        "within-scale/data/some-all/some_database.tsv",
        "326b2cd735f11dbc9720466aa39cb96fb8919508e74edcc8ac6250962fee81a2",
    ),
}
_BY_SCALE = {
    "g18": ("si_rate", ["scalar_construction"]),
    "pvt21": ("si_rate", ["combo_sentence"]),
    "vt16": ("si_nonneutral", [f"nonneutral{number}_scalar_construction" for number in (1, 2, 3)]),
}
"""The column of the rate, and those of the sentences."""
_NOT_ANALYSED = ("7", "29", "47")
"""Ronai and Xiang's scales for which Hu et al. give no surprisal."""
_STRONG = re.compile(r"(.+), (but (?:\w+ )?not) (.+?)((?: it| one| of them)?\.)")


def rows(name: str, data_dir: Path | str | None) -> list[Row | PragmaprobeError]:
    """A row for each response, where the single ones are published. The strong word is marked."""
    file, checksum = _FILES[name]
    path = locate(Published(f"scalar/{file}", f"{REPOSITORY}/{file}", checksum), data_dir)
    return list(_some(path) if name == "some" else _ronai_and_xiang(path) if name == "rx22" else _by_scale(name, path))


def _some(path: Path) -> Iterator[Row]:
    """Each item is one "some". A sentence with two has two items, which its words then join into a group."""
    for row in read_table(path, ("item", "workerid", "rating", "sentence")):
        cells = {"id": row.text("item"), "text": row.text("sentence"), "group": row.text("item")}
        cells |= {name: row.text(name) for name in ("partitive", "mention", "subjecthood", "modification")}
        yield Row(row.place, cells | {"participant": row.text("workerid"), RATING: row.text("rating")})


def _ronai_and_xiang(path: Path) -> Iterator[Row | PragmaprobeError]:
    for row in read_table(path, ("item", "participant", "response", "scalar_construction")):
        if (scale := row.text("item")) not in _NOT_ANALYSED:
            cells = {"id": scale, "group": scale, "participant": row.text("participant"), RATING: row.text("response")}
            yield _marked(row, "scalar_construction", cells)


def _by_scale(name: str, path: Path) -> Iterator[Row | PragmaprobeError]:
    rate, sentences = _BY_SCALE[name]
    for scale, row in enumerate(read_table(path, (rate, *sentences)), 1):
        for number, column in enumerate(sentences, 1):
            if not row.text(column).endswith(" not."):
                own = f"{scale}-{number}" if len(sentences) > 1 else str(scale)
                yield _marked(row, column, {"id": own, "group": str(scale), RATING: row.text(rate)})


def _marked(row: Row, column: str, cells: dict[str, str]) -> Row | PragmaprobeError:
    if not (parts := _STRONG.fullmatch(row.text(column))):
        return row.fault(f"{column!r} has no strong word after 'but not'")
    return Row(row.place, cells | {"text": "{} , {} [[{}]]{}".format(*parts.groups())})
