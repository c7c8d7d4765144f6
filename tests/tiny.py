"""Tiny random models, and the plain forward pass that the engine is checked against."""

import copy
from functools import cache

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import pragmaprobe as pp

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EXACT = {"device": DEVICE, "dtype": "float32"}
WINDOW = 5
VOCABULARY = 400
CORPUS = [
    "It is cold in here. Could you shut the window? Yes. No. Could you pass the salt? Answer: yes hello",
    "She wants him to shut the window. He means that the soup is cold. What does the speaker mean? system user",
]
TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}<|start|>system\nBe brief.<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if think %}Think.\n{% endif %}{% endif %}"
)

_LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
_GROUPED = _LLAMA | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 256}
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_QWEN = _GROUPED | {"use_sliding_window": True, "sliding_window": WINDOW}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 1e4}

TREE_FAMILIES = {
    "llama": ("llama", _GROUPED | {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", _QWEN | _MIXED),
    "qwen2 without a window": ("qwen2", _GROUPED),
    "qwen3": ("qwen3", _QWEN | _MIXED),
    "qwen3 with every layer sliding": ("qwen3", _QWEN | {"max_window_layers": 0}),
    "mistral": ("mistral", _GROUPED | {"sliding_window": WINDOW}),
    "mixtral": ("mixtral", _GROUPED | {"sliding_window": WINDOW, "num_local_experts": 3}),
    "gemma2": ("gemma2", _GROUPED | _MIXED | {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 8}),
    "gemma3": ("gemma3_text", _GROUPED | _MIXED | {"query_pre_attn_scalar": 8}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 256}),
    "gpt_neox": ("gpt_neox", _LLAMA),
    "opt": ("opt", _LLAMA | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "phi3": ("phi3", _LLAMA | {"sliding_window": WINDOW}),
    "olmo2": ("olmo2", _LLAMA),
    "smollm3": ("smollm3", _GROUPED | {"no_rope_layer_interval": 2}),
    "granite, which the engine does not know": ("granite", _GROUPED | {"logits_scaling": 4.0}),
}
PADDED_FAMILIES = {
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 3, "n_head": 4}),
    "falcon with alibi": ("falcon", _LLAMA | {"alibi": True}),
    "gpt_neo": (
        "gpt_neo",
        {"hidden_size": 32, "num_layers": 3, "num_heads": 4, "window_size": WINDOW}
        | {"attention_types": [[["local", "global", "local"], 1]]},
    ),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4}),
}
OTHER_FAMILIES = {
    "phi3 with longrope": (
        "phi3",
        _LLAMA | {"max_position_embeddings": 128, "original_max_position_embeddings": 16, "rope_parameters": _LONGROPE},
    ),
    "starcoder2": ("starcoder2", _GROUPED | {"sliding_window": WINDOW}),
    "bert": ("bert", _LLAMA),
    "t5": ("t5", {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 3, "num_heads": 4, "decoder_start_token_id": 0}),
}
FAMILIES = TREE_FAMILIES | PADDED_FAMILIES


@cache
def _vocabulary():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", "<|start|>", "<|end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        CORPUS,
        trainers.BpeTrainer(
            vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        ),
    )
    return bpe


def tokenizer(*, template=TEMPLATE, wrap="$A"):
    """A byte-level tokenizer with no pad token. `wrap="<s> $A"` makes it add BOS."""
    bpe = copy.deepcopy(_vocabulary())
    bpe.post_processor = processors.TemplateProcessing(single=wrap, special_tokens=[("<s>", 0), ("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def network(family="llama", attention=None, **changes):
    kind, settings = (FAMILIES | OTHER_FAMILIES)[family]
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    # Weights this large make attention sharp, so that a wrong mask or position shows.
    config = transformers.AutoConfig.for_model(
        kind, **copy.deepcopy(settings | ids | {"initializer_range": 0.2} | changes)
    )
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    return auto.from_config(config, attn_implementation=attention).eval().to(DEVICE)


def model(family="llama", attention=None, **changes):
    return pp.load_model(network(family, attention, **changes), tokenizer=tokenizer())


def save(folder, family="llama", **changes):
    network(family, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def plain_states(net, ids):
    """[token, layer, width] as transformers reports them: the last layer is after the final norm."""
    hidden = net(torch.tensor([ids], device=net.device), output_hidden_states=True, use_cache=False).hidden_states
    return torch.stack(hidden, 2)[0].float().cpu().numpy()


@torch.no_grad()
def plain_logprob(net, prompt, answer):
    logits = net(torch.tensor([[*prompt, *answer]], device=net.device), use_cache=False).logits[0]
    logprobs = logits.float().log_softmax(-1)
    return sum(logprobs[len(prompt) - 1 + place, token].item() for place, token in enumerate(answer))


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def save_entailer(folder):
    labels = dict(enumerate(["contradiction", "ENTAILMENT", "neutral"]))
    sizes = {"vocab_size": VOCABULARY, "pad_token_id": 3, "initializer_range": 0.2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("bert", **_LLAMA, **sizes, id2label=labels)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    words = tokenizer(wrap="<s> $A </s>")
    words.pad_token = "<|end|>"
    words.save_pretrained(folder)
    return str(folder)


def masked(family="bert"):
    config = transformers.AutoConfig.for_model(
        family, **_LLAMA, vocab_size=VOCABULARY, pad_token_id=3, initializer_range=0.2, max_position_embeddings=260
    )
    torch.manual_seed(0)
    words = tokenizer(template=None, wrap="<s> $A </s>")
    words.mask_token = "<|start|>"
    return pp.load_model(transformers.AutoModelForMaskedLM.from_config(config).eval().to(DEVICE), tokenizer=words)
