"""A model's one identity, and the form that it takes for the cache, for stored replies and for run folders.

`recorded_base` gives the form that an adapter keeps of its base, which has to hold in any dtype.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from pragmaprobe.models.engine.hooks import has_foreign_hooks
from pragmaprobe.models.fingerprint import (
    adapters_hash,
    config_hash,
    require_weights,
    rounding,
    tensors_hash,
    tokenizer_hash,
    weights_hash,
)
from pragmaprobe.models.generation.replies import Speaker
from pragmaprobe.models.model import Model
from pragmaprobe.models.structure import Structure, releases, structure
from pragmaprobe.models.trial import Logits, sample_of, samples_agree, tolerance, trial_logits
from pragmaprobe.storage import digest


def has_hooks(model: Model) -> bool:
    """A user's hook can do anything at any time, so a model that carries one has no lasting identity."""
    everywhere = torch.nn.modules.module
    return bool(has_foreign_hooks(model) or everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks)


@dataclass(frozen=True, eq=False)
class Identity:
    """All that turns ids into numbers. It is taken anew at each use, as any of it can be edited in memory."""

    model: Model
    logits: Logits
    weights: str
    config: str
    adapters: str | None
    structure: Structure

    @classmethod
    def of(cls, model: Model) -> "Identity":
        require_weights(model)
        # The short pass comes first, as it puts back the rotary frequencies that a long text rescaled.
        logits = trial_logits(model)
        contents = weights_hash(model), config_hash(model), adapters_hash(model)
        return cls(model, logits, *contents, structure(model.network))

    @property
    def exact_output(self) -> str:
        return tensors_hash([("logits", self.logits)])

    def cache_key(self) -> str:
        """It holds even what only changes the rounding. Entries are keyed by ids, so the tokenizer is left out."""
        model = self.model
        contents = [self.weights, self.config, self.adapters, self.structure.hash, self.exact_output]
        return digest([contents, model.dtype, model.network.config._attn_implementation, rounding(model.device)])

    def pin(self) -> "IdentityCheck":
        model = self.model
        facts = {
            "adapters_hash": self.adapters,
            "tokenizer_hash": tokenizer_hash(model.tokenizer),
            "end_tokens": sorted(end_tokens(model)),
            "structure_hash": self.structure.hash,
            "releases": releases(),
            "output": sample_of(self.logits),
        }
        return IdentityCheck(facts, tolerance(model.dtype, quantized=model.quantized))


_CONFLICTS = {
    "adapters_hash": "its adapters were switched or scaled otherwise",
    "tokenizer_hash": "it had another tokenizer",
    "end_tokens": "it had other end tokens",
    "config_hash": "it had another configuration",
}


@dataclass(frozen=True)
class IdentityCheck:
    """What a run folder records of a model, beside the hashes of its weights, configuration and template."""

    recorded: Mapping[str, Any]
    tolerance: float = 0.0

    def conflict(self, held: Mapping[str, Any] | str | None) -> str | None:
        """How the model of an earlier run differed. That run is compared on the facts that it recorded."""
        if isinstance(held, str):
            return "it carried hooks"
        held, own = held or {}, self.recorded
        for name, clause in _CONFLICTS.items():
            if name in held and held[name] != own.get(name):
                return clause
        if "output" in held and not samples_agree(held["output"], own["output"], self.tolerance):
            return "it gave other numbers on a fixed input"
        if held.get("releases") == releases() and held["structure_hash"] != own["structure_hash"]:
            return "one of its modules had other code or settings"
        return None


def end_tokens(model: Model) -> set[int]:
    named = getattr(getattr(model.network, "generation_config", None), "eos_token_id", None)
    return {*(named if isinstance(named, list) else [named]), model.tokenizer.eos_token_id} - {None}


def speaker_of(model: Model, stops: Collection[int]) -> Speaker | None:
    """What a model's stored replies are filed under. It holds on another machine, unless the model has code of its own.

    Prompts are keyed by their ids, which stand for the template.
    """
    if has_hooks(model):
        return None
    identity = Identity.of(model)
    # Rounding seldom changes the likeliest tokens, and where it does, replies are only made again.
    likeliest = identity.logits.topk(3).indices.tolist()
    output = identity.exact_output if identity.structure.has_own_code else likeliest
    rest = [identity.adapters, identity.structure.hash, tokenizer_hash(model.tokenizer), output]
    return Speaker(identity.weights, (identity.config, str(model.dtype), sorted(stops)), digest(rest))
