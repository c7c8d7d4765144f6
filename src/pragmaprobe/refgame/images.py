"""The images of a run, checked before any work starts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pragmaprobe.data.image_catalogue import ImageFolders, held_out, load_images, name_and_split
from pragmaprobe.data.images import CaptionedImage, ImageSet, require_readable
from pragmaprobe.errors import PragmaprobeError

DEFAULT_SCENES = {"train": 96, "test": 32}
DEFAULT_POOL = 12
DEV_SHARE = 0.1
"""Of the training images, where no others are left for a search."""


@dataclass(frozen=True)
class GameImages:
    train: ImageSet
    test: ImageSet
    pool: int
    counts: pd.DataFrame
    dev: ImageSet | None
    """For the search of the learning rates."""

    def describe(self) -> dict[str, Any]:
        return {"train": described(self.train), "test": described(self.test)}


def described(images: ImageSet) -> dict[str, Any]:
    facts = {"name": images.name, "images": len(images), "hash": images.content_hash, "credit": images.credit}
    return {images.name: facts}


def load_game_images(
    train: str,
    test: str | None,
    folders: ImageFolders,
    limits: tuple[int | None, int | None],
    pool: int | None,
    seed: int,
    trained_on: Collection[str] = (),
    *,
    with_dev: bool = False,
) -> GameImages:
    """`limits` are for training and for testing. `trained_on` holds the hashes of the speaker's earlier images."""
    whole = load_images(train, "train", folders)
    tests = load_images(test or name_and_split(whole.name)[0], "test", folders)
    if not test and tests.images == whole.images:
        tests = held_out(whole, seed)
    tested = {image.source for image in tests.images}
    unseen = whole.only(image for image in whole.images if image.source not in tested)
    paired = unseen.only(image for image in unseen.images if len(image.captions) > 1)

    def sampled(images: ImageSet, role: str, limit: int | None) -> ImageSet:
        return images.sample(limit or (DEFAULT_SCENES[role] if images.drawn else None), seed)

    training, testing = sampled(paired, "train", limits[0]), sampled(tests, "test", limits[1])
    require_readable([image for image in (*training.images, *testing.images) if not image.drawn])
    # A copy of a test image would leak into training, and two copies in one pool could only tie.
    first: dict[str, CaptionedImage] = {}
    test_once, train_once = (
        own.only(image for image in own.images if first.setdefault(image.content_hash, image) is image)
        for own in (testing, training)
    )
    known = [image for image in test_once.images if image.content_hash in trained_on]
    if len(test_once) - len(known) < 2 and known:
        raise PragmaprobeError(
            f"{len(known)} of the {len(test_once)} test images of {tests.name} are training images of the speaker, "
            "which leaves no pool. Test on other images."
        )
    copies = [len(training) - len(train_once), len(testing) - len(test_once)]
    test_once = test_once.only(image for image in test_once.images if image.content_hash not in trained_on)
    counts = pd.DataFrame(
        [
            ("train", whole.name, len(whole), len(whole) - len(unseen), len(unseen) - len(paired)),
            ("test", tests.name, len(tests), 0, 0),
        ],
        columns=["role", "dataset", "available", "also_in_test", "under_two_captions"],
    ).assign(copies=copies, trained_on=[0, len(known)], used=[len(train_once), len(test_once)])
    dev = None
    if with_dev:
        spare = paired.sample(len(training) + len(test_once), seed).images[len(training) :]
        require_readable([image for image in spare if not image.drawn])
        dev = _dev_images(
            [image for image in spare if first.setdefault(image.content_hash, image) is image], train_once, trained_on
        )
        train_once = train_once.only(image for image in train_once.images if image not in dev.images)
        counts.loc[0, "used"] = len(train_once)
        row = dict.fromkeys(counts, 0) | {"role": "dev", "dataset": dev.name, "available": len(dev), "used": len(dev)}
        counts = pd.concat([counts, pd.DataFrame([row])], ignore_index=True)
    if len(train_once) < 2:
        raise PragmaprobeError(
            f"{whole.name} leaves {len(train_once)} of its {len(whole)} images to train on. Training needs at least "
            "two that have two different captions each, and that are no test images."
        )
    pool = pool or max(min(DEFAULT_POOL, len(test_once)), 2)
    if pool > len(test_once):
        raise PragmaprobeError(
            f"A pool of {pool} needs as many test images, and {tests.name} gives {len(test_once)}; add images, raise "
            "--limit or lower --pool."
        )
    return GameImages(train_once, test_once, pool, counts, dev)


def _dev_images(spare: Sequence[CaptionedImage], train: ImageSet, trained_on: Collection[str]) -> ImageSet:
    """Those that the training sample leaves over. If they are too few, the last of that sample join them."""
    spare, own = ([image for image in each if image.content_hash not in trained_on] for each in (spare, train.images))
    lacking = max(round(DEV_SHARE * len(train)), 2) - len(spare)
    taken = own[::-1][: max(lacking, 0)] if len(spare) < DEFAULT_POOL else []
    if len(spare) + len(taken) < 2 or (taken and len(train) - len(taken) < 2):
        raise PragmaprobeError(
            f"{train.name} has too few unseen images to keep some for the search of the learning rates. Add images, or "
            "give --learning-rate."
        )
    return train.only([*spare, *taken])
