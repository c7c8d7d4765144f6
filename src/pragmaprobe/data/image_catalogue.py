"""Find a set of captioned images by name, and part it into training and test images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pragmaprobe.data.datasets.downloads import data_folder
from pragmaprobe.data.datasets.scenes import all_scenes
from pragmaprobe.data.images import CaptionedImage, ImageSet
from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.caption_files import captions_file, read_captions
from pragmaprobe.data.sources import is_table, path_of
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

Role = Literal["train", "test"]
TEST_SCENES = 456
TEST_SHARE = 0.2
"""Of a set that has no splits, and serves for both training and testing."""

_SPLITS = {"train": ("train", "training"), "test": ("val", "validation", "valid", "dev", "test")}
_COCO = "COCO captions: Lin et al. (2014) and Chen et al. (2015), written by their crowd workers."


@dataclass(frozen=True)
class ImageFolders:
    data_dir: Path | None = None
    images: Path | None = None


def load_images(source: str, role: Role, folders: ImageFolders) -> ImageSet:
    """`NAME:SPLIT` names a split. Without that, testing takes the validation split, as Wu et al. do, or else `test`."""
    name, split = name_and_split(source)
    wanted = (plain(split),) if split else _SPLITS[role]
    whole = _whole(name, wanted[0], folders)
    splits = sorted({image.split for image in whole.images} - {""})
    if not splits and (not split or name.lower() == "coco"):
        return ImageSet(source, whole.images, whole.credit)
    found = next((each for each in wanted if each in splits), None)
    if found is None:
        raise PragmaprobeError(
            f"{name} has no split {wanted[0]!r}; "
            + (f"write NAME:SPLIT with one of {', '.join(splits)}." if splits else "it has no splits at all.")
        )
    if role == "train" and (unknown := set(splits) - {found, *_SPLITS["test"]}):
        say(f"{name}: not training on the images whose split is {', '.join(map(excerpt, sorted(unknown)))}.")
    return ImageSet(source, [image for image in whole.images if image.split == found], whole.credit)


def name_and_split(source: str) -> tuple[str, str]:
    name, colon, split = source.rpartition(":")
    path = path_of(source)
    plain_name = not colon or is_table(path) or path.exists() or {"/", "\\"} & set(split)
    return (source, "") if plain_name else (name, split)


def held_out(whole: ImageSet, seed: int) -> ImageSet:
    return whole.sample(round(TEST_SHARE * len(whole)), seed)


def _whole(name: str, split: str, folders: ImageFolders) -> ImageSet:
    if name.lower() == "scenes":
        drawn = [
            CaptionedImage(str(scene), scene.captions(), scene, "test" if index < TEST_SCENES else "train")
            for index, scene in enumerate(all_scenes())
        ]
        return ImageSet(name, drawn, "The scenes are drawn by pragmaprobe, with captions from model-written templates.")
    images = folders.images and folders.images.expanduser()
    if name.lower() != "coco":
        file = captions_file(path_of(name))
        return ImageSet(name, read_captions(file, images), f"The images and captions are those of {file.name}.")
    place, folder = f"coco/annotations/captions_{split}2017.json", data_folder(folders.data_dir)
    if not folder or not (folder / place).is_file():
        raise PragmaprobeError(
            f"COCO is too large to fetch; unpack it from cocodataset.org, so that --data-dir holds {place} and "
            f"coco/{split}2017."
        )
    return ImageSet(name, read_captions(folder / place, images), _COCO)
