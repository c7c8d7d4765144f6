"""Load a model from the hub, a checkpoint folder or an adapter folder, or wrap one that is already loaded."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models import trained_on, tuned_layers
from pragmaprobe.models.adapters import Adapter, merge, require_served
from pragmaprobe.models.anatomy import examine
from pragmaprobe.models.checkpoint import load_network, load_tokenizer
from pragmaprobe.models.compact import is_compact, widen
from pragmaprobe.models.damage import explained
from pragmaprobe.models.devices import pick_device, pick_dtype
from pragmaprobe.models.model import Model, Tracer
from pragmaprobe.models.placement import DeviceMap, Placement, Quantization
from pragmaprobe.models.recorded_base import read_base
from pragmaprobe.models.sources import (
    ADAPTER_CONFIG,
    commit_of,
    file_of,
    is_adapter,
    is_folder,
    split_base,
    split_revision,
)
from pragmaprobe.progress import say

ModelSource = Model | torch.nn.Module | str | Path


def load_model(
    model: ModelSource,
    *,
    device: str = "auto",
    dtype: str | torch.dtype = "auto",
    tokenizer: PreTrainedTokenizerBase | None = None,
    chat_template: str | None = None,
    quantize: Quantization | None = None,
    device_map: DeviceMap | None = None,
    compact: bool | None = None,
    offload: bool = False,
    trust_remote_code: bool = False,
    remote: bool | str = False,
) -> Model:
    """Load a hub name (or `name@revision`), or a folder with a checkpoint, an adapter or a sweep's tuned layers.

    An adapter may be on the hub too, and `BASE+ADAPTER` says where its base is.

    A network that is already loaded keeps its device, dtype and settings. `chat_template` names another model whose
    template to borrow. `device="meta"` reads the configuration and the tokenizer, but no weights.

    `compact` keeps a float32 model's matrices in the dtype that they were published in, for the same numbers in half
    the memory. By default it does so where float32 takes the place of bfloat16. `offload` leaves the blocks' matrices
    in the host's memory, and fetches each one for its product.

    An nnsight or a TransformerLens model is taken too. `remote` is passed to the trace of the former.
    """
    if _comes_from(model, "nnsight"):
        loaded = _wrap_traced(model, tokenizer, trust_remote_code, remote)
    elif remote:
        raise PragmaprobeError("remote= needs an nnsight model; pass nnsight.TransformersModel(name).")
    elif isinstance(model, Model):
        loaded = model
    elif _comes_from(model, "transformer_lens"):
        loaded = _wrap_bridge(model, tokenizer, trust_remote_code)
    elif isinstance(model, torch.nn.Module):
        loaded = _wrap(model, tokenizer, trust_remote_code)
    else:
        place = pick_device(device)
        chosen = dtype_for(str(model), dtype, place)
        if chosen != torch.float32 and _was_tuned_here(str(model)):
            say(f"{model} was tuned in float32 weights, and this dtype can round its update away.")
        compact = chosen != pick_dtype(dtype, place) if compact is None else compact
        placement = Placement(place, chosen, quantize, device_map, compact=compact, offload=offload)
        loaded = _load(str(model), placement, tokenizer, trust_remote_code)
    if chat_template is None:
        return loaded
    template = _template(load_tokenizer(chat_template, trust_remote_code))
    if template is None:
        raise PragmaprobeError(f"{chat_template} has no chat template to borrow; name an instruction-tuned model.")
    return with_template(loaded, template)


def with_template(model: Model, template: str) -> Model:
    """Give a model another's chat template, which brings the BOS of its own model, if any: this model may need one."""
    bos = model.tokenizer.bos_token
    needs_bos = bos and model.tokenizer("a").input_ids[0] == model.tokenizer.bos_token_id
    if needs_bos and "bos_token" not in template and bos not in template:
        template = "{{ bos_token }}" + template
    return replace(model, chat_template=template)


def dtype_for(name: str, asked: str | torch.dtype, device: torch.device) -> torch.dtype:
    dtype = pick_dtype(asked, device)
    return torch.float32 if asked == "auto" and dtype != torch.float32 and _was_tuned_here(name) else dtype


def _was_tuned_here(name: str) -> bool:
    return file_of(split_base(name)[1], tuned_layers.EXACT) is not None


def _load(
    name: str,
    placement: Placement,
    tokenizer: PreTrainedTokenizerBase | None,
    trust: bool,
    overlaid: Collection[str] = (),
) -> Model:
    base, own = split_base(name)
    if config := file_of(own, ADAPTER_CONFIG):
        adapter = Adapter.read(own, config.parent)
        loaded = _load_adapter(adapter, base, placement, tokenizer, trust)
        trained_on.mark_trained_on(loaded.network, trained_on.in_adapter(adapter.config))
    elif is_folder(own) and (facts := file_of(own, tuned_layers.FACTS)):
        loaded = _load_tuned_layers(own, facts.parent, base, placement, tokenizer, trust)
    elif base:
        raise PragmaprobeError(
            f"There is no folder {name!r}, and as BASE+ADAPTER it names no adapter: {own} has no {ADAPTER_CONFIG}."
        )
    else:
        network = load_network(name, placement, trust, overlaid)
        tokenizer = load_tokenizer(name, trust) if tokenizer is None else tokenizer
        return Model(name, network, tokenizer, examine(network), _template(tokenizer), commit_of(*split_revision(name)))
    if questions := file_of(own, trained_on.FILE):
        trained_on.mark_trained_on(loaded.network, trained_on.read_trained_on(questions.parent))
    return replace(loaded, name=name, anatomy=examine(loaded.network.eval()), composed=True)


def _load_adapter(
    adapter: Adapter,
    given_base: str | None,
    placement: Placement,
    tokenizer: PreTrainedTokenizerBase | None,
    trust: bool,
) -> Model:
    name, recorded = adapter.name, read_base(adapter.name)
    own_tokenizer = load_tokenizer(name, trust) if file_of(name, "tokenizer_config.json") else None
    tokens = 0 if own_tokenizer is None else len(own_tokenizer)
    base_name = _find_base(given_base or adapter.base, name)
    if recorded.quantize:
        if placement.quantize not in (None, recorded.quantize):
            raise PragmaprobeError(f"{name} was tuned on a base in {recorded.quantize}; drop --quantize.")
        placement = replace(placement, quantize=recorded.quantize, quantizer=recorded.quantizer)
    if not adapter.is_plain_lora:
        # Other methods read or rewrite the base's matrices themselves.
        placement = replace(placement, compact=False, offload=False)

    def load_base() -> Model:
        return _load(base_name, placement, own_tokenizer if tokenizer is None else tokenizer, trust, adapter.keys)

    model = load_base()
    if placement.device.type == "meta":
        adapter.reshape(model.network)
        return model
    recorded.require(model, name)
    adapted = adapter.lay_over(model, tokens)
    # Merging into narrower weights would round a small update away.
    if placement.dtype == torch.float32 and not model.quantized and not merge(adapted, model):
        del adapted, model
        model = load_base()
        adapter.lay_over(model, tokens)
    return model


def _load_tuned_layers(
    name: str,
    folder: Path,
    given_base: str | None,
    placement: Placement,
    tokenizer: PreTrainedTokenizerBase | None,
    trust: bool,
) -> Model:
    with explained(name):
        facts, keys = tuned_layers.read_facts(folder), tuned_layers.read_keys(folder)
    tokenizer = load_tokenizer(name, trust) if tokenizer is None else tokenizer
    base = _load(_find_base(given_base or facts.base, name), placement, tokenizer, trust, keys)
    if base.quantized:
        raise PragmaprobeError(f"{name} holds tuned layers, which cannot join a quantised base; drop --quantize.")
    is_meta = placement.device.type == "meta"
    if not is_meta:
        read_base(name, facts.base_weights_hash).require(base, name)
    if is_compact(base.network):
        widen(weight for key, weight in base.network.named_parameters(remove_duplicate=False) if key in keys)
    if not is_meta:
        with explained(name):
            tuned_layers.overlay(base, folder)
    return base


def _find_base(base: str, tuned: str) -> str:
    source = split_revision(base)[0]
    # peft pays no heed to the revision of a base that is a folder.
    base = source if is_folder(source) else base
    if is_adapter(base):
        raise PragmaprobeError(
            f"{base}, the base of {tuned}, holds an adapter itself. Merge that one with peft, save the result in a "
            f"folder of its own, and name that as BASE+{tuned}."
        )
    if not is_folder(base) and not file_of(base, "config.json"):
        raise PragmaprobeError(
            f"{tuned} needs its base {base!r}, which is neither a folder seen from {Path.cwd()} nor a hub model that "
            f"can be reached. Say where the base is, by naming the model BASE+{tuned}."
        )
    return base


def _wrap(given: Any, tokenizer: PreTrainedTokenizerBase | None, trust: bool) -> Model:
    network = _unwrapped(given)
    if not isinstance(network, PreTrainedModel) or network.get_output_embeddings() is None:
        raise PragmaprobeError(f"{type(network).__name__} has no language-model head; load it as AutoModelForCausalLM.")
    name = network.name_or_path or type(network).__name__
    for config in getattr(network, "peft_config", {}).values():
        require_served(f"The adapter on {name}", config)
    if tokenizer is None:
        if not network.name_or_path:
            raise PragmaprobeError("This model names no tokenizer. Wrap it first: load_model(model, tokenizer=...).")
        tokenizer = load_tokenizer(network.name_or_path, trust)
    return Model(name, network, tokenizer, examine(network), _template(tokenizer))


def _unwrapped(network: Any) -> Any:
    """The network inside the wrappers of torch.compile, DataParallel and peft."""
    if isinstance(network, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        inner = network.module
    elif "_orig_mod" in network._modules:
        inner = network._orig_mod
    elif _comes_from(network, "peft"):
        for config in network.peft_config.values():
            require_served("This model's adapter", config)
        inner = network._modules.get("base_model", None) or network.model
    else:
        return network
    if network._forward_hooks or network._forward_pre_hooks:
        raise PragmaprobeError(
            f"The {type(network).__name__} around this model carries a hook, which would not run. Put the hook on the "
            "transformers model inside it."
        )
    return _unwrapped(inner)


def _comes_from(model: object, library: str) -> bool:
    """Told by name, so that neither library is imported for those who do not use it."""
    return any(kind.__module__.startswith(f"{library}.") for kind in type(model).__mro__)


def _wrap_traced(envoy: Any, tokenizer: PreTrainedTokenizerBase | None, trust: bool, remote: bool | str) -> Model:
    if not hasattr(envoy, "dispatch"):
        raise PragmaprobeError("This nnsight model has no tokenizer; wrap it as nnsight.TransformersModel.")
    if not remote:
        envoy.dispatch()
    loaded = _wrap(envoy._module, tokenizer or envoy.tokenizer, trust)
    if loaded.anatomy.encoder_decoder:
        raise PragmaprobeError(f"{loaded.name} is an encoder-decoder; pass its transformers model, not nnsight's.")
    return replace(loaded, tracer=Tracer(envoy, remote))


def _wrap_bridge(bridge: Any, tokenizer: PreTrainedTokenizerBase | None, trust: bool) -> Model:
    """A bridge rewrites its network in place, so a pass through that network meets the bridge's hooks."""
    if not isinstance(getattr(bridge, "original_model", None), PreTrainedModel):
        raise PragmaprobeError("This TransformerLens model wraps no transformers model; use boot_transformers.")
    return _wrap(bridge.original_model, tokenizer or bridge.tokenizer, trust)


def _template(tokenizer: PreTrainedTokenizerBase) -> str | None:
    return tokenizer.get_chat_template() if tokenizer.chat_template else None
