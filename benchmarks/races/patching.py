"""Patch each token of one pair's utterance at every layer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

import pragmaprobe as pp
from pragmaprobe.data.pairs import Pair, pairs_of
from pragmaprobe.interventions.examples import Examples
from pragmaprobe.interventions.heads import bridged
from pragmaprobe.interventions.patching import Site, difference, interchange, sites
from pragmaprobe.models.engine.recording import record
from pragmaprobe.models.prompts import Prompter
from races.timing import Peer, Race, largest_gap


def prepared(model: pp.Model, pair: Pair) -> tuple[Examples, list[Site]]:
    """The context's last token, each token of the utterance, and the prompt's last token."""
    prompter = Prompter(model, "chat")
    examples = Examples.of_pairs(prompter, [pair])
    return examples, [site for site in sites(prompter, pair, examples.branches) if site.length == 1]


def ours(model: pp.Model, pair: Pair) -> np.ndarray:
    examples, places = prepared(model, pair)
    recording, found = record(model, examples.items, range(1, model.depth + 1)), []
    for layer in range(1, model.depth + 1):
        items = [
            replace(twins[0], edits=(interchange(layer, site.starts[0], difference(recording, layer, site, twins, 0)),))
            for site in places
            for twins in zip(*examples.items_by_prompt, strict=True)
        ]
        found.append(recording.finish(model, items))
    return np.array(found)


@torch.no_grad()
def theirs(model: pp.Model, bridge: torch.nn.Module, pair: Pair) -> np.ndarray:
    """One batch for each layer, with a row for each site and reading."""
    examples, places = prepared(model, pair)
    own, donor = examples.branches
    _, cache = bridge.run_with_cache(
        torch.tensor([donor.prompt], device=model.device),
        names_filter=lambda name: name.endswith("resid_post"),
        logits_to_keep=1,
        use_cache=False,
    )
    rows = [(site, own.prompt + option) for site in places for option in own.options]
    width, first = max(len(ids) for _, ids in rows), len(own.prompt)
    batch = torch.tensor([ids + ids[-1:] * (width - len(ids)) for _, ids in rows], device=model.device)
    scored = torch.tensor([[place < len(ids) for place in range(first, width)] for _, ids in rows], device=model.device)

    def put(states: torch.Tensor, hook: object) -> torch.Tensor:
        for row, (site, _) in enumerate(rows):
            states[row, first + site.starts[0]] = cache[name][0, site.starts[1]]
        return states

    found = []
    for block in range(model.depth):
        name = f"blocks.{block}.hook_resid_post"
        logits = bridge.run_with_hooks(
            batch, fwd_hooks=[(name, put)], logits_to_keep=width - first + 1, use_cache=False
        )
        logprobs = logits[:, :-1].float().log_softmax(-1)
        found.append((logprobs.gather(-1, batch[:, first:, None])[..., 0] * scored).sum(1).cpu().numpy())
    return np.array(found)


def patching(model: pp.Model) -> Iterator[Race]:
    [pair], bridge = pairs_of(pp.load_questions("scenarios").sample(2)), bridged(model)
    peers = [Peer("transformer-lens", None, lambda: theirs(model, bridge, pair))]
    work = f"Patching, {len(prepared(model, pair)[1])} tokens at each layer"
    yield Race(work, lambda: ours(model, pair), peers, largest_gap, (1e-3, 0.5))
