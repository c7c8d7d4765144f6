"""The images of a run, checked before any work starts."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pragmaprobe.data.image_catalogue import ImageFolders, held_out, load_images, name_and_split
from pragmaprobe.data.images import CaptionedImage, ImageSet, require_readable
from pragmaprobe.errors import PragmaprobeError

DEFAULT_SCENES = {"train": 96, "test": 32}
DEFAULT_POOL = 12


@dataclass(frozen=True)
class GameImages:
    train: ImageSet
    test: ImageSet
    pool: int
    counts: pd.DataFrame

    def describe(self) -> dict[str, Any]:
        return {
            role: {own.name: {"name": own.name, "images": len(own), "hash": own.content_hash, "credit": own.credit}}
            for role, own in (("train", self.train), ("test", self.test))
        }


def load_game_images(
    train: str,
    test: str | None,
    folders: ImageFolders,
    limits: tuple[int | None, int | None],
    pool: int | None,
    seed: int,
    trained_on: Collection[str] = (),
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
    return GameImages(train_once, test_once, pool, counts)
