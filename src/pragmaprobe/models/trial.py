"""A model's output on one short fixed input. It shows an edit of the code that no hash of the contents can."""

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.devices import is_out_of_memory
from pragmaprobe.models.engine.layouts import Item, padded_layout
from pragmaprobe.models.memory import vocabulary
from pragmaprobe.models.model import Model

# These inputs are stored format: run folders and adapters hold a sample of the output.
_SHARES_OF_VOCABULARY = (0.031, 0.012, 0.094, 0.023, 0.055, 0.016, 0.077, 0.048)
_SAMPLED = (0.02, 0.04, 0.06, 0.08)

_ROUNDING = {torch.float32: 2e-3, torch.float16: 3e-2, torch.bfloat16: 0.15}
"""How far the same model's samples may lie apart on two machines, as a share of their length."""

Logits = Float[torch.Tensor, "token vocabulary"]


def trial_logits(model: Model) -> Logits:
    size = vocabulary(model)
    ids = tuple(int(share * size) for share in _SHARES_OF_VOCABULARY)[: model.anatomy.context_length]
    item = Item(ids, ids) if model.anatomy.encoder_decoder else Item(ids)
    try:
        with model.reading(), model.precision():
            return model.network(**padded_layout(model, [item]).inputs).logits[0].float().cpu()
    except Exception as error:
        if isinstance(error, PragmaprobeError) or is_out_of_memory(error):
            raise
        raise PragmaprobeError(
            f"{model.name} fails on a plain row of {len(ids)} tokens ({first_line(error)}); use a model that reads "
            "text alone."
        ) from error


def sample_of(logits: Logits) -> str:
    """A few logits of each token, less their median, as one line of text."""
    columns = [int(share * logits.shape[-1]) for share in _SAMPLED]
    centred = (logits[..., columns] - logits.median(-1, keepdim=True).values).nan_to_num()
    return " ".join(f"{value:.5g}" for value in centred.flatten().tolist())


def tolerance(*dtypes: torch.dtype, quantized: bool = False) -> float:
    """For the narrowest of these dtypes."""
    if quantized:
        return 2 * _ROUNDING[torch.bfloat16]
    return max(_ROUNDING.get(dtype, _ROUNDING[torch.float32]) for dtype in dtypes)


def samples_agree(first: str, second: str, within: float) -> bool:
    one, other = (np.array(sample.split(), dtype=float) for sample in (first, second))
    return one.shape == other.shape and bool(np.linalg.norm(one - other) <= within * np.linalg.norm(one))
