"""Let an image-text model caption images, and read its states as it sets out to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import ReplyStore, Sampling
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.refgame.game import Scores, log_odds


@dataclass(frozen=True)
class Speaker:
    model: Model
    prompter: Prompter
    seen: Sequence[Item]

    def captions(self, sampling: Sampling, advance: Advance = ignore) -> list[dict[str, object]]:
        replies = LocalRespondent(self.model, self.prompter).continuations(self.seen, sampling, ReplyStore(), advance)
        return [
            {"caption": " ".join(reply.text.split()), "tokens": reply.tokens, "cut_off": reply.cut_off}
            for reply in replies
        ]

    @property
    def last_tokens(self) -> list[Item]:
        return [replace(item, read=range(len(item.prompt))[-1:]) for item in self.seen]

    def states(self) -> Float[np.ndarray, "image layer width"]:
        return engine.run(self.model, self.last_tokens, CaptureSpec(tuple(range(self.model.depth + 1)))).states

    def image_features(self) -> Float[np.ndarray, "image width"]:
        """The mean of what the first block is fed. The words of the prompt are the same for every image."""
        items = [replace(item, read=range(len(item.prompt))) for item in self.seen]
        return engine.run(self.model, items, CaptureSpec((0,))).states[:, 0]


def best_resolved(samples: Sequence[Scores]) -> list[int]:
    """For each target, the sample that gives it the largest share of its pool; the first of several that tie."""
    return np.argmax([log_odds(scores) for scores in samples], axis=0).tolist()
