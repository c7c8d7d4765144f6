"""The hashes of the questions and images that a model was tuned on, which travel with the model.

They lie in the network's configuration, so that they outlast a copy, `save_pretrained` and a later tuning. An adapter
or a set of tuned layers has no configuration of the network, and so every folder also holds them in a file.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pragmaprobe.errors import PragmaprobeError

FILE = "trained_on.json"
ENTRY = "pragmaprobe_trained_on"
"""In a configuration. It changes no output, and so is no part of a model's identity."""


def trained_on(network: Any) -> set[str]:
    return set(getattr(network.config, ENTRY, "").split()).union(*map(in_adapter, _adapters(network)))


def in_adapter(config: Any) -> set[str]:
    """Those in a peft configuration, which peft writes again when it saves the adapter."""
    return set((config.auto_mapping or {}).get(ENTRY, "").split())


def mark_trained_on(network: Any, hashes: Iterable[str]) -> None:
    """Add to those that the network has. They are one string, as transformers copies a configuration often."""
    if joined := " ".join(sorted(trained_on(network).union(hashes))):
        setattr(network.config, ENTRY, joined)
        for adapter in _adapters(network):
            # The one free entry that peft keeps when it loads an adapter itself.
            adapter.auto_mapping = {**(adapter.auto_mapping or {}), ENTRY: joined}


def save_trained_on(folder: Path, network: Any) -> None:
    (folder / FILE).write_text(json.dumps({"hashes": sorted(trained_on(network))}) + "\n", encoding="utf-8")


def read_trained_on(folder: Path) -> set[str]:
    """Empty for a folder that has no such file."""
    if not (path := folder / FILE).is_file():
        return set()
    try:
        return set(map(str, json.loads(path.read_bytes())["hashes"]))
    except (ValueError, KeyError, TypeError) as error:
        raise PragmaprobeError(f"{path} is damaged, and names the model's training questions; restore it.") from error


def _adapters(network: Any) -> list[Any]:
    return list(getattr(network, "peft_config", {}).values())
