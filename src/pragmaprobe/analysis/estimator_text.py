"""A scikit-learn estimator as one line of text, for a flag, a run's settings and the cache's key."""

import ast
import inspect
import pickle
import sys
import sysconfig
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import xxhash
from sklearn.pipeline import make_pipeline

from pragmaprobe.errors import PragmaprobeError, excerpt, first_line

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def to_text(estimator: Any) -> str:
    """The call that makes the estimator, with the parameters that differ from their defaults.

    What a call cannot show, such as the user's own code, goes into a digest in a comment at the end.
    """
    hidden: list[Any] = []
    text = _written(estimator, hidden)
    if not hidden:
        return text
    return f"{text}  # {xxhash.xxh3_64_hexdigest(repr(_content(hidden, set())).encode())}"


def from_text(text: str) -> Any:
    """Make the estimator that the text names. Only estimators, splitters and `make_pipeline` are called."""
    try:
        made = _made(ast.parse(text.strip(), mode="eval").body)
        return _called(made, [], {}) if isinstance(made, type) else made
    except (AttributeError, ImportError, SyntaxError, TypeError, ValueError) as error:
        raise PragmaprobeError(
            f"Cannot make the probe {excerpt(text, 80)} ({first_line(error)}). Name its class in full, as in "
            "sklearn.svm.LinearSVC(C=0.1), or pass the object in Python."
        ) from error


def _made(node: ast.expr) -> Any:
    match node:
        case ast.Call(maker, arguments, keywords):
            named = {str(each.arg): _made(each.value) for each in keywords}
            return _called(_made(maker), [_made(each) for each in arguments], named)
        case ast.Attribute() | ast.Name():
            return resolve_name(ast.unparse(node))
        case ast.List(items):
            return [_made(each) for each in items]
        case ast.Tuple(items):
            return tuple(_made(each) for each in items)
        case ast.Dict(keys, values):
            return {key and _made(key): _made(value) for key, value in zip(keys, values, strict=True)}
    return ast.literal_eval(node)


def _called(maker: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if maker is not make_pipeline and not (isinstance(maker, type) and _has_parameters(maker)):
        raise TypeError(f"{getattr(maker, '__name__', maker)} is not an estimator")
    return maker(*arguments, **named)


def _has_parameters(value: Any) -> bool:
    return hasattr(value, "get_params") or hasattr(value, "get_n_splits")


def _written(value: Any, hidden: list[Any]) -> str:
    match value:
        case np.ndarray() | np.generic():
            return _written(value.tolist(), hidden)
        case float() if np.isnan(value) or value == np.inf:
            return f"numpy.{value}"
        case None | bool() | int() | float() | str():
            return repr(value)
        case list() | range():
            return f"[{', '.join(_written(each, hidden) for each in value)}]"
        case tuple():
            items = ", ".join(_written(each, hidden) for each in value)
            return f"({items},)" if len(value) == 1 else f"({items})"
        case dict():
            return "{" + ", ".join(f"{_written(k, hidden)}: {_written(v, hidden)}" for k, v in value.items()) + "}"
    if hasattr(value, "__name__") and getattr(value, "__module__", None):
        if not _is_installed(value):
            hidden.append(value)
        return _public_name(value)
    if not _has_parameters(value):
        hidden.append(value)
        return f"<{type(value).__name__}>"
    # A frozen estimator is still fitted when it has been cloned.
    if any(name.endswith("_") and not name.startswith("_") for name in vars(value)):
        hidden.append(value)
    defaults = {name: each.default for name, each in inspect.signature(type(value)).parameters.items()}
    given = value.get_params(deep=False) if hasattr(value, "get_params") else vars(value)
    changed = {name: own for name, own in given.items() if name not in defaults or repr(own) != repr(defaults[name])}
    arguments = ", ".join(f"{name}={_written(own, hidden)}" for name, own in sorted(changed.items()))
    return f"{_written(type(value), hidden)}({arguments})"


def _public_name(thing: Any) -> str:
    """`sklearn.svm.LinearSVC`, and not the private module that defines it."""
    parts = thing.__module__.split(".")
    homes = (".".join(parts[:end]) for end in range(1, len(parts)))
    home = next((each for each in homes if getattr(sys.modules.get(each), thing.__name__, None) is thing), None)
    return f"{home or thing.__module__}.{thing.__name__}"


def _is_installed(thing: Any) -> bool:
    """Whether a class or function is a library's, and so is known by its name."""
    module = sys.modules.get(thing.__module__)
    if thing.__module__ == "__main__" or module is None:
        return False
    if inspect.isfunction(thing) and "<" in thing.__qualname__:
        return False
    return _file(module).startswith(_INSTALLED)


def _file(module: ModuleType) -> str:
    """A built-in module has none, and counts as part of the standard library."""
    return getattr(module, "__file__", None) or _INSTALLED[0]


def _content(value: Any, seen: set[int]) -> Any:
    """What a value holds. For the user's classes and functions, that is their code and all that it refers to."""
    if isinstance(value, list | tuple):
        return [_content(each, seen) for each in value]
    if isinstance(value, dict):
        return [(repr(key), _content(each, seen)) for key, each in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _content(value.co_consts, seen)
    if isinstance(value, staticmethod | classmethod | property):
        return _content(value.fget if isinstance(value, property) else value.__func__, seen)
    if isinstance(value, partial):
        return _content([value.func, value.args, value.keywords], seen)
    if inspect.ismodule(value):
        return value.__name__ if _file(value).startswith(_INSTALLED) else Path(_file(value)).read_bytes()
    if not isinstance(value, type) and not inspect.isfunction(value):
        try:
            held = xxhash.xxh3_128_hexdigest(pickle.dumps(value))
        except (AttributeError, TypeError, pickle.PicklingError):
            held = repr(value)
        return held, _content(type(value), seen)
    if _is_installed(value) or id(value) in seen:
        return value.__qualname__
    seen.add(id(value))
    if isinstance(value, type):
        members = vars(value).items()
        own = {name: each for name, each in members if callable(each) or not name.startswith(("__", "_abc_"))}
        return _content([value.__bases__, own], seen)
    outer = [cell.cell_contents for cell in value.__closure__ or ()]
    outer += [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
    return _content([value.__code__, value.__defaults__, value.__kwdefaults__, outer], seen)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]
