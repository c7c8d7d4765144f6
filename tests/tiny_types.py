"""A tiny random network of any causal model type in the installed transformers."""

import inspect

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests import tiny

TYPES = tuple(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
DEPTH = 4
MOST_WEIGHTS = 30_000_000

_DEPTHS = "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks depth"
_NAMES_BY_SIZE = {
    tiny.VOCABULARY: """vocab_size vocab_size_per_layer_input unpadded_vocab_size encoder_hash_byte_group_vocab
        ngram_vocab_size_base pronunciation_vocab_size shape_vocab_size""",
    256: """max_position_embeddings n_positions n_ctx max_seq_len context_length max_target_positions
        model_max_length""",
    64: "mamba_d_ssm attention_hidden_size",
    48: """intermediate_size ffn_dim encoder_ffn_dim decoder_ffn_dim ffn_hidden_size intermediate_size_mlp dim_ff dff
        d_inner feed_forward_size dense_intermediate_size shared_intermediate_size""",
    32: """hidden_size d_model n_embd emb_dim embedding_dim embedding_size word_embed_proj_dim lru_width embed_dim
        adapter_in_dim adapter_out_dim adapter_input_size downsample_hidden_size
        input_embedding_size output_embedding_size out_hidden_size pronunciation_embed_dim shape_embed_dim""",
    16: """moe_intermediate_size shared_expert_intermediate_size shared_experts_intermediate_size kv_lora_rank
        moe_shared_expert_intermediate_size expert_ffn_hidden_size q_lora_rank o_lora_rank index_head_dim
        mamba_d_head mamba_head_dim mamba_headdim global_head_dim router_hidden_size ple_embed_dim""",
    8: """head_dim v_head_dim qk_rope_head_dim qk_nope_head_dim linear_key_head_dim linear_value_head_dim d_head
        linear_head_dim swa_head_dim dim_head attention_head_size kv_channels query_pre_attn_scalar hc_lowrank
        hidden_size_per_layer_input mamba_d_state state_size ssm_state_size chunk_size mamba_chunk_size laurel_rank
        adapter_rank gated_norm_rank""",
    tiny.WINDOW: """sliding_window sliding_window_size window_size attention_window_size attention_chunk_size
        local_attention_window_len""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads decoder_attention_heads
        num_encoder_attention_heads num_decoder_attention_heads swa_num_attention_heads linear_num_value_heads
        linear_num_key_heads linear_num_heads index_n_heads mamba_n_heads mamba_num_heads rotary_dim time_step_rank
        num_experts n_routed_experts num_local_experts moe_num_experts zero_expert_num mamba_dt_rank""",
    2: """num_key_value_heads swa_num_key_value_heads num_kv_heads kv_n_heads num_experts_per_tok moe_topk moe_k
        num_kv_shared_layers max_window_layers num_experts_per_token""",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers num_expert_group",
}
_SIZES = {name: size for size, names in _NAMES_BY_SIZE.items() for name in names.split()}
_SIZES |= dict.fromkeys([*_DEPTHS.split(), "num_encoder_layers", "num_decoder_layers"], DEPTH)
_DERIVED = ("qk_head_dim", "per_layer_config", "attention_head_dim")
_KINDS = {"is_decoder": True, "causal": True, "initializer_range": 0.1, "bos_token_id": 0, "eos_token_id": 1}

_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_GEMMA4 = {"global_head_dim": 16}
_DOTS3 = {"head_dim": 16, "swa_head_dim": 16, "swa_num_attention_heads": 4, "swa_num_key_value_heads": 4}
_DOTS3 |= {"swa_q_lora_rank": 16, "swa_kv_lora_rank": 16, "swa_qk_nope_head_dim": 8, "swa_v_head_dim": 8}
_QWEN4 = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 8}
_QWEN4 |= {"indexer_budget": 64, "indexer_compress_ratio": 2}
_OWN = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "blt": {"encoder_config": {"hidden_size_global": 32}, "decoder_config": {"hidden_size_global": 32}},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "dots3_note": {"text_config": _DOTS3},
    "dots3_note_text": _DOTS3,
    "gemma4": {"text_config": _GEMMA4},
    "gemma4_text": _GEMMA4,
    "gemma4_unified": {"text_config": _GEMMA4},
    "gemma4_unified_text": _GEMMA4,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "mllama": {"text_config": {"cross_attention_layers": [1, 3]}},
    "qwen4_exp": {"text_config": _QWEN4},
    "qwen4_exp_text": _QWEN4,
    "reformer": {"axial_pos_embds": False},
    "rwkv": {"rescale_every": 2, "attention_hidden_size": 32},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
}
"""What a type needs beyond the common sizes."""


def network(model_type):
    stock = transformers.CONFIG_MAPPING[model_type]
    config = stock(**_merged(_shrunk(stock()), _OWN.get(model_type, {})))
    auto = auto_class(config)
    with torch.device("meta"):
        size = auto.from_config(config).num_parameters()
    if size > MOST_WEIGHTS:
        raise MemoryError(f"{size:,} weights are left")
    torch.manual_seed(0)
    built = auto.from_config(config, dtype=torch.float32).eval()
    # Some weights start at 0 or 1, and would hide a fault in the part that they scale.
    with torch.no_grad():
        for weight in built.parameters():
            weight += 0.03 * torch.randn_like(weight)
    return built


def auto_class(config):
    """A checkpoint that has an image encoder is loaded with it."""
    sees = hasattr(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def _shrunk(config):
    """The settings that make this configuration tiny, with every kind of layer that it has."""
    values, takes = config.to_dict(), inspect.signature(type(config).__init__).parameters
    depth = next((values[name] for name in _DEPTHS.split() if values.get(name)), None)
    # A setting can be stored under another name than the one that it is given by.
    values |= {alias: values[name] for alias, name in config.attribute_map.items() if name in values}
    settings = {}
    for name, value in values.items():
        if name not in takes or name in _DERIVED:
            continue
        if name in config.sub_configs and value:
            inner = getattr(config, name)
            settings[name] = _shrunk(inner) | ({"model_type": inner.model_type} if inner.model_type else {})
        elif isinstance(value, list | tuple) and len(value) == depth:
            kinds = [each for place, each in enumerate(value) if each not in value[:place]]
            settings[name] = [_SIZES.get(name, kinds[place % len(kinds)]) for place in range(DEPTH)]
        elif name in _SIZES and (type(value) is int or (value is None and name.endswith(("heads", "head_dim")))):
            settings[name] = min(_SIZES[name], value) if value in (0, 1) else _SIZES[name]
        elif name in _KINDS:
            settings[name] = _KINDS[name]
        elif name.endswith(("token_id", "token_index")) and type(value) is int and value >= tiny.VOCABULARY:
            settings[name] = 1 if name == "pad_token_id" else tiny.VOCABULARY - 1
    if "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        settings["num_key_value_heads"] = settings["num_attention_heads"]
    return settings


def _merged(settings, changes):
    nested = {name: _merged(settings.get(name, {}), own) for name, own in changes.items() if isinstance(own, dict)}
    return settings | changes | nested
