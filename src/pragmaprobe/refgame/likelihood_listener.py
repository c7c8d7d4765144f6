"""A listener that asks how likely an image-text model is to say a caption of each image."""

from dataclasses import dataclass, replace
from typing import Any

from pragmaprobe.models.engine import engine
from pragmaprobe.models.vision.encoding import Viewer
from pragmaprobe.progress import Advance
from pragmaprobe.refgame.listener import Asked

_IMAGES_AT_ONCE = 16


@dataclass(eq=False)
class LikelihoodListener:
    """Scores log p(caption | image), with no end token: a caption that was cut off has none."""

    viewer: Viewer
    described: dict[str, Any]
    absolute = False

    def facts(self) -> dict[str, Any]:
        return {"kind": "likelihood", **self.described}

    def scores(self, asked: Asked, advance: Advance) -> list[list[float]]:
        viewer, scores = self.viewer, []
        ids = {caption: viewer.prompter.reply(caption) for caption in {each for _, own in asked for each in own}}
        for start in range(0, len(asked), _IMAGES_AT_ONCE):
            images, captions = zip(*asked[start : start + _IMAGES_AT_ONCE], strict=True)
            pairs = zip(viewer.look(images), captions, strict=True)
            items = [replace(seen, answer=ids[caption]) for seen, own in pairs for caption in own if caption]
            found = iter(engine.run(viewer.model, items).logprobs.tolist() if items else ())
            scores += [[next(found) if caption else 0.0 for caption in own] for own in captions]
            advance(len(scores) / len(asked))
        return scores

    def cuts(self, caption: str) -> bool:
        return False
