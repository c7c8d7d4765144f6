"""Make a command from a study's settings, and end plainly."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from inspect import Parameter, Signature
from pathlib import Path
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.options import Rule, RunOptions, as_list

if TYPE_CHECKING:
    from pragmaprobe.runs.result import Result

Command = Callable[..., None]
_FIRST = ("model", "train", "test", "stimuli", "judge", "out", "dry_run", "limit", "seed")
_NO_HOME = "Could not determine home directory"
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
"""On a CPU or on MPS, torch raises a plain RuntimeError."""


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def study_command(name: str, settings: type[RunOptions], run: Callable[..., "Result"]) -> Command:
    """Every flag defaults to None, so that only what was given overrides a settings file."""

    def command(**options: Any) -> None:
        with plain_endings():
            # An option that is repeatable and absent may come as an empty list.
            result = run(**{key: value for key, value in options.items() if value != []})
        show(result)

    rules, fields = settings.rules(), settings.model_fields
    defaults = {key: getattr(field.default, "value", field.default) for key, field in fields.items()} | {
        "out": f"runs/{name}"
    }
    flags = {key: _flag(key, fields[key], rules[key], defaults[key]) for key in _in_order(settings)}
    flags["config"] = Annotated[Path | None, typer.Option(help="A TOML file of these options. Flags override it.")]
    parameters = [Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=flag) for key, flag in flags.items()]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__, command.__doc__ = flags, settings.__doc__
    return command


def show(result: "Result") -> None:
    if int(os.environ.get("RANK", 0)):
        return
    if result.report is None:
        typer.echo("\n\n".join(table.to_string(index=False) for table in result.tables.values()))
    else:
        opening = "" if str(result.finding).startswith(str(result.headline)) else f"{result.headline}\n\n"
        typer.echo(f"{opening}{result.finding}\n\nReport: {result.report.resolve()}")


def _in_order(settings: type[RunOptions]) -> list[str]:
    """The models and the data come first, and then the options that are most the study's own."""
    declared = [key for each in settings.__mro__ for key in vars(each).get("__annotations__", ())]
    return [key for key in dict.fromkeys([*_FIRST, *declared]) if key in settings.model_fields]


def _flag(key: str, field: FieldInfo, rule: Rule, default: Any) -> Any:
    kind, repeats, choices = _kind(field.annotation)
    flag = f"--{key.replace('_', '-')}"
    sentences = [field.description or ""]
    if choices:
        sentences.insert(0, f"One of {', '.join(map(str, choices))}.")
    if repeats:
        sentences.append("Repeatable.")
    if field.is_required():
        sentences.append("Required.")
    elif default not in (None, [], {}) and kind is not bool and "Default:" not in sentences[bool(choices)]:
        sentences.append(f"Default: {', '.join(map(str, as_list(default))).rstrip('.')}.")
    if kind is bool and (opposite := rule.opposite or (default and f"--no-{flag[2:]}")):
        flag += f"/{opposite}"
    metavar = "KEY=VALUE" if get_origin(field.annotation) is dict else rule.metavar
    taken = GenericAlias(list, kind) if repeats else kind
    return Annotated[taken | None, typer.Option(flag, help=" ".join(sentences), metavar=metavar)]


def _kind(annotation: Any) -> tuple[Any, bool, tuple[Any, ...]]:
    """What one value of the flag is, whether there can be several, and the choices. The settings check the rest."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return type(arguments[0]), False, arguments
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return str, False, tuple(member.value for member in annotation)
    if dict in (origin, annotation):
        return str, True, ()
    if origin is None:
        return annotation if annotation in (bool, int, float, Path) else str, False, ()
    kind, repeats, choices = _kind(arguments[0])
    return kind, repeats or origin in (list, tuple), choices


def run_alone(command: Command) -> None:
    """Serve one command as a whole program."""
    app = new_app()
    app.command()(command)
    app()


@contextmanager
def plain_endings() -> Iterator[None]:
    """End on one line, with no traceback, for whatever the user can mend."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows writes redirected output in a code page, which may lack a letter of the finding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (PragmaprobeError, OSError) as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        raise typer.Exit(1) from error
    except (MemoryError, RuntimeError) as error:
        if _NO_HOME in str(error):
            typer.echo(
                "Error: a path starts with ~NAME, and there is no such user. Write ./~NAME for a file.", err=True
            )
        # torch's own error is matched by name, so that this module need not import torch.
        elif "MemoryError" in type(error).__name__ or any(words in str(error) for words in _NO_MEMORY):
            typer.echo(
                "Error: out of memory. Finished work is kept. To resume in smaller passes, give --memory a few GB "
                "less than the device has free. A smaller model, dtype or --quantize needs another --out; --dry-run "
                "shows what fits.",
                err=True,
            )
        else:
            raise
        raise typer.Exit(1) from error
    except KeyboardInterrupt as error:
        typer.echo("Stopped. Finished work is kept, and the same command resumes.", err=True)
        raise typer.Exit(130) from error
