"""Say why a model's files cannot be loaded."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.devices import is_out_of_memory
from pragmaprobe.models.sources import ADAPTER_CONFIG, split_revision

_POINTER = b"version https://git-lfs"
_SETTINGS = ("*config.json", "tokenizer.json", "vocab.json", "special_tokens_map.json", "tuned_layers.json", "*.model")
_SAFETENSORS = ("model*.safetensors*", "adapter_model.safetensors", "tuned_layers.safetensors")
_PICKLES = ("pytorch_model*.bin*", "adapter_model.bin")
_AGAIN = "copy or download it again"


@contextmanager
def explained(name: str, what: str = "model") -> Iterator[None]:
    """The libraries raise errors of every kind for a bad file, and seldom name it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PragmaprobeError | MemoryError) or is_out_of_memory(error):
            raise
        folder = _folder_of(name)
        for path in _files_in_use(folder) if folder else ():
            require_intact(path)
        advice = "check its files" if folder else "give a hub name that you can reach, or a checkpoint folder"
        raise PragmaprobeError(f"Cannot load the {what} {name!r}: {advice} ({first_line(error)}).") from error


def require_intact(path: Path) -> None:
    try:
        fault = _fault(path)
    except OSError as error:
        fault = f"cannot be read ({error.strerror or first_line(error)}); {_AGAIN}"
    if fault:
        raise PragmaprobeError(f"{path} {fault}.")


def _folder_of(name: str) -> Path | None:
    source, revision = split_revision(name)
    if Path(source).is_dir():
        return Path(source)
    for filename in ("config.json", ADAPTER_CONFIG):
        with suppress(ValueError):
            if isinstance(cached := try_to_load_from_cache(source, filename, revision=revision), str):
                return Path(cached).parent
    return None


def _files_in_use(folder: Path) -> list[Path]:
    def matching(patterns: tuple[str, ...]) -> list[Path]:
        return sorted(path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith("."))

    return matching(_SETTINGS) + (matching(_SAFETENSORS) or matching(_PICKLES))


def _fault(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(len(_POINTER))
    if start == _POINTER:
        return "is a git-lfs pointer, and not the file itself; run `git lfs pull` in its folder"
    if not start:
        return f"is empty; {_AGAIN}"
    check = {".json": _json_fault, ".safetensors": _safetensors_fault, ".bin": _pickle_fault}.get(path.suffix)
    return check(path) if check else None


def _json_fault(path: Path) -> str | None:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        return f"is cut short or damaged, as it is not JSON ({first_line(error)}); {_AGAIN}"
    if not isinstance(content, dict):
        return f"is damaged, as it holds no JSON object; {_AGAIN}"
    shards = content.get("weight_map", {}).values() if path.name.endswith(".index.json") else ()
    if missing := sorted(shard for shard in set(shards) if not (path.parent / shard).exists()):
        return f"lists the shard {missing[0]}, which is missing; {_AGAIN}"
    return None


def _safetensors_fault(path: Path) -> str | None:
    try:
        with safe_open(path, "pt"):
            return None
    except SafetensorError as error:
        return f"is cut short or damaged ({first_line(error)}); {_AGAIN}"


def _pickle_fault(path: Path) -> str | None:
    try:
        torch.load(path, map_location="meta", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
            return "holds Python objects besides tensors, which could run code; save the model with save_pretrained"
        return f"is cut short or damaged; {_AGAIN}"
    return None
