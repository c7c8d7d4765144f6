"""Preference pairs: the caption that the listener scores highest, against one that it scores lower."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pragmaprobe.data.datasets.scenes import Scene
from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.progress import Advance
from pragmaprobe.refgame.game import merit, random_pools
from pragmaprobe.refgame.listener import Hearing

Length = Callable[[str], int]


@dataclass(frozen=True)
class CaptionPair:
    image: str
    chosen: str
    rejected: str
    chosen_score: float
    rejected_score: float
    chosen_tokens: int
    rejected_tokens: int

    @property
    def longer_by(self) -> int:
        return self.chosen_tokens - self.rejected_tokens


def paper_pairs(hearing: Hearing, length: Length, pool: int, seed: int, advance: Advance) -> list[CaptionPair]:
    """The best caption against a random other. An image whose captions all tie gives no pair."""
    captions, generator, pairs = [image.captions for image in hearing.images], np.random.default_rng(seed % 2**32), []
    for image, own, merits in zip(
        hearing.images, captions, _merits(hearing, captions, pool, seed, advance), strict=True
    ):
        if len(worse := np.flatnonzero(merits < merits.max())):
            best, other = generator.choice(np.flatnonzero(merits == merits.max())), generator.choice(worse)
            pairs.append(_pair(image, own, merits, best, other, length))
    return pairs


def matched_pairs(
    hearing: Hearing, length: Length, pool: int, seed: int, advance: Advance
) -> tuple[list[CaptionPair], int]:
    """Pairs that length does not give away, and the number of images that had to be left out for that.

    The best caption meets the worse one that is nearest in length. Where the chosen one is then more often the longer,
    or the shorter, images take another of their pairs until the two are even.
    """
    captions, generator = list(map(offered_captions, hearing.images)), np.random.default_rng(seed % 2**32)
    choices = []
    for image, own, merits in zip(
        hearing.images, captions, _merits(hearing, captions, pool, seed, advance), strict=True
    ):
        ordered = generator.permutation(np.argwhere(merits[:, None] > merits))
        if pairs := [_pair(image, own, merits, better, worse, length) for better, worse in ordered]:
            choices.append(sorted(pairs, key=lambda pair: (-pair.chosen_score, abs(pair.longer_by))))
    taken = _evened(choices)
    return taken, len(choices) - len(taken)


def offered_captions(image: CaptionedImage) -> tuple[str, ...]:
    """A scene's best caption is its longest, so it also gets vaguer ones of that length."""
    return (*image.captions, *(image.source.vaguer_captions() if isinstance(image.source, Scene) else ()))


def _evened(choices: Sequence[Sequence[CaptionPair]]) -> list[CaptionPair]:
    """Each image's pairs come with the one that it would rather take first."""
    taken = {image: own[0] for image, own in enumerate(choices)}
    surplus = int(np.sign([pair.longer_by for pair in taken.values()]).sum())
    side, surplus = np.sign(surplus), abs(surplus)
    for remedy in ("keep the best caption", "take any pair", "leave out"):
        for image in [image for image, pair in taken.items() if side * pair.longer_by > 0]:
            if surplus <= 1:
                break
            others = [pair for pair in choices[image] if side * pair.longer_by <= 0]
            if remedy == "leave out":
                del taken[image]
                surplus -= 1
            elif others and (remedy == "take any pair" or others[0].chosen_score == taken[image].chosen_score):
                taken[image] = others[0]
                surplus -= 2 if others[0].longer_by else 1
    return list(taken.values())


def _merits(
    hearing: Hearing, captions: Sequence[Sequence[str]], pool: int, seed: int, advance: Advance
) -> list[np.ndarray]:
    count, absolute = len(hearing.images), hearing.listener.absolute
    pools = random_pools(count, 1 if absolute else min(pool, count), seed).astype(int)
    said = [(caption, among) for own, among in zip(captions, pools, strict=True) for caption in own]
    merits = merit(np.array(hearing.hear(said, advance)), absolute)
    return np.split(merits, np.cumsum(list(map(len, captions)))[:-1])


def _pair(
    image: CaptionedImage, captions: Sequence[str], merits: np.ndarray, better: int, worse: int, length: Length
) -> CaptionPair:
    texts = captions[better], captions[worse]
    return CaptionPair(image.item, *texts, float(merits[better]), float(merits[worse]), *map(length, texts))
