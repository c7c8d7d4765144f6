"""One padded batch through nnsight's tracer, which may run it on another machine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pragmaprobe.models.engine.forward import CaptureSpec, Output, answer_sums, span_means, targets
from pragmaprobe.models.engine.hooks import final_norm_name
from pragmaprobe.models.engine.layouts import Item, Layout
from pragmaprobe.models.model import Model, Tracer


def trace(model: Model, tracer: Tracer, items: Sequence[Item], layout: Layout, capture_spec: CaptureSpec) -> Output:
    """A server has no pragmaprobe, so the traced block uses only tensors and nnsight, and returns little."""
    import nnsight

    def cells(places: np.ndarray) -> tuple[torch.Tensor, ...]:
        return tuple(map(torch.as_tensor, np.divmod(places, layout.columns)))

    blocks, inputs = tracer.envoy.get(model.anatomy.blocks), layout.inputs
    layers = capture_spec.layers if any(item.read for item in items) else ()
    additions: list[tuple[int, Any, Any]] = [
        (each.edit.layer, cells(each.places), each.edit.add) for each in targets(items, layout)
    ]
    normed = capture_spec.final_norm and model.depth in layers
    norm = tracer.envoy.get(final_norm_name(model)) if normed else None
    touched = sorted({*layers, *(layer for layer, _, _ in additions)})
    read_at, predict_at = cells(np.concatenate(layout.reads)), cells(np.concatenate(layout.predictors))
    answers = torch.tensor([token for item in items for token in item.answer], dtype=torch.long)
    envoy, last = tracer.envoy, model.depth

    with envoy.trace(**inputs, remote=tracer.remote):
        found = nnsight.save({})
        for layer in touched:
            hidden = blocks[layer - 1].output if layer else blocks[0].input
            hidden = hidden[0] if isinstance(hidden, tuple) else hidden
            for at, where, vector in additions:
                if at == layer:
                    hidden[where] = (hidden[where].float() + vector.to(hidden.device)).to(hidden.dtype)
            found[layer] = (norm.output if norm is not None and layer == last else hidden)[read_at].float().cpu()
        logits = envoy.output.logits[predict_at].float()
        found["tokens"] = logits.log_softmax(-1)[torch.arange(len(answers)), answers].cpu()

    states = [span_means(found[layer], layout) for layer in layers]
    return Output(answer_sums(items, found["tokens"]), torch.stack(states, 1) if states else torch.empty(0, 0, 0))
