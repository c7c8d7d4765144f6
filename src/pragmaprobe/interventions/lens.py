"""Read each layer through the model's own final norm and head."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.scoring import as_items, branches_of, note_unknown


def lens(
    model: ModelSource,
    prompts: Iterable[str],
    options: Iterable[Sequence[str]],
    *,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> list[Float[np.ndarray, "layer option"]]:
    """Give, per prompt, what `score` would if each layer in turn were the last.

    The head was trained on the last layer alone, so an early layer can hold what the lens does not show.
    """
    loaded = load_model(model)
    branches = branches_of(Prompter(loaded, prompt_format, system, template_options), prompts, options)
    note_unknown(loaded, branches)
    layerwise = LayerwisePass(loaded, as_items(branches), cache_for(loaded))
    logprobs = np.array([layerwise.lens(layer) for layer in range(loaded.depth + 1)])
    return np.split(logprobs, np.cumsum([len(branch.options) for branch in branches])[:-1], axis=1)
