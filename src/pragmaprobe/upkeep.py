"""The commands that run no study."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import plain_endings
from pragmaprobe.storage import cache_folder


def report(
    run: Annotated[Path, Argument(help="The folder of a finished run.")],
    latex: Annotated[bool, Option("--latex", help="Also write the tables as LaTeX, to latex/.")] = False,
    hide_texts: flags.HideTexts = None,
) -> None:
    """Draw a run's page and figures again from its tables, with no model."""
    from pragmaprobe.experiments import publishing

    with plain_endings():
        result = publishing.report(run, latex=latex, hide_texts=hide_texts)
    typer.echo(f"{result.finding}\n\nReport: {(run.expanduser() / 'report.html').resolve()}")


def cache(
    max_gb: Annotated[float | None, Option(min=0, help="Prune to this size, the longest unused first.")] = None,
    max_days: Annotated[float | None, Option(min=0, help="Prune what has not been used for this long.")] = None,
    clear: Annotated[bool, Option("--clear", help="Prune all that was computed. Downloaded sets stay.")] = False,
) -> None:
    """Show the cache's size, and prune it."""
    from pragmaprobe.caching import prune, usage

    with plain_endings():
        if clear or max_gb is not None or max_days is not None:
            freed = prune(0 if clear else None if max_gb is None else max_gb * 1e9, max_days)
            typer.echo(f"Freed {freed / 1e6:,.1f} MB.")
        sizes = usage()
    typer.echo(f"{cache_folder()} holds {sum(sizes.values()) / 1e6:,.1f} MB.")
    for kind, size in sizes.items():
        typer.echo(f"{size / 1e6:12,.1f} MB  {kind}")
