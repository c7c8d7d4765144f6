"""Notice when the code of a user's own study has changed."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch

from pragmaprobe.models.fingerprint import tensors_hash
from pragmaprobe.options import RunOptions
from pragmaprobe.storage import digest


def code_content(functions: Sequence[Callable[..., Any]]) -> Any:
    """These functions without their comments, with the values and the user's other code that they name."""
    is_users = partial(_is_beside, [getattr(each, "func", each) for each in functions])
    seen: set[int] = set()

    def content(value: Any) -> Any:
        if isinstance(value, str | bytes | int | float | PurePath | re.Pattern):
            return repr(value)
        if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
            return joblib.hash(value)
        if isinstance(value, torch.Tensor):
            return tensors_hash([("", value)])
        if isinstance(value, set | frozenset):
            return sorted(digest(content(each)) for each in value)
        if isinstance(value, list | tuple | range):
            return list(map(content, value))
        if isinstance(value, dict):
            return [[content(key), content(each)] for key, each in value.items()]
        if isinstance(value, partial):
            return content([value.func, value.args, value.keywords])
        if not callable(value) or id(value) in seen:
            return None
        seen.add(id(value))
        if inspect.isclass(value):
            # An option's own rule says whether it may change.
            members = {} if issubclass(value, RunOptions) or not is_users(value) else vars(value)
            return content({name: each for name, each in members.items() if callable(each) or name[0] != "_"})
        function = inspect.unwrap(getattr(value, "__func__", value))
        if not inspect.isfunction(function) or not is_users(function):
            return None
        tree = _syntax(function)
        return [ast.unparse(tree), content(_named_by(function, tree, is_users))]

    return content(list(functions))


def _is_beside(functions: Sequence[Any], code: Any) -> bool:
    """Whether a module, class or function is in the package of one of these, or in a file beside theirs."""
    package, file = _origin(code)
    if package == "pragmaprobe":
        return False
    if package in {_origin(each)[0] for each in functions}:
        return True
    folders = [own.parent if (own := _origin(each)[1]) else Path.cwd() for each in functions]
    # A library may be installed, or checked out, further down in that folder.
    return file is not None and any(file.parent == each or file.is_relative_to(each / package) for each in folders)


def _origin(code: Any) -> tuple[str, Path | None]:
    """The top package, and the file, which a notebook lacks."""
    module = code if inspect.ismodule(code) else sys.modules.get(code.__module__)
    names = getattr(code, "__globals__", vars(module) if module else {"__name__": code.__module__})
    file = names.get("__file__")
    return str(names.get("__name__")).partition(".")[0], Path(file).resolve() if file else None


def _syntax(function: FunctionType) -> ast.AST:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        # It was typed at a prompt, or is a lambda in the middle of a statement.
        code = function.__code__
        constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
        return ast.Tuple([*map(ast.Constant, [code.co_code, *constants]), *map(ast.Name, code.co_names)])


def _named_by(function: FunctionType, tree: ast.AST, is_users: Callable[[Any], bool]) -> dict[str, Any]:
    """What the function reads outside itself, also as an attribute of one of the user's modules."""
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - set(function.__code__.co_varnames)
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    named = {name: scope[name] for name in sorted(names & scope.keys())}
    for name, module in list(named.items()):
        if inspect.ismodule(module) and is_users(module):
            named |= {f"{name}.{each}": vars(module)[each] for each in sorted(attributes & vars(module).keys())}
    return named
