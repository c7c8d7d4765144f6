"""What each attention head writes along a direction, through TransformerLens, and the ablation that tests it."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError, first_line, missing_extra
from pragmaprobe.interventions.directions import Direction
from pragmaprobe.interventions.examples import Data, Examples
from pragmaprobe.interventions.origin import Origin, held, require_layer
from pragmaprobe.models.anatomy import head_mixer
from pragmaprobe.models.batching import CPU_BUDGET, GPU_BUDGET, split_by_length
from pragmaprobe.models.compact import is_compact, make_plain
from pragmaprobe.models.engine.edits import Edit, Projection, applying, in_force
from pragmaprobe.models.engine.layouts import padded_layout
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.progress import Advance, ignore

Head = tuple[int, int]
"""Its block, counted from 1, and its place there, counted from 0."""
Means = Float[torch.Tensor, "block head head_width"]


@dataclass(frozen=True, eq=False)
class Attribution:
    """Only what a head writes itself is counted, and not what later blocks make of it."""

    contributions: Float[np.ndarray, "block head"] = field(repr=False)
    """To the gap between the levels, along the direction. Row 0 is block 1."""
    means: Means = field(repr=False)
    """Each head's mean output, from the prompts' last tokens on."""
    origin: Origin

    def top(self, count: int) -> list[Head]:
        order = np.argsort(-self.contributions, axis=None, kind="stable")[:count]
        return [(int(index // self.means.shape[1]) + 1, int(index % self.means.shape[1])) for index in order]


def attribute_heads(
    model: ModelSource,
    direction: Direction,
    data: Data = "scenarios",
    *,
    layer: int,
    factor: str | None = None,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Attribution:
    """Split the gap along the direction at `layer` among the heads of the blocks up to it."""
    loaded = load_model(model)
    require_heads(loaded)
    require_layer(loaded, layer, first=1)
    direction.origin.require(loaded, "direction", transfer=False)
    examples = Examples.of(Prompter(loaded, prompt_format, system, template_options), data, factor)
    written, means = head_outputs(loaded, bridged(loaded), examples, direction.vectors[None, layer], layer)
    return Attribution(np.tensordot(examples.contrast, written[:, 0], 1), means, direction.origin)


def ablate(model: ModelSource, attribution: Attribution, heads: Iterable[Head]) -> AbstractContextManager[None]:
    """Within the block, these heads give their mean output, from the prompt's last token on."""
    loaded = held(model)
    attribution.origin.require(loaded, "attribution", transfer=False)
    return applying(loaded, *ablations(loaded, attribution.means, heads))


def ablations(model: Model, means: Means, heads: Iterable[Head]) -> tuple[Edit, ...]:
    blocks, count, size = means.shape
    edits = []
    for block, head in heads:
        if block not in range(1, blocks + 1) or head not in range(count):
            raise PragmaprobeError(
                f"There is no head {head} of block {block}; use blocks 1-{blocks}, heads 0-{count - 1}."
            )
        own = torch.eye(count * size)[head * size : (head + 1) * size]
        mean = Projection(means[block - 1].flatten(), own, own.T.contiguous())
        edits.append(Edit(block - 1, remove=mean, inside=head_mixer(model.blocks[block - 1])))
    return tuple(edits)


def require_heads(model: Model) -> None:
    """The model needs no weights."""
    if not find_spec("transformer_lens"):
        raise missing_extra("Heads need transformer-lens", "interp")
    if not all(map(head_mixer, model.blocks)):
        raise PragmaprobeError(f"{model.name} has blocks without attention heads of a kind that we know.")
    # TransformerLens reads a head's weights as they are stored, without an adapter or a quantiser's scales.
    if model.quantized or model.adapted or model.tracer or in_force(model):
        raise PragmaprobeError(f"Heads need plain, unedited weights; load {model.name} by its name, in float32.")


def bridged(model: Model) -> Any:
    """A bridge rewrites the network that it is given, so it gets a copy that shares the weights' memory."""
    from transformer_lens import TransformerBridge

    shared = {id(each): torch.nn.Parameter(each.detach(), requires_grad=False) for each in model.network.parameters()}
    network = copy.deepcopy(model.network, memo=shared).eval()
    # The library reads the other matrices itself, and would compute in their dtype.
    called = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "down_proj", "lm_head"}
    if is_compact(network):
        make_plain(module for name, module in network.named_modules() if name.rpartition(".")[2] not in called)
    network.config.architectures = [type(network).__name__]
    try:
        return TransformerBridge.boot_transformers(
            model.name, hf_model=network, tokenizer=copy.deepcopy(model.tokenizer)
        )
    except (ValueError, NotImplementedError) as error:
        raise PragmaprobeError(f"transformer-lens cannot read {model.name} ({first_line(error)}).") from error


def head_outputs(
    model: Model,
    bridge: Any,
    examples: Examples,
    vectors: Float[np.ndarray, "direction width"],
    layer: int,
    advance: Advance = ignore,
) -> tuple[Float[np.ndarray, "prompt direction block head"], Means]:
    """What each head writes along each vector at each prompt's last token, and its mean output from there on."""
    from transformer_lens import ActivationCache

    def wanted(name: str) -> bool:
        return name.endswith(("attn.hook_z", "ln1_post.hook_scale"))

    # The groups take turns in which of their readings follows.
    turns = zip(examples.items_by_prompt, examples.design.groups, strict=True)
    items = [own[group % len(own)] for own, group in turns]
    batches = split_by_length([item.ids for item in items], CPU_BUDGET if model.device.type == "cpu" else GPU_BUDGET)
    written = np.zeros((len(items), len(vectors), layer * bridge.cfg.n_heads))
    total, tokens = torch.zeros(()), 0
    for done, indices in enumerate(batches, 1):
        layout = padded_layout(model, [items[index] for index in indices])
        lasts, replies = [places[0] for places in layout.predictors], np.concatenate(layout.predictors)
        with torch.no_grad():
            ids, mask = layout.inputs["input_ids"], layout.inputs["attention_mask"]
            _, cache = bridge.run_with_cache(ids, attention_mask=mask, names_filter=wanted, stop_at_layer=layer)
            rows = {name: values.flatten(0, 1) for name, values in cache.items()}
            at_last = {name: values[lasts, None] for name, values in rows.items()}
            # The library asks for every block's heads, even those that it then leaves out.
            unrun = {f"blocks.{block}.attn.hook_z": at_last["blocks.0.attn.hook_z"] for block in range(model.depth)}
            heads = ActivationCache(unrun | at_last, bridge).stack_head_results(layer)[:, :, 0]
        written[indices] = np.einsum("hpw,dw->pdh", heads.float().cpu().numpy(), vectors, optimize=True)
        outputs = [rows[f"blocks.{block}.attn.hook_z"][replies].float().sum(0).cpu() for block in range(layer)]
        total, tokens = total + torch.stack(outputs), tokens + len(replies)
        advance(done / len(batches))
    return written.reshape(len(items), len(vectors), layer, -1), total / tokens
