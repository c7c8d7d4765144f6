"""Run a study from the command line, and end plainly."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from pragmaprobe.errors import PragmaprobeError

Command = Callable[..., None]
_NO_HOME = "Could not determine home directory"
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
"""On a CPU or on MPS, torch raises a plain RuntimeError."""


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def also(*groups: Mapping[str, object]) -> Callable[[Command], Command]:
    """Give a command these groups of flags, which arrive in its `**shared`. Its own flag of the same name wins."""

    def widen(command: Any) -> Command:
        *own, _ = signature(command).parameters.values()
        added = {name: flag for group in groups for name, flag in group.items() if name not in command.__annotations__}
        command.__annotations__ |= added
        shared = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=added[name]) for name in added]
        command.__signature__ = Signature([*own, *shared])
        return command

    return widen


def template_options(pairs: list[str] | None, flag: str = "--template-option") -> dict[str, Any] | None:
    """Booleans and numbers keep their type, since to a template the text "false" is true."""
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise PragmaprobeError(f"A value of {flag} is not KEY=VALUE.")
        try:
            options[key] = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        except ValueError:
            options[key] = value
    return options or None


def run_study(name: str, arguments: dict[str, Any]) -> None:
    """Call the study's function with the command's options, and print what it found."""
    options = {key: value for key, value in arguments.items() if key != "shared"} | arguments["shared"]
    with plain_endings():
        # Imported here, so that --help does not wait for torch.
        study = getattr(import_module(f"pragmaprobe.experiments.{name}.study"), name)
        pairs = [option for option in options if option.endswith("_option")]
        result = study(**options | {key: template_options(options[key], f"--{key.replace('_', '-')}") for key in pairs})
    if int(os.environ.get("RANK", 0)):
        return
    if result.report is None:
        typer.echo("\n\n".join(table.to_string(index=False) for table in result.tables.values()))
    else:
        typer.echo(f"{result.finding}\n\nReport: {result.report.resolve()}")


def run_alone(command: Command) -> None:
    """Serve `python -m pragmaprobe.experiments.NAME`."""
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
                "Error: out of memory. Finished work is kept. In tuning, add --micro-batch-size 1 or "
                "--activation-checkpointing to resume. A smaller model, dtype, --limit or batch may need another "
                "--out; --dry-run shows the memory.",
                err=True,
            )
        else:
            raise
        raise typer.Exit(1) from error
    except KeyboardInterrupt as error:
        typer.echo("Stopped. Finished work is kept, and the same command resumes.", err=True)
        raise typer.Exit(130) from error
