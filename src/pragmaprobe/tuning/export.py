"""Write a tuned model as a folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.compact import is_compact
from pragmaprobe.models.fingerprint import weights_hash
from pragmaprobe.models.model import Model
from pragmaprobe.models.recorded_base import record_base
from pragmaprobe.models.trained_on import save_trained_on
from pragmaprobe.models.tuned_layers import EXACT, FACTS, WEIGHTS, TunedLayers
from pragmaprobe.processes import on_first
from pragmaprobe.storage import replacing
from pragmaprobe.tuning.arms import Scope, trainable
from pragmaprobe.tuning.checkpoints import save_tensors


def base_source(base: Model) -> str:
    """Where another program finds this model's weights, from any working folder."""
    source = base.network.name_or_path
    if not source or base.composed:
        raise PragmaprobeError(
            f"An adapter or a set of tuned layers names its base, and {base.name} is not one saved checkpoint. "
            "Save it with `model.network.save_pretrained`, and tune that folder."
        )
    return str(Path(source).resolve()) if Path(source).exists() else source


def require_savable(base: Model) -> None:
    """Of a network with an adapter in it, transformers saves the adapter alone, or weights that nothing can load."""
    if base.adapted:
        raise PragmaprobeError(
            f"{base.name} holds an adapter that is not merged, so a model tuned from it could not be saved. Merge it "
            "with peft's merge_and_unload, save the result, and tune that folder."
        )


@on_first
def export(
    folder: Path, tuned: Model, base: Model, scope: Scope, card: str, *, only_tuned: bool = False, processor: Any = None
) -> None:
    """The folder appears whole, or not at all. Tuned weights stay in float32, which keeps a small update."""
    require_savable(base)
    with replacing(folder) as partial:
        partial.mkdir()
        if only_tuned and scope.layers and not scope.lora:
            source = base_source(base) + (f"@{base.revision}" if base.revision else "")
            facts = TunedLayers(base=source, base_weights_hash=weights_hash(base))
            (partial / FACTS).write_text(facts.model_dump_json(indent=2) + "\n", encoding="utf-8")
            save_tensors(partial / WEIGHTS, {name: weight.detach() for name, weight in trainable(tuned).items()})
        else:
            if scope.lora:
                tuned.network.peft_config["default"].base_model_name_or_path = base_source(base)
            try:
                tuned.network.save_pretrained(partial)
                if not scope.lora and is_compact(tuned.network):
                    # transformers has noted the dtype of the first weight, and would load them all in that.
                    tuned.network.config.dtype = torch.float32
                    tuned.network.config.save_pretrained(partial)
            except SafetensorError as error:
                raise OSError(f"Cannot write {folder} ({first_line(error)}); make room, and run again.") from error
        if scope.lora or (only_tuned and scope.layers):
            record_base(partial, base)
        save_trained_on(partial, tuned.network)
        (processor or tuned.tokenizer).save_pretrained(partial)
        if tuned.chat_template:
            # It may be a borrowed one.
            (partial / "chat_template.jinja").write_text(tuned.chat_template, encoding="utf-8")
        (partial / EXACT).write_text("A narrower dtype can round this model's update away.\n", encoding="utf-8")
        (partial / "README.md").write_text(card, encoding="utf-8")
