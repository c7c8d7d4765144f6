"""What a network is made of besides its tensors: its modules, their code and their numeric settings."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from importlib.metadata import version
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from pragmaprobe.models.compact import PLAIN
from pragmaprobe.models.fingerprint import tensors_hash
from pragmaprobe.storage import digest

_LIBRARIES = {"torch", "transformers", "peft", "accelerate", "bitsandbytes", "builtins"}
_NO_EFFECT = ("dropout", "padding_idx", "cache")
"""In the names of settings that act only in training, or that a pass changes."""


@dataclass(frozen=True)
class Structure:
    hash: str
    """It can be compared only under the same `releases`, as libraries rename their classes."""
    has_own_code: bool
    """Whether any of the code comes from outside the libraries. No hash can follow all that such code reads."""


def structure(network: torch.nn.Module) -> Structure:
    parts: list[object] = []
    has_own_code = False
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.Dropout):
            continue
        settings = {} if isinstance(module, PreTrainedModel) else _settings(module)
        functions = {key: value for key, value in settings.items() if callable(value)} | {"forward": _forward(module)}
        has_own_code |= not all(map(_is_library_code, functions.values()))
        if any(map(_is_users_code, functions.values())):
            # A wrapper that steers keeps its vector and its switch in plain attributes.
            settings |= _plain({key: value for key, value in vars(module).items() if _is_setting(key)})
        parts.append(
            (
                name,
                PLAIN.get(type(module), type(module)).__name__,
                settings | {key: _code(each) for key, each in functions.items()},
            )
        )
    return Structure(digest(parts), has_own_code)


@cache
def releases() -> str:
    libraries = [f"{name} {version(name).partition('+')[0]}" for name in ("torch", "transformers", "peft")]
    return ", ".join([f"python {sys.version_info.major}.{sys.version_info.minor}", *libraries])


def _settings(module: torch.nn.Module) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if _is_setting(name) and (_is_numeric(value) or callable(value))
    }


def _is_setting(name: str) -> bool:
    return not name.startswith("_") and name != "training" and not any(word in name for word in _NO_EFFECT)


def _plain(values: Mapping[str, object], depth: int = 4) -> dict[str, object]:
    """The numbers, strings, arrays and tensors among these, also inside lists, dicts and dataclasses."""
    found: dict[str, object] = {}
    for name, each in values.items():
        if type(each) in (int, float, str, bool):
            found[name] = each
        elif isinstance(each, torch.Tensor) and not each.is_meta:
            found[name] = tensors_hash([(name, each.to_dense())])
        elif isinstance(each, np.ndarray | np.generic):
            found[name] = digest(each.tolist())
        elif depth:
            found |= _plain({f"{name}[{key}]": member for key, member in _members(each)}, depth - 1)
    return found


def _members(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        return ((key, each) for key, each in value.items() if isinstance(key, str | int | tuple))
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, set | frozenset):
        return enumerate(sorted(value, key=repr))
    # A library's dataclass may be a configuration, which holds the path that it was loaded from.
    if isinstance(value, SimpleNamespace | Namespace) or (is_dataclass(type(value)) and _is_users_code(value)):
        return getattr(value, "__dict__", {}).items()
    return ()


def _is_numeric(value: object) -> bool:
    """peft keeps a setting as a number for each adapter."""
    if type(value) is dict:
        return bool(value) and all(isinstance(key, str) and _is_numeric(each) for key, each in value.items())
    return type(value) in (int, float)


def _forward(module: torch.nn.Module) -> Any:
    """A device map wraps `forward` only to move tensors, and a compact module computes what a plain one does."""
    is_wrapped = isinstance(module.forward, partial) and hasattr(module, "_hf_hook")
    forward = module._old_forward if is_wrapped else module.forward
    plain: Any = PLAIN.get(type(module))
    return plain.forward if plain and _bare(forward) is type(module).forward else forward


def _bare(function: Any) -> Any:
    while isinstance(function, MethodType | partial):
        function = function.func if isinstance(function, partial) else function.__func__
    return function


def _package(function: Any) -> str:
    function = _bare(function)
    # `functools.wraps` copies a function's `__module__`, and not its globals.
    home = function.__globals__.get("__name__") if isinstance(function, FunctionType) else function.__class__.__module__
    return str(home).partition(".")[0]


def _is_library_code(function: Any) -> bool:
    return _package(function) in _LIBRARIES


def _is_users_code(function: Any) -> bool:
    """A checkpoint's own code is not: its tensors follow from the configuration, and differ by dtype."""
    return _package(function) not in {*_LIBRARIES, "transformers_modules"}


def _code(function: Any) -> object:
    bare = _bare(function)
    name = getattr(bare, "__qualname__", type(bare).__qualname__)
    if _is_library_code(bare) or not isinstance(bare, FunctionType):
        return name
    given = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values(), *(bare.__defaults__ or ())]
    for cell in bare.__closure__ or ():
        try:
            given.append(cell.cell_contents)
        except ValueError:
            continue
    read = {str(place): value for place, value in enumerate(given)}
    read |= {name: bare.__globals__.get(name) for name in bare.__code__.co_names}
    return [_instructions(bare.__code__), _plain(read) if _is_users_code(bare) else None]


def _instructions(code: CodeType) -> list[object]:
    constants = [
        _instructions(each) if isinstance(each, CodeType) else repr(each)
        for each in code.co_consts
        # A set's order changes from one process to the next.
        if not isinstance(each, frozenset)
    ]
    return [code.co_code.hex(), code.co_names, constants]
