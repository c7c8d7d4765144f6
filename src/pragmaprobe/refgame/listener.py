"""What every listener does, and the exact one for drawn scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float, Int

from pragmaprobe.data.datasets.scenes import Scene, count_fitting, descriptions_of
from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.progress import Advance, ignore

Asked = Sequence[tuple[CaptionedImage, Sequence[str]]]


class Listener(Protocol):
    absolute: bool
    """Whether two captions' scores can be compared as they are. If not, they are normalised over a pool first."""

    def facts(self) -> dict[str, Any]: ...

    def scores(self, asked: Asked, advance: Advance) -> list[list[float]]:
        """How well each image fits each of its captions, as a logit."""

    def cuts(self, caption: str) -> bool:
        """Whether it has no room for another word of this caption."""


class ExactListener:
    """Scores log p(scene | caption), with every drawable scene of which the caption is true equally likely."""

    absolute = True

    def facts(self) -> dict[str, Any]:
        return {"kind": "exact"}

    def scores(self, asked: Asked, advance: Advance) -> list[list[float]]:
        def score(scene: Any, caption: str) -> float:
            assert isinstance(scene, Scene)
            descriptions = descriptions_of(caption)
            return math.log(1 / count_fitting(descriptions)) if scene.fits(descriptions) else -math.inf

        return [[score(image.source, caption) for caption in captions] for image, captions in asked]

    def cuts(self, caption: str) -> bool:
        return False


@dataclass
class Hearing:
    """One listener and one set of images. No image is scored twice for one caption."""

    listener: Listener
    images: Sequence[CaptionedImage]
    _known: dict[tuple[int, str], float] = field(default_factory=dict)

    def hear(
        self, said: Sequence[tuple[str, Int[np.ndarray, "pool"]]], advance: Advance = ignore
    ) -> list[Float[np.ndarray, "pool"]]:
        """For each caption, the scores of the images in its pool."""
        new: dict[int, set[str]] = {}
        for caption, pool in said:
            for index in pool.tolist():
                if (index, caption) not in self._known:
                    new.setdefault(index, set()).add(caption)
        asked = {index: sorted(new[index]) for index in sorted(new)}
        found = (
            self.listener.scores([(self.images[index], own) for index, own in asked.items()], advance) if new else []
        )
        for (index, captions), scores in zip(asked.items(), found, strict=True):
            self._known.update(zip(((index, caption) for caption in captions), scores, strict=True))
        return [np.array([self._known[index, caption] for index in pool.tolist()]) for caption, pool in said]
