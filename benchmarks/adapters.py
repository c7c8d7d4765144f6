"""Compare pragmaprobe with peft on every peft method and every field of LoraConfig.

    python benchmarks/adapters.py [--only TEXT...] [--verbose]

Each adapter gets random weights on a tiny Llama, with a tied and an untied head. In float32 and bfloat16, loaded and
from its folder, it must give the scores, states and greedy replies of plain passes through peft's own model. It may be
refused only where peft fails too, or where its method is one that pragmaprobe says it does not support.
"""

import argparse
import contextlib
import dataclasses
import functools
import io
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from peft.tuners.lora import config as lora
from peft.tuners.lora.astra import preprocess_astra
from peft.tuners.lora.corda import preprocess_corda

import pragmaprobe as pp

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import tiny

WORDS = tiny.tokenizer()
PROMPTS = ["It is cold in here.", "It is cold in here. Could you shut the window?", "Could you pass the salt?"]
OPTIONS = [" Yes.", " No. She wants him to shut the window."]
TOLERANCE = {torch.float32: 2e-4, torch.bfloat16: 0.04}
"""As a share of the length of all scores, and of each prompt's last state."""
NEW_TOKENS = 3
LEAST_EFFECT = 0.08
"""An adapter must move the scores or the states by this share, or ignoring it could pass for rounding."""

LINEAR = {"target_modules": ["q_proj", "v_proj", "down_proj"]}
SMALL = LINEAR | {"r": 4}
VIRTUAL = {"num_virtual_tokens": 3}
SPOKEN = sorted({token for text in PROMPTS for token in WORDS(text).input_ids})

METHODS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("LORA", "DEFT", "DELORA", "GLORA", "GRALORA", "HIRA", "HRA", "LILY", "LOHA", "LOKR"), SMALL),
    **dict.fromkeys(("MISS", "PACA", "PEANUT", "POLY", "PSOFT", "PVERA", "RANDLORA", "SHIRA", "VERA"), SMALL),
    **dict.fromkeys(("BEFT", "BOFT", "OSF", "TINYLORA", "UNILORA"), LINEAR),
    **dict.fromkeys(("CARTRIDGE", "MULTITASK_PROMPT_TUNING", "PREFIX_TUNING", "PROMPT_TUNING"), VIRTUAL),
    "ADALORA": LINEAR | {"total_step": 10},
    "ADAMSS": LINEAR | {"r": 8, "num_subspaces": 2},
    "ADAPTION_PROMPT": {"adapter_len": 3, "adapter_layers": 2},
    "C3A": LINEAR | {"block_size": 8},
    "CPT": {"cpt_token_ids": [5, 6, 7]},
    "FOURIERFT": LINEAR | {"n_frequency": 50},
    "FROD": LINEAR | {"progressbar": False},
    "IA3": LINEAR | {"feedforward_modules": ["down_proj"]},
    "LN_TUNING": {"target_modules": ["input_layernorm", "norm"]},
    "OFT": LINEAR | {"oft_block_size": 8},
    "P_TUNING": VIRTUAL | {"encoder_hidden_size": 8},
    "ROAD": LINEAR | {"group_size": 8},
    "SHADOW": {},
    "SUPERTUNING": LINEAR | {"sparsity": 0.8},
    "TRAINABLE_TOKENS": {"token_indices": SPOKEN},
    "VBLORA": LINEAR | {"vector_length": 8, "num_vectors": 6},
    "WAVEFT": LINEAR | {"n_frequency": 50},
    "XLORA": {"hidden_size": 32, "xlora_size": 8},
}
METHOD_VARIANTS = [
    ("PVERA", {"sample_at_inference": True}),
    ("VERA", {"save_projection": False}),
    ("VBLORA", {"save_only_topk_weights": True}),
    ("IA3", {"target_modules": ["lm_head"], "feedforward_modules": []}),
    ("LOHA", {"target_modules": ["lm_head", "v_proj"]}),
    ("MISS", {"init_weights": "bat"}),
]
ENDS = ["embed_tokens", "lm_head"]
LORA_FIELDS: list[dict[str, Any]] = [
    {"task_type": None},
    {"task_type": None, "auto_mapping": {"base_model_class": "LlamaForCausalLM", "parent_library": "transformers"}},
    {"revision": "main", "inference_mode": False, "peft_version": "0.18.0"},
    {"r": 1, "lora_alpha": 3, "lora_dropout": 0.5},
    {"target_modules": "all-linear", "exclude_modules": ["o_proj"]},
    {"target_modules": ["embed_tokens"]},
    {"target_modules": ["lm_head", "v_proj"]},
    {"target_modules": ENDS},
    {"target_modules": ENDS, "ensure_weight_tying": True},
    {"target_modules": ENDS, "use_dora": True},
    {"fan_in_fan_out": True},
    {"bias": "all"},
    {"bias": "lora_only"},
    {"lora_bias": True},
    {"lora_bias": True, "target_modules": ["q_proj", "v_proj"]},
    {"use_rslora": True},
    {"use_dora": True},
    {"modules_to_save": ["lm_head"]},
    {"modules_to_save": ["embed_tokens"]},
    {"modules_to_save": ENDS, "ensure_weight_tying": True},
    {"modules_to_save": ["norm", "up_proj"]},
    {"layers_to_transform": [0, 2], "layers_pattern": "layers"},
    {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"down_proj": 20}},
    {"trainable_token_indices": SPOKEN},
    {"trainable_token_indices": {"lm_head": SPOKEN}},
    {"layer_replication": [(0, 2), (1, 3)]},
    {"target_modules": [], "target_parameters": ["down_proj.weight"]},
    {"alora_invocation_tokens": WORDS(" here.").input_ids},
    {"use_qalora": True, "qalora_group_size": 8},
    {"runtime_config": lora.LoraRuntimeConfig(ephemeral_gpu_offload=False)},
    {"megatron_config": {}, "megatron_core": "megatron.core"},
    {"velora_config": lora.VeloraConfig(num_groups=4)},
    {"monteclora_config": lora.MontecloraConfig()},
    {"use_bdlora": lora.BdLoraConfig(["down_proj"], ["q_proj", "v_proj"], nblocks=2)},
    {"kasa_config": lora.KasaConfig()},
    {"arrow_config": lora.ArrowConfig(top_k=2)},
    *({"init_lora_weights": each} for each in (False, "gaussian", "olora", "pissa", "pissa_niter_4", "orthogonal")),
    *({"init_lora_weights": each} for each in ("mica", "nora")),
    {"init_lora_weights": "eva", "eva_config": lora.EvaConfig()},
    {"init_lora_weights": "loftq", "loftq_config": lora.LoftQConfig()},
    {"init_lora_weights": "corda", "corda_config": lora.CordaConfig()},
    {"init_lora_weights": "astra", "astra_config": lora.AstraConfig()},
    {"init_lora_weights": "lora_ga", "lora_ga_config": lora.LoraGAConfig()},
]
SET_BY_PEFT = {"peft_type", "base_model_name_or_path"}


@dataclasses.dataclass(frozen=True)
class Case:
    method: str
    options: dict[str, Any]
    tied: bool

    def __str__(self) -> str:
        shown = [
            f"{name}={value}" if len(str(value)) < 30 else name
            for name, value in self.options.items()
            if METHODS[self.method].get(name) != value
        ]
        return " ".join([self.method, *shown, "tied" if self.tied else "untied"])


@dataclasses.dataclass(frozen=True)
class Outcome:
    case: Case
    route: str
    verdict: str
    """equal, refused or wrong."""
    detail: str = ""


def cases() -> list[Case]:
    changes = [*((method, {}) for method in METHODS), *METHOD_VARIANTS, *(("LORA", each) for each in LORA_FIELDS)]
    return [Case(method, METHODS[method] | change, tied) for method, change in changes for tied in (True, False)]


def uncovered() -> set[str]:
    methods = {method.value for method in peft.PEFT_TYPE_TO_CONFIG_MAPPING} - set(METHODS)
    fields = {field.name for field in dataclasses.fields(peft.LoraConfig)} - SET_BY_PEFT
    return methods | fields - {name for each in LORA_FIELDS for name in each}


def save_base(folder: Path, tied: bool) -> str:
    """The attention's maps have biases, for the options that tune them, and the MLP's have none."""
    return tiny.save(folder, tie_word_embeddings=tied, attention_bias=True, use_cache=False)


def build(case: Case, base: str, folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """peft's model, with weights as if it had been trained."""
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    options = {"task_type": "CAUSAL_LM"} | case.options
    if case.method == "XLORA" or "arrow_config" in options:
        experts = [str(folder / f"expert{number}") for number in range(2)]
        for number, expert in enumerate(experts):
            build(Case("LORA", SMALL | {"lora_alpha": 8 + number}, case.tied), base, folder).save_pretrained(expert)
        if "arrow_config" in options:
            return peft.create_arrow_model(network, experts, options["arrow_config"]).eval()
        options["adapters"] = {str(number): expert for number, expert in enumerate(experts)}
    config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[peft.PeftType(case.method)](**options)
    _prepare(network, config)
    adapted = peft.get_peft_model(network, config).eval()
    for spread in (0.1, 0.2, 0.4, 0.8, 1.6, 3.2):
        with torch.no_grad():
            for weight in adapted.parameters():
                if weight.requires_grad:
                    weight += spread * torch.randn(weight.shape)
        if config.is_prompt_learning or case.method == "POLY" or _effect(adapted, base) > 3 * LEAST_EFFECT:
            break
    return adapted


def _prepare(network: Any, config: Any) -> None:
    """Some ways to start a LoRA first look at data."""
    ids = torch.randint(4, tiny.VOCABULARY, (8, 40))
    start = getattr(config, "init_lora_weights", None)

    def read() -> None:
        for row in ids:
            network(row[None])

    if start == "corda":
        preprocess_corda(network, config, run_model=read)
    elif start == "astra":
        preprocess_astra(network, config, run_model=read)
    elif start == "lora_ga":
        peft.preprocess_loraga(network, config, lambda: network(ids, labels=ids).loss.backward())


def _effect(adapted: Any, base: str) -> float:
    return max(map(_gap, by_peft(adapted), _without_adapter(base)))


@functools.cache
def _without_adapter(base: str) -> tuple[np.ndarray, np.ndarray]:
    return by_peft(transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32))


def by_peft(network: Any) -> tuple[np.ndarray, np.ndarray]:
    """One plain pass for each text."""
    prompts, options = WORDS(PROMPTS).input_ids, WORDS(OPTIONS).input_ids
    scores = [[tiny.plain_logprob(network, prompt, option) for option in options] for prompt in prompts]
    return np.array(scores).reshape(1, -1), np.array([tiny.plain_states(network, ids)[-1, -1] for ids in prompts])


@torch.no_grad()
def is_greedy(network: Any, prompt: list[int], reply: str, within: float) -> bool:
    """Whether plain passes can write this reply, if tokens within rounding of the likeliest count as tied with it."""

    def ends_as_reply(written: list[int]) -> bool:
        if len(written) == NEW_TOKENS or written[-1:] == [WORDS.eos_token_id]:
            return WORDS.decode(written, skip_special_tokens=True) == reply
        logits = network(torch.tensor([prompt + written]), use_cache=False).logits[0, -1].float()
        best = logits.topk(4)
        tied = best.indices[best.values >= best.values[0] - within * (logits.max() - logits.min())]
        return any(ends_as_reply([*written, token]) for token in tied.tolist())

    return ends_as_reply([])


def by_pragmaprobe(model: pp.Model) -> tuple[np.ndarray, np.ndarray]:
    scores = pp.score(model, PROMPTS, [OPTIONS] * len(PROMPTS), prompt_format="raw", cache=False)
    states = pp.capture(model, PROMPTS, prompt_format="raw", final_norm=True, cache=False).values[:, -1]
    return np.array(scores).reshape(1, -1), states


def _gap(found: np.ndarray, expected: np.ndarray) -> float:
    return float((np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def judge(source: Any, reference: Any, base: str, dtype: torch.dtype) -> tuple[str, str]:
    """`reference` gives peft's model. Where peft itself fails, only a refusal is right."""
    try:
        model = pp.load_model(source, device="cpu", dtype=dtype, tokenizer=WORDS)
        found = by_pragmaprobe(model)
        replies = pp.generate(model, PROMPTS[:2], max_new_tokens=NEW_TOKENS, prompt_format="raw")
    except pp.PragmaprobeError as refusal:
        named = not isinstance(source, Path) or str(source) in str(refusal)
        due = "which is not supported" in str(refusal) or _fails(reference)
        return "refused" if named and due else "wrong", str(refusal)
    except Exception as error:
        return "wrong", f"a traceback: {error!r}"
    try:
        network = reference()
        expected = by_peft(network)
    except Exception as error:
        return "wrong", f"numbers where peft gives none: {error!r}"
    if not (gap := np.max([*map(_gap, found, expected)])) <= TOLERANCE[dtype]:
        return "wrong", f"off by {gap:.2g}"
    for prompt, reply in zip(WORDS(PROMPTS[:2]).input_ids, replies, strict=True):
        if not is_greedy(network, prompt, reply.text, TOLERANCE[dtype]):
            return "wrong", f"another reply: {reply.text!r}"
    effect = max(map(_gap, expected, _without_adapter(base)))
    return ("equal", "") if effect > LEAST_EFFECT else ("wrong", f"too weak an adapter to tell: {effect:.2g}")


def _fails(reference: Any) -> bool:
    try:
        by_peft(reference())
    except Exception:
        return True
    return False


def outcomes(case: Case, base: str, folder: Path) -> Iterator[Outcome]:
    saved = folder / "adapter"
    build(case, base, folder).save_pretrained(saved)
    if "arrow_config" in case.options:
        saved /= "arrow_router"
    for dtype in TOLERANCE:
        name = str(dtype).removeprefix("torch.")

        def from_folder(dtype: torch.dtype = dtype) -> Any:
            torch.manual_seed(0)
            return peft.AutoPeftModelForCausalLM.from_pretrained(str(saved), dtype=dtype).eval()

        yield Outcome(case, f"folder, {name}", *judge(saved, from_folder, base, dtype))
        try:
            loaded = build(case, base, folder, dtype)
        except (RuntimeError, TypeError, NotImplementedError):
            # peft starts some methods in float32 only.
            loaded = build(case, base, folder).to(dtype)
        yield Outcome(case, f"loaded, {name}", *judge(loaded, lambda loaded=loaded: loaded, base, dtype))


def sweep(chosen: list[Case], folder: Path) -> Iterator[Outcome]:
    bases = {tied: save_base(folder / f"base-{tied}", tied) for tied in (True, False)}
    for number, case in enumerate(chosen):
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            found = list(outcomes(case, bases[case.tied], folder / str(number)))
        yield from found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="run the cases whose name holds one of these texts")
    parser.add_argument("--verbose", action="store_true", help="print each refusal too")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    chosen = [case for case in cases() if any(text in str(case) for text in arguments.only)]
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for outcome in sweep(chosen, Path(folder)):
            counts[outcome.verdict] += 1
            if outcome.verdict == "wrong" or (arguments.verbose and outcome.verdict == "refused"):
                print(f"{outcome.verdict}: {outcome.case} ({outcome.route}): {outcome.detail}", flush=True)
    print(f"peft {peft.__version__}: {len(METHODS)} methods, {len(dataclasses.fields(peft.LoraConfig))} LoRA fields")
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("equal", "refused", "wrong")))
    if missing := uncovered():
        print("not covered:", ", ".join(sorted(missing)))
    return int(bool(counts["wrong"] or missing))


if __name__ == "__main__":
    sys.exit(main())
