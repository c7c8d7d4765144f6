"""The checkpoints in a Trainer's output folder."""

import json
from pathlib import Path

import xxhash

from pragmaprobe.data.checkpoint_names import split_step
from pragmaprobe.models.damage import explained
from pragmaprobe.models.sources import ADAPTER_CONFIG, split_base

_STATE = "trainer_state.json"
_DESCRIBING = (".json", ".jinja", ".model", ".py", ".txt")


def trainer_checkpoints(source: object) -> dict[int | None, str]:
    """By step, each as a model's name. Empty for anything but such a folder.

    The folder's own model has no step. It is among them if training went on after the last checkpoint.
    """
    if not isinstance(source, str | Path):
        return {}
    base, own = split_base(str(source))
    folder = Path(own).expanduser()
    steps = ((split_step(path.name)[1], path) for path in folder.glob("checkpoint-*") if path.is_dir())
    found: dict[int | None, Path] = dict(sorted((step, path) for step, path in steps if step is not None))
    has_model = any((folder / name).is_file() for name in ("config.json", ADAPTER_CONFIG))
    if found and has_model and not _ends_training(list(found.values())[-1]):
        found[None] = folder
    return {step: f"{base}+{path}" if base else str(path) for step, path in found.items()}


def description_hash(checkpoint: str) -> str:
    """Equal for checkpoints with the same configuration, tokenizer and template, which need reading only once."""
    base, own = split_base(checkpoint)
    hasher = xxhash.xxh3_128(str(base).encode())
    for file in sorted(Path(own).iterdir()):
        if file.suffix in _DESCRIBING and file.name != _STATE:
            hasher.update(file.name.encode() + file.read_bytes())
    return hasher.hexdigest()


def _ends_training(checkpoint: Path) -> bool:
    if not (checkpoint / _STATE).is_file():
        return False
    with explained(str(checkpoint)):
        state = json.loads((checkpoint / _STATE).read_bytes())
    return bool(state.get("global_step", 0) >= state.get("max_steps", float("inf")))
