"""What a network is made of besides its tensors: its modules, their code and their numeric settings."""

import sys
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from transformers import PreTrainedModel

from pragmaprobe.storage import digest

_LIBRARIES = {"torch", "transformers", "peft", "accelerate", "bitsandbytes"}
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
        parts.append((name, type(module).__name__, settings | {key: _code(each) for key, each in functions.items()}))
    return Structure(digest(parts), has_own_code)


@cache
def releases() -> str:
    libraries = [f"{name} {version(name).partition('+')[0]}" for name in ("torch", "transformers", "peft")]
    return ", ".join([f"python {sys.version_info.major}.{sys.version_info.minor}", *libraries])


def _settings(module: torch.nn.Module) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (_is_numeric(value) or callable(value))
        and not any(word in name for word in _NO_EFFECT)
    }


def _is_numeric(value: object) -> bool:
    """peft keeps a setting as a number for each adapter."""
    if type(value) is dict:
        return bool(value) and all(isinstance(key, str) and _is_numeric(each) for key, each in value.items())
    return type(value) in (int, float)


def _forward(module: torch.nn.Module) -> Any:
    """A device map wraps `forward` only to move tensors."""
    if isinstance(module.forward, partial) and hasattr(module, "_hf_hook"):
        return module._old_forward
    return module.forward


def _bare(function: Any) -> Any:
    while isinstance(function, MethodType | partial):
        function = function.func if isinstance(function, partial) else function.__func__
    return function


def _is_library_code(function: Any) -> bool:
    function = _bare(function)
    # `functools.wraps` copies a function's `__module__`, and not its globals.
    home = function.__globals__.get("__name__") if isinstance(function, FunctionType) else function.__class__.__module__
    return str(home).partition(".")[0] in {*_LIBRARIES, "builtins"}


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
    return [_instructions(bare.__code__), [value for value in given if type(value) in (int, float, str, bool)]]


def _instructions(code: CodeType) -> list[object]:
    constants = [
        _instructions(each) if isinstance(each, CodeType) else repr(each)
        for each in code.co_consts
        # A set's order changes from one process to the next.
        if not isinstance(each, frozenset)
    ]
    return [code.co_code.hex(), code.co_names, constants]
