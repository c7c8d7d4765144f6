"""Each word's surprisal, plain and corrected, in rows whose conditions share a context."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib.resources import files

import numpy as np
import pandas as pd
import torch
import transformers
from minicons.scorer import IncrementalLMScorer
from tokenizers.pre_tokenizers import Metaspace
from tokenizers.processors import TemplateProcessing

import pragmaprobe as pp
from pragmaprobe.models.engine.layouts import Item
from races.timing import Race, largest_gap, sharing, tuned_peer

ROWS = 400
PIECES = "FacebookAI/xlm-roberta-base"
"""Lends its SentencePiece tokenizer to a small decoder with random weights."""


def surprisal(model: pp.Model) -> Iterator[Race]:
    texts = _rows()
    yield _race(f"Surprisal, {ROWS} rows", model, texts, target=2, corrected=True)
    yield _race("The same, plain", model, texts, target=2, corrected=False)


def pieces(model: pp.Model) -> Iterator[Race]:
    """A check of agreement, more than of speed."""
    small = _with_pieces(model)
    for kind in ("corrected", "plain"):
        yield _race(f"SentencePiece, 16 rows, {kind}", small, _rows()[::25], target=None, corrected=kind != "plain")


def _rows() -> list[str]:
    """Each of 100 contexts has four remarks: its item's two, and the next item's."""
    items = pd.read_csv(str(files("pragmaprobe.data") / "bundled/irony/irony.csv"))
    contexts = items["Context"].unique().tolist()
    remarks = items["Text"].unique().tolist()
    contexts += [context.partition(". ")[2] for context in contexts[: ROWS // 4 - len(contexts)]]
    return [
        f"{context} {remarks[(number // 2 * 2 + turn) % len(remarks)]}"
        for number, context in enumerate(contexts)
        for turn in range(4)
    ]


def _with_pieces(model: pp.Model) -> pp.Model:
    tokenizer = transformers.AutoTokenizer.from_pretrained(PIECES)
    # As in Llama 2's tokenizer, a text has no end token, and a lone space is a token. minicons finds the mark of a
    # word's start by that, and otherwise leaves out its correction.
    tokenizer.backend_tokenizer.pre_tokenizer, tokenizer.backend_tokenizer.normalizer = Metaspace(), None
    start = [(tokenizer.bos_token, tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=start)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    network = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **sizes)
    )
    return pp.load_model(network.eval().to(model.device, model.dtype), tokenizer=tokenizer)


def _race(work: str, model: pp.Model, texts: list[str], *, target: float | None, corrected: bool) -> Race:
    """Ours always gives both values, and the entropy. minicons gives one in a pass."""
    peer = IncrementalLMScorer(model.network, str(model.device), tokenizer=deepcopy(model.tokenizer))
    needs_start = model.tokenizer("a").input_ids[0] != model.tokenizer.bos_token_id

    def minicons(rows: Sequence[str], size: int) -> list[float]:
        words: list[float] = []
        for start in range(0, len(rows), size):
            options = {"surprisal": True, "base_two": True, "bow_correction": corrected, "bos_token": needs_start}
            for tokens in peer.token_score(list(rows[start : start + size]), **options):
                for place, (token, bits) in enumerate(tokens[1:]):
                    if not place or token[0] in "Ġ▁":
                        words.append(0)
                    words[-1] += bits
        return words

    def ours() -> np.ndarray:
        return pp.surprisal(model, texts, bos=True)["surprisal_corrected" if corrected else "surprisal"].to_numpy()

    ceiling = sharing([Item(tuple(model.tokenizer(text).input_ids)) for text in texts])
    sizes = (4, 8, 16, 32, 64) if target else (4,)
    return Race(work, ours, [tuned_peer("minicons", target, minicons, texts, sizes, ceiling)], largest_gap, (1e-3, 0.5))
