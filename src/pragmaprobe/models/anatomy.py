"""The one module that knows how architectures differ."""

import inspect
import re
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, PretrainedConfig, PreTrainedModel

from pragmaprobe.errors import PragmaprobeError

TESTED_FAMILIES = frozenset(
    {"gemma2", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "mixtral", "olmo2", "opt", "phi3"}
    | {"qwen2", "qwen3", "smollm3"}
)
"""Families whose tree pass, sliding windows included, the tests compare with a plain forward pass."""

CAUSAL_OVER_IMAGES = ("idefics3", "llava")
"""Tested families whose language model takes an image's features as it takes any other tokens."""

_FINAL_NORMS = (
    *("norm", "ln_f", "final_layer_norm", "final_layernorm", "norm_f", "final_norm", "layer_norm", "layernorm"),
    *("embedding_norm", "ln", "ln_out", "out_norm", "LayerNorm", "hyper_connection_mixer"),
)
_OWN_FINAL_NORMS = {"bigbird_pegasus": "{stack}.layernorm_embedding", "roberta-prelayernorm": "{base}.LayerNorm"}
_UNSERVED = {
    "blt": "has three stacks of blocks, over bytes and over patches",
    "hrm_text": "runs two stacks of blocks in cycles",
    "prophetnet": "predicts from further streams that it appends to each row",
    "reformer": "has reversible blocks, which hand on two streams",
    "xlm": "keeps attention and feed-forward layers apart, with no blocks to read",
    "xlnet": "needs an order of prediction beside the text",
}
_FUSED_OUTPUT = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
_STREAMS_FIRST = ("gemma3n", "gemma3n_text")
_HEAD_MIXER = re.compile(r"\w*(attn|attention)(\.\w+)?\.(o_proj|c_proj|out_proj|dense)")
_SUBLAYERS = (
    # Gemma and OLMo put a norm between each sublayer and the residual stream.
    ("post_attention_layernorm", "post_feedforward_layernorm"),
    ("self_attention.dense", "mlp.dense_4h_to_h"),
    ("attention.output.dense", "output.dense"),
    ("attention.out_lin", "ffn.lin2"),
    ("layer.0.SelfAttention", "layer.1.DenseReluDense"),
    *(("self_attn", mlp) for mlp in ("mlp", "block_sparse_moe", "feed_forward", "fc2")),
    ("attn", "mlp"),
    ("attention", "mlp"),
)
"""Within a block, the modules whose outputs are added to the residual stream: attention's, and the MLP's."""
_POSITIONS_AFTER_PADDING = ("camembert", "roberta", "xlm-roberta")

Site = Literal["residual", "attention", "mlp"]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Where a network's parts are, by module name, and what its attention can see."""

    family: str
    blocks: str
    """The text blocks; in an encoder-decoder, the encoder's."""
    final_norm: str | None
    read_late: frozenset[int]
    """Layers to be read where they enter what follows, as their block may be skipped, or its output rescaled."""
    encoder_decoder: bool
    masked: bool
    """Every token sees the whole text, as in BERT."""
    context_length: int | None
    window: int | None
    mixed_windows: bool
    """Some layers slide and others do not, so the network takes one mask for each kind."""
    rescales_above: int | None
    """The length past which the rotary frequencies change for a whole batch."""
    cached_per_token: int
    """About how many numbers the KV cache holds for each token."""
    keeps_logits: bool
    decodes_batches: bool
    rescales_weights: bool
    """Its first pass divides some weights in place, so that they are no longer those of a checkpoint."""
    tree_obstacle: str | None
    packs_images: bool
    """Whether the tree serves prompts with encoded images."""


def examine(network: PreTrainedModel) -> Anatomy:
    family, whole = network.config.model_type, network.config.get_text_config()
    if family in _UNSERVED:
        raise PragmaprobeError(f"{type(network).__name__} {_UNSERVED[family]}; use another architecture.")
    # Where layers differ in a setting, transformers gives it only for one layer at a time.
    layers = list(whole.per_layer_config) if getattr(whole, "is_heterogeneous", False) else [whole]
    config = layers[0]
    if not hasattr(config, "num_hidden_layers"):
        raise PragmaprobeError(f"{type(network).__name__} is not one stack of blocks; use another architecture.")
    # LongCat's configuration counts each block's two attention layers.
    depth = config.num_layers if family == "longcat_flash" else config.num_hidden_layers
    blocks = _find_blocks(network, depth)
    halved = range(config.rescale_every, depth + 1, config.rescale_every) if _halves_states(config) else range(0)
    skipped = [index + 1 for index in getattr(config, "cross_attention_layers", None) or ()]
    kinds = set(getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None) if not kinds or "sliding_attention" in kinds else None
    rope = getattr(config, "rope_parameters", None) or {}
    return Anatomy(
        family=family,
        blocks=blocks,
        final_norm=_find_final_norm(network, blocks),
        read_late=frozenset([*halved, *skipped]),
        encoder_decoder=network.config.is_encoder_decoder,
        masked=is_masked(network.config),
        context_length=_context_length(config),
        window=window or None,
        mixed_windows=len(kinds) > 1,
        rescales_above=rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
        cached_per_token=2 * config.num_hidden_layers * max(map(_key_width, layers)),
        keeps_logits="logits_to_keep" in inspect.signature(type(network).forward).parameters,
        # In a step of decoding, transformers' RWKV mixes the states of a batch's rows.
        decodes_batches=family != "rwkv",
        rescales_weights=bool(halved) and halved[0] < depth,
        tree_obstacle=_tree_obstacle(network, config, kinds),
        packs_images=family in CAUSAL_OVER_IMAGES
        and config.model_type in TESTED_FAMILIES
        and config._attn_implementation in ("sdpa", "eager"),
    )


def is_masked(config: PretrainedConfig) -> bool:
    """BERT and its kin can also be set up as decoders."""
    is_causal = getattr(config, "is_decoder", False) or config.is_encoder_decoder
    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not is_causal and not hasattr(config, "vision_config")


def sublayer(block: torch.nn.Module, site: Site) -> str | None:
    """The name, within a block, of the module whose output is its attention's or its MLP's."""
    names = dict(block.named_modules())
    return next((pair[site == "mlp"] for pair in _SUBLAYERS if all(name in names for name in pair)), None)


def by_token(anatomy: Anatomy, hidden: torch.Tensor) -> torch.Tensor:
    """A layer's states, one row for each token. Where a token has several residual streams, they lie side by side."""
    if hidden.dim() < 4:
        return hidden.flatten(0, -2)
    streams = hidden.movedim(0, 2) if anatomy.family in _STREAMS_FIRST else hidden
    return streams.flatten(2).flatten(0, 1)


def head_mixer(block: torch.nn.Module) -> str | None:
    """The name, within a block, of the linear map whose input is the attention heads' outputs side by side."""
    return next((name for name, _ in block.named_modules() if _HEAD_MIXER.fullmatch(name)), None)


def takes_lora(anatomy: Anatomy, name: str, linear: torch.nn.Module) -> bool:
    """Some subclasses of Linear are no plain maps, and Mamba's kernel reads `out_proj` past any adapter."""
    plain = not type(linear).__name__.endswith(("Router", "GroupedLinear"))
    return plain and not (anatomy.family in _FUSED_OUTPUT and name.endswith(".out_proj"))


def _context_length(config: PretrainedConfig) -> int | None:
    length = getattr(config, "max_position_embeddings", None)
    return length - config.pad_token_id - 1 if config.model_type in _POSITIONS_AFTER_PADDING else length


def _key_width(config: PretrainedConfig) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return (getattr(config, "num_key_value_heads", None) or heads) * width


def _halves_states(config: PretrainedConfig) -> bool:
    return config.model_type == "rwkv" and config.rescale_every > 0


def _find_final_norm(network: PreTrainedModel, blocks: str) -> str | None:
    stack = blocks.rpartition(".")[0]
    if own := _OWN_FINAL_NORMS.get(network.config.model_type):
        return own.format(stack=stack, base=network.base_model_prefix)
    siblings = dict(network.get_submodule(stack).named_children())
    return next((f"{stack}.{name}" for name in _FINAL_NORMS if name in siblings), None)


def _find_blocks(network: PreTrainedModel, depth: int) -> str:
    sizes = {
        name: sum(weight.numel() for weight in module.parameters())
        for name, module in network.named_modules()
        if isinstance(module, torch.nn.ModuleList)
        and len(module) == depth
        and not any(tower in name for tower in ("vision", "visual", "audio"))
        and (not network.config.is_encoder_decoder or "encoder" in name.split("."))
    }
    if not sizes:
        raise PragmaprobeError(f"Cannot find the {depth} blocks of {type(network).__name__}; use another architecture.")
    return max(sizes, key=sizes.__getitem__)


def _tree_obstacle(network: PreTrainedModel, config: PretrainedConfig, kinds: set[str]) -> str | None:
    if network.config.is_encoder_decoder:
        return "it is an encoder-decoder"
    if is_masked(network.config):
        return "it is a masked language model"
    if hasattr(network.config, "vision_config"):
        return "it is a vision model"
    if config.model_type in ("bloom", "mpt") or getattr(config, "alibi", False):
        return "it uses ALiBi"
    if getattr(network, "_is_stateful", False) or kinds - {"full_attention", "sliding_attention"}:
        return "it has layers other than full or sliding attention"
    if "local" in getattr(config, "attention_layers", ()):
        return "its local attention ignores position ids"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"{config._attn_implementation} takes no tree mask"
    return None
