"""Read a whole checkpoint: its network and its tokenizer."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.anatomy import examine, is_masked
from pragmaprobe.models.compact import building_in, can_be_compact, make_compact
from pragmaprobe.models.damage import explained, require_intact
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.published import Published
from pragmaprobe.models.sources import ADAPTER_CONFIG, split_revision

WRAPPERS = r"^(?:module\.|_orig_mod\.)+|_orig_mod\."
"""What DataParallel and torch.compile add to the names of weights."""
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "*.tiktoken", "tekken.json")
_READ_LENIENTLY = ("generation_config.json", "chat_template.jinja")
"""transformers goes on with a default, or with the damaged text, where one of these is damaged."""


def load_network(name: str, placement: Placement, trust: bool, overlaid: Collection[str] = ()) -> PreTrainedModel:
    """`overlaid` names weights that will be laid over the network, and so which of its classes is meant."""
    source, revision = split_revision(name)
    _require_checkpoint(Path(source))
    with explained(name):
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=trust)
        kind = _auto_class(config, overlaid)
        is_meta = placement.device.type == "meta"

        def build() -> PreTrainedModel:
            if not is_meta:
                return read_weights(kind, name, trust, **placement.options())
            with placement.device:
                return kind.from_config(config, dtype=placement.dtype, trust_remote_code=trust)

        compact = placement.compact and placement.dtype == torch.float32 and can_be_compact(config)
        published = Published.read(name, config, fetch=not is_meta) if compact else None
        network = _compact(build, published) if published else None
        network = build() if network is None else network
        if not is_meta:
            placement.settle(network, name)
    return network.eval()


def _compact(build: Callable[[], PreTrainedModel], published: Published) -> PreTrainedModel | None:
    with building_in(published.dtype):
        network = build()
    make_compact(network)
    return network if published.restore_others(network) else None


def read_weights(kind: Any, name: str, trust: bool, **options: Any) -> PreTrainedModel:
    """Refuse a checkpoint that would leave some weights random, or whose blocks hold weights that would go unused."""
    source, revision = split_revision(name)
    options |= {"revision": revision, "trust_remote_code": trust, "output_loading_info": True}
    with _without_load_report():
        network, report = kind.from_pretrained(source, ignore_mismatched_sizes=True, **options)
        if any(re.search(WRAPPERS, key) for key in report["unexpected_keys"]):
            del network
            renaming = dict.fromkeys((r"^(?:module\.|_orig_mod\.)+", r"_orig_mod\."), "")
            network, report = kind.from_pretrained(
                source, ignore_mismatched_sizes=True, key_mapping=renaming, **options
            )
            # Saving would put the prefixes back.
            network._weight_conversions = [each for each in network._weight_conversions if each.target_patterns != [""]]
    if report["mismatched_keys"]:
        key, stored, expected = min(report["mismatched_keys"])
        raise PragmaprobeError(
            f"{name} holds {key} in the shape {list(stored)}, and its config.json asks for {list(expected)}. "
            "Put the config.json that belongs to these weights there."
        )
    if report["missing_keys"] and any(".base_layer." in key for key in report["unexpected_keys"]):
        raise PragmaprobeError(
            f"{name} was saved with an adapter's layers inside it, and without that adapter's settings. Save peft's "
            "own model with save_pretrained, or call merge_and_unload first."
        )
    if report["missing_keys"]:
        raise PragmaprobeError(
            f"{name} lacks weights that the model needs, such as {min(report['missing_keys'])}, "
            "which would be random. Use a complete checkpoint."
        )
    if unused := _in_blocks(network, report["unexpected_keys"]):
        raise PragmaprobeError(
            f"{name} holds {min(unused)}, for which its config.json has no place, so it would go unused. "
            "Put the config.json that belongs to these weights there."
        )
    return network


def load_tokenizer(name: str, trust: bool) -> PreTrainedTokenizerBase:
    source, revision = split_revision(name)
    absent = PragmaprobeError(f"{name} has no tokenizer; save one there with tokenizer.save_pretrained.")
    if Path(source).is_dir() and not any(any(Path(source).glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise absent
    with explained(name, "tokenizer of"):
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=trust)
    # Given no vocabulary, transformers builds a tokenizer of special tokens and at most a space, instead of raising.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens) - set(tokenizer.get_added_vocab())) < 2:
        raise absent
    return tokenizer


def _require_checkpoint(folder: Path) -> None:
    if folder.is_absolute() and not folder.exists():
        raise PragmaprobeError(f"There is no folder {folder}. If a settings.toml names it, mend its [sources].")
    if folder.is_file():
        raise PragmaprobeError(f"{folder} is a file; name the folder that holds it and its config.json.")
    if folder.is_dir() and not (folder / "config.json").exists():
        # peft saves each adapter that has a name in a folder of that name, and a Trainer each checkpoint.
        settings = [*folder.glob("*/config.json"), *folder.glob(f"*/{ADAPTER_CONFIG}")]
        if inner := sorted(path.parent for path in settings):
            raise PragmaprobeError(
                f"{folder} holds no model or adapter of its own; name one of the folders in it, such as {inner[0]}."
            )
        raise PragmaprobeError(f"{folder} has no config.json; name a folder that save_pretrained wrote.")
    for path in filter(Path.is_file, (folder / filename for filename in _READ_LENIENTLY)):
        if path.suffix == ".json" or path.stat().st_size:
            require_intact(path)


def _auto_class(config: PretrainedConfig, overlaid: Collection[str]) -> Any:
    if is_masked(config):
        return transformers.AutoModelForMaskedLM
    if not hasattr(config, "vision_config"):
        return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    # Some image-text checkpoints also load as their language model alone, whose weights have other names.
    if overlaid and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        with torch.device("meta"):
            meta_model = transformers.AutoModelForCausalLM.from_config(config)
        blocks = examine(meta_model).blocks
        text_only = not hasattr(meta_model.config, "vision_config")
        if text_only and any(key.removeprefix("base_model.model.").startswith(blocks) for key in overlaid):
            return transformers.AutoModelForCausalLM
    return transformers.AutoModelForImageTextToText


def _in_blocks(network: PreTrainedModel, keys: Collection[str]) -> list[str]:
    """Further heads, the blocks of multi-token prediction and the masks that old releases saved change no output."""
    if getattr(network.config.get_text_config(), "num_nextn_predict_layers", 0):
        return []
    stacks = tuple(f"{name}." for name, each in network.named_modules() if isinstance(each, torch.nn.ModuleList))
    return [key for key in keys if key.startswith(stacks) and re.search(r"\.weight$|(proj|dense)\.bias$", key)]


@contextmanager
def _without_load_report() -> Iterator[None]:
    """What matters in it becomes one sentence."""

    def keep(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
