"""Texts that a tokenizer cannot spell."""

from collections.abc import Iterable, Sequence

from pragmaprobe.data.questions import plain
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.models.engine.tree import Ids
from pragmaprobe.models.model import Model


def require_distinct(model: Model, texts: Iterable[str], sequences: Iterable[Ids], what: str) -> None:
    """Texts that differ only in letter case or spacing may become the same, as some tokenizers mean them to."""
    first: dict[Ids, str] = {}
    for text, ids in zip(texts, sequences, strict=True):
        if plain(other := first.setdefault(ids, text)) != plain(text):
            fate = "drops or merges the characters in which they differ"
            if model.tokenizer.unk_token_id in ids:
                fate = f"turns the characters that it does not know into {model.tokenizer.unk_token}"
            raise PragmaprobeError(
                f"The {what} {excerpt(other)} and {excerpt(text)} are the same to {model.name}, whose tokenizer "
                f"{fate}. Use a model whose tokenizer covers this script."
            )


def unknown_token(model: Model) -> int | None:
    """None also where that token doubles as BOS or EOS, as in byte-level tokenizers, which can spell anything."""
    tokenizer = model.tokenizer
    token = tokenizer.unk_token_id
    return None if token in (tokenizer.bos_token_id, tokenizer.eos_token_id) else token


def unknown_note(model: Model, sequences: Sequence[Ids], what: str) -> str:
    """Empty if the tokenizer has spelt them all."""
    token = unknown_token(model)
    count = 0 if token is None else sum(token in ids for ids in sequences)
    if not count:
        return ""
    return (
        f"{count} of {len(sequences)} {what} hold characters that {model.name} cannot read: its tokenizer turns them "
        f"into {model.tokenizer.unk_token}."
    )
