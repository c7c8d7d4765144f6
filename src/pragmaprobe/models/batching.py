"""Choose the path for a job, and cut it into batches that fit a token budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.budget import Budget
from pragmaprobe.models.engine.hooks import has_users_hooks
from pragmaprobe.models.engine.layouts import Item, Layout, PrefixCache, padded_layout, takes_tiles, tree_layout
from pragmaprobe.models.engine.packing_check import verdict
from pragmaprobe.models.engine.tree import Ids, shared_length, split_into_trees
from pragmaprobe.models.memory import fitting_row, pass_bytes
from pragmaprobe.models.model import Model

CPU_BUDGET = 512
TILED_BUDGET = 1024
"""Where attention is cheap, longer rows make the matrix products faster. benchmarks/budget.py compares them."""
GPU_BUDGET = 2048
SHORTEST_TRUNK = 16


@dataclass(frozen=True)
class Plan:
    batches: list[list[int]]
    """Indices into the job's items."""
    tree: bool
    prefix_cache: int = 0
    """How many leading tokens, common to all items, run once and are reused through the KV cache."""

    def layout(self, model: Model, items: Sequence[Item], prefix_cache: PrefixCache | None = None) -> Layout:
        return tree_layout(model, items, prefix_cache) if self.tree else padded_layout(model, items)


def plan(model: Model, items: Sequence[Item], *, budget: int | None = None, reuse_trunk: bool = True) -> Plan:
    """A gradient cannot flow into a cached prefix, so training turns `reuse_trunk` off."""
    if not items:
        raise PragmaprobeError("There is no text to run; pass at least one.")
    refuse_long_items(model, items)
    anatomy = model.anatomy
    sequences = [item.route for item in items]
    longest = max(map(len, sequences))
    if anatomy.masked and all(item.mask_at is not None or not item.answer for item in items):
        alone = has_users_hooks(model) and not model.tracer
        return Plan(split_by_length(sequences, 1 if alone else budget or _default_budget(model)), tree=False)
    if runs_alone(model) or (anatomy.rescales_above and longest > anatomy.rescales_above):
        return Plan([[index] for index in range(len(items))], tree=False)
    tree_budget = budget or row_budget(model)
    budget = budget or _default_budget(model)
    if any(item.image_input and not item.image_input.encoded for item in items):
        batches = split_by_length(sequences, budget)
        return Plan(
            [list(run) for each in batches for _, run in groupby(each, lambda at: items[at].image_input)], tree=False
        )
    seeing = anatomy.packs_images and all(item.image_input for item in items)
    if model.tracer or not (seeing or _tree_serves(model, longest)):
        rows = [item.prompt for item in items] if anatomy.encoder_decoder else sequences
        return Plan(split_by_length(rows, budget), tree=False)

    common = min(shared_length(min(sequences), max(sequences)), *(item.first_needed for item in items))
    # A row has room for two whole items, or the options of a long prompt would each get a row of their own.
    size = max(common + tree_budget, 2 * longest - common)
    batches = split_into_trees(sequences, min(size, anatomy.context_length or size))
    reuse = reuse_trunk and len(batches) > 1 and common >= SHORTEST_TRUNK
    return Plan(
        batches, tree=True, prefix_cache=common if reuse and verdict(model, _default_budget(model)).prefix_cache else 0
    )


def row_budget(model: Model) -> int:
    """About how many tokens run in one row of a tree."""
    return fitting_row(model, model.budget, TILED_BUDGET) if takes_tiles(model) else _default_budget(model)


def reading_peak(model: Model, budget: Budget, scored_share: float) -> float:
    """The most memory that scoring or capture takes, in bytes. The model needs no weights."""
    on_cpu = TILED_BUDGET if takes_tiles(model, budget.device) else CPU_BUDGET
    tokens = fitting_row(model, budget, on_cpu if budget.device.type == "cpu" else GPU_BUDGET)
    return budget.taken + pass_bytes(model, budget, tokens, scored_share)


def runs_alone(model: Model) -> bool:
    """Whether each text needs a pass of its own, without padding, for the sake of a user's hook."""
    if model.tracer or not has_users_hooks(model):
        return False
    # The first trial also refuses a model that is not causal.
    tree_obstacle(model)
    return True


def tree_obstacle(model: Model) -> str | None:
    """Why this model takes the padded path, or None if the tree serves it."""
    return verdict(model, _default_budget(model)).obstacle


def shares_keys(model: Model, longest: int) -> bool:
    """Whether sequences of up to this length can go on from the keys and values of a tree."""
    if model.tracer and model.tracer.remote:
        raise PragmaprobeError("Generation does not run remotely through nnsight; use score or capture.")
    rescales = longest > (model.anatomy.rescales_above or longest)
    if rescales or runs_alone(model):
        return False
    return _tree_serves(model, longest) and verdict(model, _default_budget(model)).prefix_cache


def refuse_long_items(model: Model, items: Sequence[Item]) -> None:
    limit = model.anatomy.context_length
    for item in items:
        if limit and len(item.ids) > limit:
            raise PragmaprobeError(
                f"A text has {len(item.ids)} tokens, but {model.name} takes at most {limit}. Shorten the one that "
                f"ends in {excerpt(model.tokenizer.decode(item.prompt[-20:]), 120)}."
            )


def _tree_serves(model: Model, longest: int) -> bool:
    untested_window = model.anatomy.family not in TESTED_FAMILIES and longest > (model.anatomy.window or longest)
    return not tree_obstacle(model) and not untested_window


def _default_budget(model: Model) -> int:
    budget = CPU_BUDGET if model.device.type == "cpu" else GPU_BUDGET
    return fitting_row(model, model.budget, min(budget, model.anatomy.context_length or budget))


def split_by_length(rows: Sequence[Ids], budget: int) -> list[list[int]]:
    """Items with equal rows stay together, and count once."""
    sharing: dict[Ids, list[int]] = {}
    for index, row in enumerate(rows):
        sharing.setdefault(row, []).append(index)
    batches: list[list[Ids]] = []
    for row in sorted(sharing, key=len, reverse=True):
        if batches and (len(batches[-1]) + 1) * len(batches[-1][0]) <= budget:
            batches[-1].append(row)
        else:
            batches.append([row])
    return [[index for row in batch for index in sharing[row]] for batch in batches]
