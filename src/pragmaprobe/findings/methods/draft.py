"""A methods section while it is written: the run, and the works that have been cited."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pragmaprobe.data.tidy import Tables
from pragmaprobe.findings.methods.references import authors_and_year, entries, model_key, published_set
from pragmaprobe.sentences import listed

_FORMATS = {"chat": "in the chat template", "raw": "as raw text", "bare": "as raw text without the final punctuation"}


def quoted(name: object) -> str:
    """A user's word, as Markdown that shows it as it is."""
    text = " ".join(str(name).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def all_quoted(names: Iterable[object]) -> str:
    return listed(list(map(quoted, dict.fromkeys(names))))


def count(number: int, thing: str) -> str:
    return f"{int(number):,} {thing}{'' if number == 1 else 's'}"


def span(values: Iterable[float], style: str = ",") -> str:
    """One number, or the range of several."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{each:{style}}" for each in (ordered[0], ordered[-1])))


@dataclass
class Draft:
    tables: Tables
    record: Mapping[str, Any]
    """run.json."""
    bound: float
    cited: dict[str, None] = field(default_factory=dict)
    without_source: dict[str, None] = field(default_factory=dict)
    """The models and files for which no reference is known."""

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.record["settings"]

    @property
    def bibliography(self) -> str:
        return "\n\n".join(entries()[key] for key in sorted(self.cited)) + "\n"

    def cite(self, keys: str) -> str:
        """As "(Holm, 1979)". Spaces part the keys."""
        self.cited |= dict.fromkeys(keys.split())
        return f"({'; '.join(', '.join(authors_and_year(key)) for key in keys.split())})"

    def authors(self, key: str) -> str:
        """As "Holm (1979)"."""
        self.cited[key] = None
        return "{} ({})".format(*authors_and_year(key))

    def models(self, section: str = "models", *, with_precision: bool = True) -> str:
        """Each by its name, with its source and revision, and the arithmetic that it ran in."""
        described = self.record[section]
        # A model may have been loaded, and then left out before it had answered.
        if section == "models" and "levels" in self.tables:
            described = {name: described[name] for name in self.tables["answers"]["model"].unique()}
        precisions = {name: _precision(facts) if with_precision else "" for name, facts in described.items()}
        shared = set(precisions.values())
        named = [self.model(name, section) + ("" if len(shared) == 1 else precisions[name]) for name in described]
        return listed(named) + (shared.pop() if len(shared) == 1 else "")

    def model(self, name: str, section: str = "models") -> str:
        """A hub's model has its source pinned at its own revision. An adapter's revision is that of its base."""
        revision = self.record[section][name].get("revision")
        source, _, pinned = self.record.get("sources", {}).get(name, name).partition("@")
        # A default judge is named by no command, and so has no pinned source.
        is_own = pinned == revision or (not pinned and model_key(source))
        if not revision or not is_own or "+" in source:
            self.without_source[name] = None
            return quoted(name)
        details = [] if source == name.partition("@")[0] else [quoted(source)]
        if key := model_key(source):
            details.append(self.cite(key)[1:-1])
        else:
            self.without_source[name] = None
        return f"{quoted(name)} ({'; '.join([*details, f'revision {revision[:7]}'])})"

    def data(self, facts: Mapping[str, Any]) -> str:
        """A set, with who wrote it. A file has no credit, even if it has a published set's name."""
        name, credit = facts["name"], facts.get("credit", "")
        if credit and (known := published_set(name)):
            part = f"; {quoted(name)}" if ":" in name else ""
            return f"{known[0]} {self.cite(known[1])[:-1]}{part})"
        if "model-written" in credit:
            made = "model-written and model-labelled" if "labelled" in credit else "model-written"
            return f"pragmaprobe's {made} set {quoted(name)}"
        self.without_source[name] = None
        return quoted(name)

    def formats(self, table: str) -> str:
        """How the model got its input, with what was changed in a chat."""
        used = self.tables[table]["prompt_format"].unique()
        words = listed([_FORMATS[each] for each in used if each in _FORMATS])
        changes = [quoted(f"{key}={value}") for key, value in self.settings.get("template_option", {}).items()]
        if (system := self.settings.get("system")) is not None:
            changes.append(f"the system message {quoted(system)}" if system else "no system message")
        if lender := self.settings.get("chat_template"):
            changes.append(f"the template of {quoted(lender)}")
        return words + (f" (with {listed(changes)})" if changes and "chat" in used else "")

    def sampled(self) -> str:
        """A sentence, if a sample may have been drawn."""
        if not any(self.settings.get(name) for name in ("limit", "train_limit", "per_cell")):
            return ""
        return f"Where a set was sampled, the sample was drawn with seed {self.settings.get('sample_seed', 0)}."

    def gaps(self, table: str) -> str:
        """A sentence, if the models, formats, sets and methods were not fully crossed."""
        rows = self.tables[table].filter(["model", "prompt_format", "dataset", "method"]).drop_duplicates()
        if len(rows) == rows.nunique().prod():
            return ""
        return f"Not every combination of these was run: {table}.csv lists those that were."

    def verdicts(self, bound: str = "") -> str:
        bound = bound or f"{100 * self.bound:g}% of the measure's scale"
        return (
            f"A result that is not significant counts as no effect only if its whole interval lies within {bound}, and "
            "otherwise as inconclusive."
        )


def _precision(facts: Mapping[str, Any]) -> str:
    if "base_url" in facts:
        return ", served through an API"
    if "dtype" not in facts:
        return ", whose answers came from a file" if "source" in facts else ""
    return f", run in {facts['dtype']}" + (f" with {facts['quantized']} weights" if "quantized" in facts else "")
