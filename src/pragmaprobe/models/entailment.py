"""A natural-language-inference classifier, such as bart-large-mnli."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from transformers import AutoConfig, AutoModelForSequenceClassification, PretrainedConfig, PreTrainedTokenizerBase

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.checkpoint import load_tokenizer, read_weights
from pragmaprobe.models.damage import explained
from pragmaprobe.models.devices import pick_device
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.fingerprint import essentials, network_hash, tokenizer_hash
from pragmaprobe.models.identity import IdentityCheck
from pragmaprobe.models.sources import commit_of, split_revision
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.storage import digest

BATCH = 16
_LONG_PAIR = 300
"""In tokens: a question, and an answer that runs to the default limit."""


@dataclass(frozen=True, eq=False)
class Entailer:
    """The weights load on first use, in float32."""

    name: str
    config: PretrainedConfig
    tokenizer: PreTrainedTokenizerBase
    device: str
    trust_remote_code: bool

    @cached_property
    def parameters(self) -> int:
        with torch.device("meta"):
            meta_model = AutoModelForSequenceClassification.from_config(
                self.config, trust_remote_code=self.trust_remote_code
            )
        return meta_model.num_parameters()

    @property
    def pass_bytes(self) -> int:
        """About one block's work on a batch of long answers."""
        return 4 * BATCH * _LONG_PAIR * 20 * self.config.get_text_config().hidden_size

    def describe(self) -> dict[str, Any]:
        revision = commit_of(*split_revision(self.name))
        identity = IdentityCheck(
            {"config_hash": digest(essentials(self.config)), "tokenizer_hash": tokenizer_hash(self.tokenizer)}
        )
        weights = network_hash(self._network)
        return {"revision": revision, "dtype": "float32", "weights_hash": weights, "identity": identity}

    def encode(self, premise: str, hypothesis: str) -> dict[str, Any]:
        # BART reads its class at the last end token, so one that is typed in a text must stay text.
        return dict(self.tokenizer([premise], [hypothesis], split_special_tokens=True, verbose=False))

    @torch.no_grad()
    def probabilities(self, pairs: Sequence[tuple[str, str]], advance: Advance = ignore) -> Float[np.ndarray, "pair"]:
        """That each premise entails its hypothesis. NaN where the two do not fit in the context."""
        rows = [{name: values[0] for name, values in self.encode(*pair).items()} for pair in pairs]
        longest = min(self.tokenizer.model_max_length, getattr(self.config, "max_position_embeddings", np.inf))
        lengths = np.array([np.size(row["input_ids"]) for row in rows])
        order = [index for index in np.argsort(lengths, kind="stable") if lengths[index] <= longest]
        found, oom_retry = np.full(len(pairs), np.nan), OomRetry()

        def classify(chosen: Sequence[int]) -> None:
            batch = self.tokenizer.pad([rows[index] for index in chosen], return_tensors="pt").to(self._network.device)
            found[chosen] = self._network(**batch).logits.softmax(-1)[:, _label(self.config)].cpu().numpy()

        for start in range(0, len(order), BATCH):
            oom_retry.pieces(classify, order[start : start + BATCH])
            advance(min((start + BATCH) / len(order), 1))
        return found

    @cached_property
    def _network(self) -> Any:
        with explained(self.name):
            network = read_weights(
                AutoModelForSequenceClassification, self.name, self.trust_remote_code, dtype=torch.float32
            )
        # BART would keep every block's keys, which nothing reads.
        network.config.use_cache = False
        return network.to(pick_device(self.device)).eval()


def find_entailer(name: str, device: str = "auto", trust_remote_code: bool = False) -> Entailer | None:
    """None if the name is not that of a classifier."""
    source, revision = split_revision(name)
    try:
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=trust_remote_code)
    except (OSError, ValueError):
        # It may be an adapter. If it is nothing, loading it as a language model says why.
        return None
    if not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        return None
    if _label(config) is None:
        raise PragmaprobeError(f"{name} is a classifier with no label named entailment; name another judge.")
    return Entailer(name, config, load_tokenizer(name, trust_remote_code), device, trust_remote_code)


def _label(config: PretrainedConfig) -> int | None:
    return next((index for index, label in config.id2label.items() if label.lower() == "entailment"), None)
