"""The closing sections that the pages share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports.page import Exhibit, Section


def headed(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: name.replace("_", " ").capitalize())


def settings_line(record: Mapping[str, Any]) -> str:
    return f"Settings: {spelled_out(record['settings'])}."


def spelled_out(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items() if value not in (None, {}, []))


def token_notes(notes: Mapping[str, Mapping[Any, Sequence[str]]]) -> list[str]:
    """Each model's notes by format, said once. A note that holds for only some of the models names them."""
    models: dict[str, dict[str, None]] = {}
    for name, formats in notes.items():
        for note in chain.from_iterable(formats.values()):
            models.setdefault(note, {})[name] = None
    return [note if len(names) == len(notes) else f"{', '.join(names)}: {note}" for note, names in models.items()]


def design_section(tables: Tables, notes: Sequence[str]) -> Section:
    caveats = [f"{row.model} {row.caveat}" for row in tables["caveats"].itertuples()] if "caveats" in tables else []
    counts = [Exhibit("The sentences in each cell.", headed(tables["data"]))] if "data" in tables else []
    return Section("Design, and what was skipped", counts, [*notes, *dict.fromkeys(caveats)])


def sources_section(record: Mapping[str, Any] | None, method: str) -> Section:
    """States that came as arrays have no record."""
    if record is None:
        return Section("Method and sources", points=[method])
    points = [
        *(model_line(name, facts) for name, facts in record["models"].items()),
        record["data"]["credit"],
        *(test["credit"] for test in record.get("tests", {}).values()),
        settings_line(record),
        ("The page shows each model's lowest seed, and the tables hold them all." if len(record["seeds"]) > 1 else ""),
        _reading_line(record),
        f"{method} Every number here is in tables/, and the versions and hashes are in run.json.",
    ]
    return Section("Method and sources", points=list(filter(None, points)))


def _reading_line(record: Mapping[str, Any]) -> str:
    settings, token = record["settings"], "that of the prompt's last token"
    if record.get("regions"):
        own = (
            "the mean over its region's tokens" if settings.get("pool") == "mean" else "that of its region's last token"
        )
        token = f"{own}; the region 'last' is the prompt's last token"
    if (site := settings.get("site", "residual")) != "residual":
        part = "MLP" if site == "mlp" else site
        return f"Each state is {token}. Layer i is the output of block i's {part}, before it joins the residual stream."
    return (
        f"Each state is {token}. It is read from the residual stream. Layer 0 is the first block's input, and the last "
        f"layer is read {'after' if settings['final_norm'] else 'before'} the final norm."
    )


def model_line(name: str, facts: Mapping[str, Any]) -> str:
    if "base_url" in facts:
        return f"{name}, at {facts['base_url']}. An endpoint's weights cannot be checked, and may change."
    if "dtype" not in facts:
        return f"{name}: answers from a file."
    return f"{name}, in {facts['dtype']}{provenance(facts)}"


def provenance(facts: Mapping[str, Any]) -> str:
    quantized = f", quantised to {facts['quantized']}" if "quantized" in facts else ""
    return quantized + (f", at revision {facts['revision']}." if facts["revision"] else ".")


def answer_sources(tables: Tables, record: Mapping[str, Any], method: str) -> Section:
    """For the studies that put questions to models."""
    exhibits = [Exhibit("The questions in each set.", headed(tables["data"]))] if "data" in tables else []
    if "sampling" in tables:
        applied = tables["sampling"].groupby(["model", "applied"], sort=False, as_index=False)["replies"].sum()
        caption = (
            "The sampling settings that were applied. For an endpoint, these were sent and not refused; a server can "
            "still ignore one."
        )
        exhibits.append(Exhibit(caption, headed(applied)))
    points = [
        *(model_line(name, facts) for name, facts in record.get("models", {}).items()),
        *(f"The judge {model_line(name, facts)}" for name, facts in record.get("judges", {}).items()),
        *dict.fromkeys(entry["credit"] for entry in record["data"].values()),
        settings_line(record),
        (
            "The page shows each model's lowest seed, and the tables hold them all."
            if len(record.get("seeds", ())) > 1
            else ""
        ),
        f"{method} Every number here is in tables/, and the versions and hashes are in run.json.",
    ]
    return Section("Method and sources", exhibits, list(filter(None, points)))


def set_names(record: Mapping[str, Any]) -> list[str]:
    """For the top of a page, where a reader must learn that a set is model-written."""

    def sets_in(data: Any) -> Iterator[str]:
        if isinstance(data, dict):
            if "name" in data and "hash" in data:
                name = PurePosixPath(data["name"]).name
                yield f"{name} (model-written)" if "model-written" in data.get("credit", "") else name
            for inner in data.values():
                yield from sets_in(inner)

    return list(dict.fromkeys(sets_in({section: record.get(section) for section in ("data", "tests")})))
