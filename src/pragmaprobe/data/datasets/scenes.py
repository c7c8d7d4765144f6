"""Scenes of two coloured shapes: how they are drawn, their captions, and which scenes a caption is true of."""

import math
import random
import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

from PIL import Image, ImageDraw

from pragmaprobe.storage import digest

COLOURS = {
    "red": "#d81e1e",
    "blue": "#1e50dc",
    "green": "#1e9632",
    "yellow": "#f5d70a",
    "purple": "#8228b4",
    "black": "#141414",
}
SHAPES = ("circle", "square", "triangle", "star")
ROWS, COLUMNS = ("top", "bottom"), ("left", "right")
SIZE = 256

_FILLERS = (
    ("flat", "plain", "solid", "simple"),
    ("form", "shape", "figure", "symbol"),
    ("in the same image", "on a plain page", "on a white ground", "in the same picture"),
)
"""What can stand for a colour, a shape and a place, and says nothing of it."""
_SYNONYMS = {
    **dict.fromkeys(("ball", "disc", "disk", "dot", "oval"), "circle"),
    **dict.fromkeys(("box", "rectangle"), "square"),
    **{"upper": "top", "lower": "bottom", "violet": "purple"},
}
# No scene holds these further ones, so a caption that names one is false.
_COLOUR_WORDS = (*COLOURS, "brown", "orange", "pink")
_SHAPE_WORDS = (*SHAPES, "arrow", "cross", "diamond", "heart", "hexagon", "pentagon")
_KINDS = {word: kind for kind, words in enumerate((_COLOUR_WORDS, _SHAPE_WORDS, ROWS, COLUMNS)) for word in words}
_WORDS = {word + end: _SYNONYMS.get(word, word) for word in (*_KINDS, *_SYNONYMS) for end in ("", "s", "es")}
_CLAUSE_END = re.compile(r"[.,;:!?\n]|\b(?:and|with|while|but)\b")

Thing = tuple[str, str, str, str]
"""Its colour, shape, row and column."""
Description = frozenset[str]
"""Words that must all hold of one thing."""


@dataclass(frozen=True)
class Scene:
    things: tuple[Thing, ...]

    def __str__(self) -> str:
        return "+".join("-".join(thing) for thing in self.things)

    def draw(self) -> Image.Image:
        side = 2 * SIZE
        image = Image.new("RGB", (side, side), "white")
        pen, radius = ImageDraw.Draw(image), 0.18 * side
        for colour, shape, row, column in self.things:
            x, y = ((0.25 + 0.5 * place) * side for place in (COLUMNS.index(column), ROWS.index(row)))
            pen.polygon([(x + radius * dx, y + radius * dy) for dx, dy in _outline(shape)], COLOURS[colour])
        return image.reduce(2)

    def captions(self) -> tuple[str, ...]:
        """Five true ones, from vague to distinguishing. Things are named in reading order."""
        colour, shape, row, column = first = self.things[0]
        return (
            "Two shapes on a plain background.",
            f"A {shape} and one more shape.",
            f"A {colour} {shape} at the {row} {column}.",
            "A {} {} and a {} {}.".format(*first[:2], *self.things[1][:2]),
            "A {} {} at the {} {} and a {} {} at the {} {}.".format(*first, *self.things[1]),
        )

    def vaguer_captions(self) -> tuple[str, ...]:
        """True ones with as many words as the fullest, in which some colours, shapes and places go unsaid."""
        draw = random.Random(str(self))

        def caption(unsaid: int) -> str:
            slots = [
                word for colour, shape, *place in self.things for word in (colour, shape, f"at the {' '.join(place)}")
            ]
            for slot in draw.sample(range(len(slots)), unsaid):
                slots[slot] = draw.choice(_FILLERS[slot % len(_FILLERS)])
            return "A {} {} {} and a {} {} {}.".format(*slots)

        return tuple(map(caption, (2, 3, 4, 5)))

    def fits(self, descriptions: frozenset[Description]) -> bool:
        return all(any(description.issubset(thing) for thing in self.things) for description in descriptions)


@cache
def all_scenes() -> tuple[Scene, ...]:
    """In a fixed, shuffled order."""
    looks = list(product(COLOURS, SHAPES))
    scenes = [
        Scene(((*first, *places[0]), (*second, *places[1])))
        for places in combinations(product(ROWS, COLUMNS), 2)
        for first, second in product(looks, repeat=2)
    ]
    return tuple(sorted(scenes, key=lambda scene: digest(str(scene))))


def descriptions_of(caption: str) -> frozenset[Description]:
    """Read a caption by its words for colour, shape and place, and by no others.

    A description ends with its clause, at a second word of one kind, and at a colour that stands between two shapes.
    """
    descriptions: list[dict[int, str]] = []
    for clause in _CLAUSE_END.split(caption.lower()):
        words = [_WORDS[word] for word in re.findall(r"[a-z]+", clause) if word in _WORDS]
        descriptions.append({})
        for word, following in zip(words, [*words[1:], ""], strict=False):
            opens_next = word in _COLOUR_WORDS and following in _SHAPE_WORDS and _KINDS[following] in descriptions[-1]
            if _KINDS[word] in descriptions[-1] or opens_next:
                descriptions.append({})
            descriptions[-1][_KINDS[word]] = word
    return frozenset(frozenset(description.values()) for description in descriptions if description)


@cache
def count_fitting(descriptions: frozenset[Description]) -> int:
    return sum(scene.fits(descriptions) for scene in all_scenes())


def _outline(shape: str) -> list[tuple[float, float]]:
    radii = {"circle": [0.9] * 90, "square": [1.15] * 4, "triangle": [1.1] * 3, "star": [1.1, 0.45] * 5}[shape]
    angles = (2 * math.pi * (index + 0.5 * (shape == "square")) / len(radii) for index in range(len(radii)))
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in zip(radii, angles, strict=True)]
