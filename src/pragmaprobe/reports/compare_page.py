"""The compare study's page, laid out from its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.checkpoint_names import without_step
from pragmaprobe.data.tidy import FROM_CONTEXT, WITHOUT_CONTEXT, Tables, rows_of, where
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports.change_exhibits import change_exhibits
from pragmaprobe.reports.checkpoint_views import at_its_step, in_formats, series_names, tested_runs
from pragmaprobe.reports.gain_exhibits import context_exhibits, flip_exhibits, pair_exhibit
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.path_exhibits import contrast_exhibits, path_exhibits
from pragmaprobe.reports.sources import design_section, sources_section
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, intervals, last_layer, percent, verdict_columns

_LIMITS = (
    "These measures show how the states changed, not that the model's behaviour follows them.",
    "Shift, direction and transfer assume that the models descend from one set of weights. Two models of one "
    "architecture that were trained apart pass that check, and those measures mean nothing for them.",
    "One checkpoint's bands against the base cover the draw of the sentences, at all layers at once, and are not "
    "corrected for the number of checkpoints. A condition's interval is across its runs.",
    "With one run of each model, a difference may be that of two seeds. Two runs of each would say little about how "
    "seeds vary, so their tests are cautious, and a third run narrows them much.",
    "The noise floor is the shift between two runs of the base that differ only in batching. A shift near it is "
    "rounding, and a layer that differs by no more than rounding has no change.",
    VERDICTS,
)
_OWN_TRAINING = (
    "Only a model that pragmaprobe tuned records its training questions. For any other, make sure that the test "
    "questions were not among them."
)
_METHOD = "CKA follows Kornblith et al. (2019), with the unbiased HSIC of Song et al. (2012)."


def compare_page(
    tables: Tables,
    finding: str,
    base: str,
    conditions: Mapping[str, str],
    notes: Sequence[str],
    record: Mapping[str, Any] | None,
) -> Page:
    labels = series_names(base, conditions)
    palette, sections = model_colours(dict.fromkeys(labels[name] for name in conditions.values())), []
    with house_style():
        for prompt_format, own in in_formats(tables, base, conditions).items():
            suffix, has_steps = f"-{prompt_format}", _has_steps(own)
            contrasts = rows_of(own, "model_contrasts")
            between = list(contrast_exhibits(contrasts, labels[base], suffix)) if len(contrasts) else []
            paths = list(path_exhibits(own["dynamics"], palette, suffix)) if has_steps else []
            layers = [*change_exhibits(own, palette, suffix), _summary(own["similarity"])]
            sections += [
                Section(f"Paths through training, {prompt_format}", paths),
                Section(f"Models against each other, {prompt_format}", between),
                Section(f"Answers, {prompt_format}", list(_answers(own, labels[base]))),
                Section(f"Against {labels[base]}{' at the last step' if has_steps else ''}, {prompt_format}", layers),
            ]
    limits = [*_LIMITS, *([_OWN_TRAINING] if "answers" in tables else [])]
    closing = [
        design_section(tables, notes),
        Section("Limits", points=limits),
        sources_section(_by_run(record), _METHOD),
    ]
    return Page("pragmaprobe: checkpoints against their base", finding, [*sections, *closing])


def _has_steps(tables: Tables) -> bool:
    """Beyond the base's, and one other."""
    rows = rows_of(tables, "dynamics")
    return bool(len(rows)) and rows.groupby(["series", "run"])["step"].nunique().max() > 2


def _answers(tables: Tables, base: str) -> Iterator[Exhibit]:
    if rows_of(tables, "contrasts").empty:
        return
    contrasts = tables["contrasts"][~tables["contrasts"]["metric"].isin([WITHOUT_CONTEXT, FROM_CONTEXT])]
    before = where(tables["accuracy"], series=base)[["dataset", "metric", "value"]]
    before = contrasts[["dataset", "metric"]].merge(before)["value"].to_numpy()
    table = {
        "Test set": contrasts["dataset"],
        "Metric": contrasts["metric"].str.replace("_", " "),
        "Model": [at_its_step(row) for _, row in contrasts.iterrows()],
        "Base (%)": percent(before),
        "Tuned (%)": percent(before + contrasts["difference"]),
        "Change (points)": intervals(contrasts, ["difference", "joint_low", "joint_high"], "+z.1f", 100),
    }
    caption = (
        "Each model against the base, at the last step that all its runs have. Options are ranked by mean "
        "log-probability per token. The 95% intervals are over seeds and items, and the exact test is over "
        "items. An effect needs both."
    )
    yield Exhibit(caption, pd.DataFrame(table | verdict_columns(contrasts)))
    yield from context_exhibits(tables["contrasts"])
    if len(pairs := rows_of(tables, "pair_tests")):
        yield pair_exhibit(pairs)
    runs = tested_runs(tables)
    yield from flip_exhibits(tables["flips"].merge(runs), runs)


def _by_run(record: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """With one entry for all the checkpoints of a run."""
    return record and {**record, "models": {without_step(name): facts for name, facts in record["models"].items()}}


def _summary(similarity: pd.DataFrame) -> Exhibit:
    rows = last_layer(similarity)
    table = {
        "Model": [", ".join(filter(None, names)) for names in zip(rows["model"], rows["folder"], strict=True)],
        "CKA": intervals(rows, ["cka"], ".3f"),
        "CKA, standardised": intervals(rows, ["cka_standardised"], ".3f"),
        "Shift": intervals(rows, ["shift", "shift_low", "shift_high"], ".3g"),
    }
    return Exhibit("The last layer.", pd.DataFrame(table))
