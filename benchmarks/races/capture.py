"""Read the last token at all layers. No peer runs the vocabulary head, or needs a mask for its padding on the right."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import pragmaprobe as pp
from pragmaprobe.interventions.heads import bridged
from pragmaprobe.models.capture import capture_item
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.tuning.arms import fork
from races.timing import Race, forward_flops, sharing, tuned_peer

FRAMES = (
    "Could you {} {} for me today?",
    "I would like you to {} {} today.",
    "Is it hard to {} {} in a day?",
    "Some people {} {} every single day.",
)
VERBS = ("summarise", "translate", "proofread", "shorten", "explain", "rewrite", "outline", "review", "label", "check")
THINGS = (
    "a long report on river pollution",
    "the minutes of a board meeting",
    "an angry letter to the council",
    "three chapters of a crime novel",
    "this recipe for lemon sponge cake",
    "our notes from the physics lecture",
    "her speech for the school concert",
    "two pages of legal small print",
    "that old guide to mountain walks",
    "his essay about the French Revolution",
)
TEMPLATED = [frame.format(verb, thing) for frame, verb, thing in itertools.product(FRAMES, VERBS, THINGS)]
SIZES = (16, 32, 64)

Read = Callable[[torch.Tensor], Sequence[torch.Tensor]]
"""From a batch of ids to every layer, the last after the final norm."""


def templated(model: pp.Model) -> Iterator[Race]:
    readers = {
        "a length-sorted transformers loop": (2.5, partial(_transformers, model)),
        "transformer-lens": (3.5, partial(_lens, model, bridged(model))),
        "nnsight": (2.5, _nnsight(model)),
    }
    yield _race(model, "Capture, 400 templated chat sentences", TEMPLATED, "chat", readers)


def raw(model: pp.Model) -> Iterator[Race]:
    readers = {"a length-sorted transformers loop": (1.2, partial(_transformers, model))}
    yield _race(
        model, "Capture, the 400 of `speech_acts` as raw text", pp.load_stimuli("speech_acts").texts, "raw", readers
    )


def _race(model: pp.Model, work: str, texts: list[str], form: Any, readers: dict[str, tuple[float, Read]]) -> Race:
    prompter = Prompter(model, form)
    items = [capture_item(prompter, text) for text in texts]
    peers = [
        tuned_peer(name, target, partial(_loop, model, read, form), texts, SIZES, sharing(items))
        for name, (target, read) in readers.items()
    ]

    def ours() -> np.ndarray:
        return pp.capture(model, texts, prompt_format=form, final_norm=True).values

    def relative_error(own: np.ndarray, theirs: np.ndarray) -> float:
        return float((np.linalg.norm(own - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)).max())

    return Race(work, ours, peers, relative_error, (1e-4, 0.05), forward_flops(model, items))


@torch.no_grad()
def _loop(model: pp.Model, read: Read, form: str, texts: Sequence[str], size: int) -> np.ndarray:
    if form == "chat":
        turns = [[{"role": "user", "content": text}] for text in texts]
        ids = model.tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
    else:
        ids = model.tokenizer(list(texts)).input_ids
    order, states = np.argsort([len(row) for row in ids]), []
    for start in range(0, len(order), size):
        rows = [ids[index] for index in order[start : start + size]]
        batch = torch.tensor([row + row[-1:] * (len(rows[-1]) - len(row)) for row in rows], device=model.device)
        last = [len(row) - 1 for row in rows]
        states.append(torch.stack([layer[range(len(rows)), last] for layer in read(batch)], 1).float().cpu())
    return torch.cat(states).numpy()[np.argsort(order)]


def _transformers(model: pp.Model, ids: torch.Tensor) -> Sequence[torch.Tensor]:
    return model.network.base_model(ids, output_hidden_states=True, use_cache=False).hidden_states


def _lens(model: pp.Model, bridge: Any, ids: torch.Tensor) -> Sequence[torch.Tensor]:
    names = ["blocks.0.hook_resid_pre", *(f"blocks.{block}.hook_resid_post" for block in range(model.depth))]
    _, cache = bridge.run_with_cache(ids, names_filter=names, logits_to_keep=1, use_cache=False)
    return _normed(model, [cache[name] for name in names])


def _nnsight(model: pp.Model) -> Read:
    import nnsight

    envoy = nnsight.TransformersModel(_own_copy(model), tokenizer=model.tokenizer, task="text-generation")
    blocks = envoy.get(model.anatomy.blocks)

    def read(ids: torch.Tensor) -> Sequence[torch.Tensor]:
        with envoy.trace(input_ids=ids, use_cache=False) as tracer:
            layers = nnsight.save([blocks[0].input, *[block.output for block in blocks]])
            tracer.stop()
        return _normed(model, layers)

    return read


def _own_copy(model: pp.Model) -> torch.nn.Module:
    """nnsight leaves hooks on the network that it wraps."""
    return fork(model, None).network


def _normed(model: pp.Model, layers: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [*layers[:-1], model.network.get_submodule(model.anatomy.final_norm)(layers[-1])]
