"""Estimate a training run's tokens, memory and disk, and choose the resources that fit. The model needs no weights."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from pragmaprobe.models.budget import Budget
from pragmaprobe.models.compact import is_compact
from pragmaprobe.models.engine.layouts import takes_tiles
from pragmaprobe.models.engine.tiles import TILE
from pragmaprobe.models.engine.tree import count_nodes, shared_length
from pragmaprobe.models.launch import asks_for_fsdp
from pragmaprobe.models.memory import linear_maps, vocabulary, widening_bytes, widths
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import as_items
from pragmaprobe.processes import process_group
from pragmaprobe.tuning.arms import Scope, count_trainable, own_weights, replaced_maps
from pragmaprobe.tuning.passes import batches, passes_per_process
from pragmaprobe.tuning.recipe import Resources
from pragmaprobe.tuning.trainer import TrainingJob

_LOGIT_COPIES = 3
"""The log-probabilities, their gradient, and that of the logits."""
_CPU_SLACK = 1.25
"""The C library does not hand back all that a pass has freed."""
_MARGIN = 0.25
"""The share of a pass by which its estimate may be too low."""
_MODEST_PASS = 1.25e9
"""The most that a pass takes of a memory that other programs share."""


@dataclass(frozen=True, eq=False)
class Footprint:
    """Of one arm, in bytes on the device of one process. The job's reference is not used."""

    model: Model
    budget: Budget
    scope: Scope
    job: TrainingJob
    dtype: torch.dtype
    """Of the arithmetic in training."""

    def fitted(self, asked: Resources) -> Resources:
        """The fastest resources that fit, or else the leanest. What was asked for stays."""
        choices = list(self._choices(asked))
        most = _MODEST_PASS if self.budget.is_shared else math.inf
        for each in choices:
            passing = self._pass(each)[0]
            if passing <= most and self.budget.fits(self.peak(each) + _MARGIN * passing):
                return each
        return min(choices, key=self.peak)

    def peak(self, resources: Resources) -> float:
        (forward, backward), gradients = self._pass(resources), 4 * self.trainable / self._shards
        # A first pass makes its gradients as it frees what it has kept. A CPU's freed memory seldom serves them.
        overlaps = self._passes(resources) == 1 and self.budget.device.type != "cpu"
        passing = max(forward, gradients + backward) if overlaps else forward + gradients
        return self.budget.program + self.budget.weights + self.resident + passing + self._scratch

    @cached_property
    def trainable(self) -> int:
        return count_trainable(self.model, self.scope)

    @cached_property
    def resident(self) -> float:
        """What the arm adds to the base between two steps."""
        if self._shards > 1:
            frozen = sum(each.numel() * each.element_size() for each in self.model.network.parameters())
            return (self.checkpoint + frozen) / self._shards
        on_a_gpu = self.budget.device.type != "cpu"
        aside = [linear.weight for linear in replaced_maps(self.model, self.scope) if on_a_gpu]
        return self.checkpoint - sum(each.numel() * each.element_size() for each in aside)

    @property
    def checkpoint(self) -> float:
        """The tuned weights, and the optimizer's moments."""
        return 4 * self.trainable * (3 if self.job.recipe.optimizer == "adamw" else 2)

    def train_tokens(self) -> int:
        """What really runs: the nodes of each step's prefix tree, or its padded rows."""
        steps = ([self._questions[index] for index in batch] for batch in self._batches)
        if self._is_packed:
            return sum(count_nodes([item.route for item in as_items(step)]) for step in steps)
        return sum(self._tokens(np.array(batch)) for batch in self._batches)

    def _passes(self, resources: Resources) -> int:
        return passes_per_process(self.job.objective, self.job.recipe, resources, process_group().size)

    def _pass(self, resources: Resources) -> tuple[float, float]:
        """What the largest pass holds as its backward pass begins, and as it ends."""
        tokens, scored = self._largest_pass(self._passes(resources) * process_group().size)
        kept, one_block = self._kept_per_token(checkpointing=resources.activation_checkpointing)
        logits = 4 * _LOGIT_COPIES * scored * vocabulary(self.model)
        slack = _CPU_SLACK if self.budget.device.type == "cpu" else 1
        return slack * (tokens * kept + self._casts + max(logits, tokens * one_block)), tokens * one_block

    def _choices(self, asked: Resources) -> Iterator[Resources]:
        """Smaller passes cost less time than running each block twice."""
        sizes = [asked.micro_batch_size or self.job.recipe.batch_size]
        while sizes[-1] > 1 and not asked.micro_batch_size and not self.job.objective.startswith("aot"):
            sizes.append(math.ceil(sizes[-1] / 2))
        is_given = "activation_checkpointing" in asked.model_fields_set
        for checkpointing in [asked.activation_checkpointing] if is_given else [False, True]:
            for size in sizes:
                yield asked.model_copy(update={"micro_batch_size": size, "activation_checkpointing": checkpointing})

    @property
    def _shards(self) -> int:
        return process_group().size if asks_for_fsdp() else 1

    @property
    def _is_packed(self) -> bool:
        unpacked_images = self.job.questions[0].image_input and not self.model.anatomy.packs_images
        takes_a_tree = self.model.anatomy.packs_images or not self.model.anatomy.tree_obstacle
        return self.job.objective in ("dpo", "sft") and takes_a_tree and not unpacked_images and self._shards == 1

    @cached_property
    def _questions(self) -> list[Branches]:
        runs = 1 if self.job.objective == "sft" else None
        return [replace(question, options=question.options[:runs]) for question in self.job.questions]

    @cached_property
    def _batches(self) -> list[list[int]]:
        return batches(len(self._questions), self.job.recipe, self.job.seed)

    @cached_property
    def _sizes(self) -> dict[str, np.ndarray]:
        """Of each question."""
        prompts = np.array([len(each.prompt) for each in self._questions])
        options = [[len(option) for option in each.options] for each in self._questions]
        rows = np.array([len(each) for each in options])
        return {
            "nodes": prompts + [count_nodes([own[:-1] for own in each.options]) for each in self._questions],
            "length": prompts + [max(each) for each in options],
            # TRL's own step runs the gold once for each pair.
            "rows": rows if self.job.objective in ("dpo", "sft") else 2 * (rows - 1),
        } | {"scored": np.array([sum(each) - len(each) + 1 for each in options])}

    @cached_property
    def _common(self) -> int:
        prompts = [each.prompt for each in self._questions]
        return 0 if self._questions[0].image_input else shared_length(min(prompts), max(prompts))

    def _tokens(self, indices: np.ndarray) -> int:
        if self._is_packed:
            return int((self._sizes["nodes"][indices] - self._common).sum()) + self._common
        return int(self._sizes["rows"][indices].sum() * self._sizes["length"][indices].max())

    def _largest_pass(self, count: int) -> tuple[int, int]:
        """Its tokens, and the places at which the head runs."""
        passes = [piece for batch in self._batches for piece in np.array_split(batch, count) if len(piece)]
        scored = (
            self._sizes["scored"][each] * (1 if self._is_packed else self._sizes["rows"][each]) for each in passes
        )
        return max(map(self._tokens, passes)), max(int(each.sum()) for each in scored)

    def _kept_per_token(self, *, checkpointing: bool) -> tuple[float, float]:
        """For the backward pass, by the blocks from the first tuned one upwards. And what one block's own needs."""
        layers, width, size = self.scope.blocks(self.model), self.model.width, self.dtype.itemsize
        outputs = Counter(widths(linear)[1] for linear in linear_maps(self.model.blocks[-1:]))
        inner = max(outputs, default=4 * width)
        # A gated MLP keeps both its projections and the gate's activation. Attention keeps its inputs and its output.
        frozen = 2 * 4 * width + size * ((2 * outputs[inner] - 1) * inner + (2 + 2 * self._key_copies) * width)
        # A tuned map also keeps its input, and under autocast each has a copy of its own.
        tuned = frozen + size * (inner + (2 if size == 4 else 5) * width) + (0 if self.scope.lora else 2 * 4 * width)
        # LoRA keeps the output of each map's first factor.
        tuned += size * self.scope.lora * outputs.total()
        if checkpointing:
            return 4 * width * (self.model.depth - layers.first + 1), 1.5 * tuned
        return tuned * (layers.last - layers.first + 1) + frozen * (self.model.depth - layers.last), 0.5 * tuned

    @cached_property
    def _key_copies(self) -> float:
        """On a CPU, each tile of a tree gathers its own keys: its nodes, and their ancestors."""
        is_tiled = self._is_packed and takes_tiles(self.model, self.budget.device)
        return 1 + float(self._sizes["length"].mean()) / TILE if is_tiled else 1

    @cached_property
    def _casts(self) -> float:
        """Under autocast, a pass keeps a narrow copy of each float32 matrix, unless the model is compact."""
        if self.dtype == torch.float32 or is_compact(self.model.network) or self.budget.quantized:
            return 0
        upper = self.model.blocks[self.scope.blocks(self.model).first - 1 :]
        return self.dtype.itemsize * sum(each.numel() for each in upper.parameters())

    @cached_property
    def _scratch(self) -> float:
        """A matrix is widened for its product, or a gradient waits to be added to that of earlier passes."""
        largest = 0 if self.scope.lora else max(each.numel() for each in own_weights(self.model, self.scope))
        gathered = 2 * 4 * sum(each.numel() for each in self.model.blocks[0].parameters()) if self._shards > 1 else 0
        return widening_bytes(self.model, self.budget) + 4 * largest + gathered
