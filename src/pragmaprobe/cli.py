"""The `pragmaprobe` command."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pragmaprobe import experiments
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.options import RunOptions
from pragmaprobe.runs.commands import new_app, plain_endings, show
from pragmaprobe.storage import cache_folder

app = new_app()
for name in experiments.STUDIES:
    app.command(name)(experiments.command(name))


@app.callback(no_args_is_help=True)
def studies() -> None:
    """Find out whether, and at which layers, a language model represents what a speaker means."""


@app.command()
def report(
    run: Annotated[Path, Argument(help="The folder of a finished run.")],
    latex: Annotated[bool, Option("--latex", help="Also write the tables as LaTeX, to latex/.")] = False,
    hide_texts: Annotated[
        bool | None, Option("--hide-texts/--show-texts", help=RunOptions.model_fields["hide_texts"].description)
    ] = None,
    width: Annotated[float | None, Option(metavar="CM", help="The figures' width, such as 7.7 for one column.")] = None,
    font_size: Annotated[float | None, Option(metavar="PT", help="The size of all text in the figures.")] = None,
    font: Annotated[str | None, Option(metavar="NAME", help="An installed font for the figures, or serif.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Show other words in the figures. Repeatable.")
    ] = None,
    omit: Annotated[
        list[str] | None, Option(metavar="WORDS", help="Leave out the panels with these in their title. Repeatable.")
    ] = None,
) -> None:
    """Draw a run's page and figures again from its tables, with no model."""
    from pragmaprobe.runs import publishing

    with plain_endings():
        if odd := [each for each in label or () if "=" not in each]:
            raise PragmaprobeError(f"--label takes OLD=NEW, as in form=Syntax, and not {odd[0]!r}.")
        labels = dict(each.split("=", 1) for each in label or ())
        look: dict[str, Any] = {"width": width, "font_size": font_size, "font": font, "labels": labels}
        result = publishing.report(run, latex=latex, hide_texts=hide_texts, omit=omit or (), **look)
    show(result)


@app.command()
def merge(
    runs: Annotated[list[Path], Argument(help="The folders of finished runs of one study.")],
    out: Annotated[Path, Option(help="A new folder for the joined run.")],
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the models' own code.")] = False,
) -> None:
    """Join runs that were made apart, as by a cluster's job array, into what one run would give."""
    with plain_endings():
        result = experiments.merge(runs, out, trust_remote_code=trust_remote_code)
    show(result)


@app.command()
def example() -> None:
    """Put an example file of stimuli, irony.xlsx, in this folder."""
    source, copy = files("pragmaprobe.data").joinpath("bundled/irony/irony.xlsx"), Path("irony.xlsx")
    with plain_endings():
        if copy.exists() and copy.read_bytes() != source.read_bytes():
            raise PragmaprobeError(f"Another {copy} is here already; move it away, or change to another folder.")
        copy.write_bytes(source.read_bytes())
    typer.echo(f"Wrote {copy}. Its items are model-written and model-labelled, and nobody has rated them.")


@app.command()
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


def main() -> None:
    app(prog_name="pragmaprobe")
