"""The settings file that makes a run again, from run.json alone."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pragmaprobe.reports.own_page import CODE
from pragmaprobe.reports.texts import Hiding

FILE = "settings.toml"


def repeating_command(record: Mapping[str, Any]) -> str:
    program = "python YOUR_STUDY.py" if CODE in record else f"pragmaprobe {record['study']}"
    return f"{program} --config {FILE} --out NEW_FOLDER"


def settings_text(record: Mapping[str, Any]) -> str:
    """The choice of texts is the run's last one, whichever command made it."""
    text = [f"# To make this run again: {repeating_command(record)}"]
    if record.get("began_earlier"):
        text.append("# The run began under a version that kept no commands. Those are not here.")
    if names := record["given_in_memory"]:
        text.append(f"# Given as loaded models, so any edit in memory is not here: {_quoted(names)}")
    if (choice := Hiding.of(record).choice) is not None:
        text += _lines({"hide_texts": choice})
    commands = record["commands"]
    for command in commands:
        text += _lines(command) if len(commands) == 1 else ["", "[[command]]", *_lines(command)]
    if record["sources"]:
        text += ["", "[sources]", *_lines(record["sources"], _quoted)]
    return "\n".join(text) + "\n"


def _lines(values: Mapping[str, Any], key: Callable[[str], str] = str) -> list[str]:
    return [f"{key(name)} = {_quoted(value)}" for name, value in values.items()]


def _quoted(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
