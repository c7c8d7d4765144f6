"""What a local model and an endpoint have in common: they reply to texts, and no reply is asked for twice."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.progress import Advance
from pragmaprobe.storage import digest, write_atomically

RAW_CUE = "\nAnswer:"


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 is greedy. Nothing else shapes a local reply: the checkpoint's own defaults are not used."""

    max_new_tokens: int = 256
    temperature: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = 0
    sample: int = 0

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1 or self.temperature < 0 or self.repetition_penalty <= 0:
            raise PragmaprobeError("max_new_tokens and repetition_penalty must be above 0, and temperature at least 0.")

    def seed_for(self, prompt: object) -> int | None:
        """Each prompt has its own stream of random numbers, whatever else is asked."""
        return int(digest([self.seed, self.sample, prompt])[:15], 16) if self.temperature else None

    def key(self, prompt: object) -> list[object]:
        """Greedy replies are the same under every seed."""
        drawn = [float(self.temperature), self.seed_for(prompt)]
        return [prompt, self.max_new_tokens, float(self.repetition_penalty), *drawn]


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    """It reached the limit on new tokens, or the end of the model's context."""
    prompt_tokens: int | None = None
    tokens: int | None = None
    """Both counts are the respondent's own, where it gives them."""
    applied: dict[str, Any] = field(default_factory=dict)
    """The sampling settings that were used. For an endpoint: those that were sent, and not refused."""


@dataclass(frozen=True)
class Speaker:
    """A local model's identity, in three parts. Version 0.1.0 filed replies under the first two alone."""

    weights: str
    settings: tuple[object, ...]
    rest: str


@dataclass(frozen=True)
class ReplyStore:
    """One file for each reply, named by the hash of all that shaped it. With no folder, nothing is kept."""

    folder: Path | None = None
    shared_weights: Collection[str] = ()
    """The hashes of weights that several of the run's models have. Under the shorter key, a reply could be either's."""
    speakers: tuple[list[object], ...] = ()
    """What leads each key. Replies are written under the first, and looked for under all."""

    def of(self, speaker: Speaker | None) -> "ReplyStore":
        """The store of one local model. One with no lasting identity keeps nothing, and is given nothing."""
        if speaker is None:
            return ReplyStore()
        short: list[object] = [speaker.weights, *speaker.settings]
        older = () if speaker.weights in self.shared_weights else (short,)
        return replace(self, speakers=([*short, speaker.rest], *older))

    def get(self, key: Any) -> Reply | None:
        if (path := next(filter(Path.exists, self._paths(key)), None)) is None:
            return None
        try:
            return Reply(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise PragmaprobeError(f"{path} is damaged; delete it to ask for that reply again.") from error

    def put(self, key: Any, reply: Reply) -> None:
        if paths := self._paths(key):
            write_atomically(paths[0], json.dumps(asdict(reply)).encode())

    def _paths(self, key: Any) -> list[Path]:
        if self.folder is None:
            return []
        keys = [[speaker, *key] for speaker in self.speakers] or [key]
        return [self.folder / f"{digest(each)}.json" for each in keys]


class Respondent(Protocol):
    def replies(self, texts: Sequence[str], sampling: Sampling, store: ReplyStore, advance: Advance) -> list[Reply]:
        """One reply for each text, in order."""
