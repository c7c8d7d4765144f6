"""`trace`'s map and its DAS, beside the same experiments in transformer-lens's own tools."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from transformer_lens.tools.analysis import interchange as lens

import pragmaprobe as pp
from pragmaprobe.data.crossed import CrossedItems, crossed_items, sample_items
from pragmaprobe.data.regions import find_regions
from pragmaprobe.interventions.heads import bridged
from pragmaprobe.interventions.interchange.das import Search, Training, das
from pragmaprobe.interventions.interchange.fitting import by_fold
from pragmaprobe.interventions.interchange.rows import Rows, tokenized_rows
from pragmaprobe.interventions.interchange.runner import Runner, Site, Trial, states_at
from pragmaprobe.models.engine.recording import record
from pragmaprobe.models.prompts import Prompter
from races.timing import Peer, Race, largest_gap

REGIONS, FITTED = ("context", "text", "last"), ("mean", "probe", "shuffled")
ROWS, EPOCHS, PAD = 32, 6, 0


def our_map(model: pp.Model, crossed: CrossedItems, rows: Rows, layers: list[int]) -> np.ndarray:
    runner, found = Runner(model, record(model, rows.items, layers), crossed, crossed.folds(2, 0)), []
    for site in (Site(region, layer) for layer in layers for region in REGIONS):
        states = states_at(runner.recording, rows, site)
        trials = [Trial(rows, by_fold(method, states, crossed, runner.folds, 0)) for method in FITTED]
        found.append(runner.patched(site, [Trial(rows), *trials]))
    return np.array(found)


class Bridge:
    """The rows in one batch, padded on the left, so that the head runs at one place alone."""

    def __init__(self, model: pp.Model, crossed: CrossedItems, rows: Rows) -> None:
        self.bridge, self.crossed = bridged(model), crossed
        width = max(len(own.prompt) for own, _ in rows.answers)
        self.ids = torch.tensor([(PAD,) * (width - len(own.prompt)) + own.prompt for own, _ in rows.answers])
        self.answers = torch.tensor([own.answer + other.answer for own, other in rows.answers])
        self.places = {
            region: torch.tensor([width + rows.from_end(region, row) for row in range(len(crossed))])
            for region in REGIONS
        }

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        ids = ids.to(next(self.bridge.parameters()).device)
        return self.bridge(ids, attention_mask=(ids != PAD).long(), logits_to_keep=1, use_cache=False)[:, -1].float()

    def margins(self, logits: torch.Tensor) -> np.ndarray:
        return logits.cpu().gather(1, self.answers).diff()[:, 0].numpy()

    @torch.no_grad()
    def map(self, layers: list[int], depth: int) -> np.ndarray:
        """Like ours, it leaves out the patches that can change nothing."""
        names, folds, found = [f"blocks.{layer - 1}.hook_resid_post" for layer in layers], self.crossed.folds(2, 0), []
        held: dict[str, torch.Tensor] = {}
        with self.bridge.hooks(fwd_hooks=[(name, partial(_keep, held, name)) for name in names]):
            unedited = self.margins(self.logits(self.ids))
        for name, layer in zip(names, layers, strict=True):
            for region, places in self.places.items():
                states = held[name][torch.arange(len(places)), places]
                changes = [lambda base, source: source]
                if region != "context":
                    changes += [_by_fold(by_fold(method, states, self.crossed, folds, 0), folds) for method in FITTED]
                patch = partial(lens.intervened_logits, self.bridge, name, positions=places)
                sources = states[self.crossed.sources]
                live = changes if layer < depth or region == "last" else []
                margins = [self.margins(patch(change, self.ids, sources, self.logits)) for change in live]
                found.append(margins + [unedited] * (1 + len(FITTED) - len(live)))
        return np.array(found)

    def das(self, site: Site, training: Training) -> np.ndarray:
        places, sources = self.places[site.region], self.crossed.sources
        found = lens.fit_das(
            *(self.bridge, f"blocks.{site.layer - 1}.hook_resid_post", self.ids, self.ids[sources]),
            *(self.answers[:, 1], self.logits),
            rank=training.rank,
            base_positions=places,
            source_positions=places[sources],
            epochs=EPOCHS,
            batch_size=training.batch_size,
            lr=training.learning_rate,
        )
        return found.subspace.basis.detach().cpu().numpy()


def _keep(held: dict[str, torch.Tensor], name: str, states: torch.Tensor, hook: object) -> None:
    held[name] = states.float().cpu()


def _by_fold(bases: list[torch.Tensor], folds: np.ndarray) -> lens.Intervention:
    def change(base: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        each = torch.stack([lens.SubspaceInterchange(basis)(base, source) for basis in bases])
        return each[folds, np.arange(len(folds))]

    return change


def our_das(model: pp.Model, crossed: CrossedItems, rows: Rows, site: Site, training: Training) -> np.ndarray:
    runner = Runner(model, record(model, rows.items, [site.layer]), crossed, crossed.folds(2, 0))
    return das(runner, site.layer, [Search(site.region, rows, np.arange(len(crossed)))], training)[0].numpy()


def interchange(model: pp.Model) -> Iterator[Race]:
    stimuli = sample_items(pp.load_stimuli("indirect_answers", factors=["question", "reply"]), ROWS, 0)
    crossed = crossed_items(stimuli, "question")
    rows = tokenized_rows(Prompter(model, "raw"), crossed, crossed.question, find_regions(stimuli, REGIONS))
    bridge, layers = Bridge(model, crossed, rows), [math.ceil(model.depth * step / 8) for step in range(1, 9)]
    peers = [Peer("transformer-lens", 5, partial(bridge.map, layers, model.depth))]
    work = f"The map of `trace`: {ROWS} rows, 8 layers, 3 regions, 4 methods"
    yield Race(work, partial(our_map, model, crossed, rows, layers), peers, largest_gap, (1e-3, 0.5))
    training = Training(steps=EPOCHS * ROWS // Training.batch_size, is_constant=True)
    for site in (Site("text", layers[4]), Site("last", layers[5])):
        peers = [Peer("transformer-lens", 2, partial(bridge.das, site, training))]
        work = f"DAS at `{site.region}` in layer {site.layer}, {training.steps} steps"
        yield Race(
            work,
            partial(our_das, model, crossed, rows, site, training),
            peers,
            largest_gap,
            (1e-3, 0.5),
            has_short_passes=True,
        )
