"""Lay out the rounds of the game: each target, its distractors, what was said, and what was chosen."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.reports.page import Exhibit, Gallery

MOST_TARGETS = 100
MOST_DISTRACTORS = 23
_SIDE = 132


def thumbnails(tables: Tables, images: Sequence[CaptionedImage]) -> dict[str, str]:
    """Of the images that the rounds can show, as JPEG files in base64."""
    targets = [image.item for image in images[:MOST_TARGETS]]
    pools, trials = (tables[name][tables[name]["image"].isin(targets)] for name in ("pools", "trials"))
    needed = {
        *targets,
        *pools.groupby(["distractors", "image"]).head(MOST_DISTRACTORS)["distractor"],
        *trials["choice"],
    }
    return {image.item: _thumbnail(image) for image in images if image.item in needed}


def _rounds(tables: Tables, images: Sequence[str], kind: str) -> list[dict[str, Any]]:
    trials, captions, pools = (where(tables[name], distractors=kind) for name in ("trials", "captions", "pools"))
    rounds = []
    for target in images[:MOST_TARGETS]:
        heard, pool = where(trials, image=target), [target, *where(pools, image=target)["distractor"]]
        labels = {image: str(place) if place else "target" for place, image in enumerate(pool)}
        shown = [
            image for place, image in enumerate(pool) if place <= MOST_DISTRACTORS or image in set(heard["choice"])
        ]
        rows = [
            [row.speaker, row.caption + (" [cut off]" if row.cut_off else "")]
            + [_choice(each, labels) for each in where(heard, speaker=row.speaker).itertuples()]
            for row in where(captions, image=target).itertuples()
        ]
        columns = ["Speaker", "Caption", *(f"Choice of {name}" for name in heard["listener"].unique())]
        title = f"{target}, among {kind} distractors"
        rounds.append(
            {"title": title, "pool": {image: labels[image] for image in shown}, "columns": columns, "rows": rows}
        )
    return rounds


def rounds_exhibit(tables: Tables, pictures: Mapping[str, str]) -> Exhibit:
    images = tables["pools"]["image"].unique().tolist()
    kinds = [_rounds(tables, images, kind) for kind in tables["pools"]["distractors"].unique()]
    rounds = [each for of_target in zip(*kinds, strict=True) for each in of_target]
    numbers = {image: number for number, image in enumerate(pictures)}
    numbered = [
        each | {"pool": [(label, numbers[name], name) for name, label in each["pool"].items()]} for each in rounds
    ]
    caption = (
        "The target has a blue frame. Where several images tie, or none fits, the listener is counted as guessing."
    )
    if len(images) > MOST_TARGETS:
        caption += f" These are the first {MOST_TARGETS} of {len(images)} targets; tables/ has them all."
    if tables["recall"]["pool"].iloc[0] > MOST_DISTRACTORS + 1:
        caption += f" Each pool shows its first {MOST_DISTRACTORS} distractors, and any other that was chosen."
    return Exhibit(caption, Gallery(list(pictures.values()), numbered))


def _choice(trial: Any, labels: Mapping[str, str]) -> str:
    if trial.choices == 1:
        return labels[trial.choice]
    if trial.score == -math.inf and not trial.ahead:
        return "none fits"
    return f"a tie of {trial.choices}, {'without' if trial.ahead else 'with'} the target"


def _thumbnail(image: CaptionedImage) -> str:
    picture, file = image.load(), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
