"""The page of the referential game."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, ci_columns, short_names, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import GREY, LEVEL_COLOURS, colours
from pragmaprobe.reports import depth_figures
from pragmaprobe.reports.change_exhibits import change_exhibits
from pragmaprobe.reports.forest import forest, marks, row_height
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.refgame_gallery import rounds_exhibit
from pragmaprobe.reports.search_exhibit import search_exhibit
from pragmaprobe.reports.sources import headed, model_line, settings_line, spelled_out
from pragmaprobe.reports.style import finish, house_style, panels
from pragmaprobe.reports.views import VERDICTS, interval, intervals, verdict_columns

SHOWN_PAIRS = 8
_KINDS = {
    "exact": "checks a caption's words for colour, shape and place against the scene. It ignores counts, relations "
    "and negation, and so favours the scenes' own wording. Its score is log p(scene | caption): a caption that says "
    "nothing beats one with any error.",
    "clip": "is OpenCLIP's {source}. Its score is 100 times the cosine of the caption with the image.",
    "likelihood": "scores the log odds of the target, by the caption's likelihood over the pool. These tend to grow "
    "with a caption's length, and can be high for one that is false. A model may find its own captions the easiest.",
}


def refgame_page(
    tables: Tables, finding: str, record: Mapping[str, Any], roles: Mapping[str, str], thumbnails: Mapping[str, str]
) -> Page:
    """With no thumbnails, the page shows no round and no caption."""
    seed = tables["recall"]["seed"].min()
    own = {name: where(table, seed=seed) if "seed" in table else table for name, table in tables.items()}
    # In this order, DPO and SFT have the colours that they have in the other studies.
    similarity, training = (
        tables[name].assign(series=tables[name]["speaker"]).sort_values("series", kind="stable")
        for name in ("similarity", "training")
    )
    tuned = colours(training["series"].unique())
    with house_style():
        sections = [
            Section("Does the listener find the image?", _recall(own["recall"], tuned), _listeners(own, record, roles)),
            Section("Whose caption is better?", [_wins(own["wins"])]),
            Section("The rounds", [rounds_exhibit(own, thumbnails)] if thumbnails else []),
            Section("Inside the speaker", change_exhibits({**tables, "similarity": similarity}, tuned)),
            Section("Training", _training(tables, training, record)),
            _sources(tables, record),
        ]
    return Page("pragmaprobe: the referential game", finding, sections)


def _recall(recall: pd.DataFrame, tuned: Mapping[str, str]) -> list[Exhibit]:
    rows = []
    for (listener, kind, speaker), own in recall.groupby(["listener", "distractors", "speaker"], sort=False):
        first = own.iloc[0]
        levels = zip(own["k"], intervals(own, ("recall", "low", "high"), ".0f", 100), strict=True)
        rows.append(
            {"Listener": listener, "Distractors": kind, "Speaker": speaker}
            | {f"At {k} (%)": level for k, level in levels}
            | {"Change at 1": interval(100 * first[ci_columns("change")], "+.0f", ""), "Words": f"{first['words']:.1f}"}
            | {"Cut off (%)": f"{100 * first['cut_off']:.0f}"}
        )
    chances = ", ".join(f"{100 * row.chance:.1f}% at {row.k}" for row in recall.drop_duplicates("k").itertuples())
    caption = (
        f"Recall in pools of {recall['pool'].iloc[0]}, with 95% intervals over the {recall['n'].iloc[0]} targets. "
        f"Chance is {chances}. Changes are paired with the base, and not corrected. A longer caption can say more, "
        "so read each score beside its length."
    )
    table = _grouped(pd.DataFrame(rows))
    return [
        Exhibit("Recall, with 95% intervals.", _recall_figure(recall, tuned), "recall", tables=["recall"]),
        Exhibit(caption, table),
    ]


def _recall_figure(recall: pd.DataFrame, tuned: Mapping[str, str]) -> Figure:
    colour = {"base": GREY, "rerank": LEVEL_COLOURS[1], **tuned}
    palette = {speaker: colour[speaker] for speaker in recall["speaker"].unique()}
    kinds, names = recall["distractors"].unique(), short_names(recall["listener"].unique())
    labels = [f"at {k}" for k in recall["k"].unique()]
    figure, axes = panels(len(names), len(kinds), row_height(len(labels), len(palette)), sharex=True, sharey=True)
    for row, (listener, name) in zip(axes, names.items(), strict=True):
        for axis, kind in zip(row, kinds, strict=True):
            own = where(recall, listener=listener, distractors=kind)
            rows = own.assign(series=own["speaker"], label="at " + own["k"].astype(str))
            forest(axis, rows, "label", labels, ("recall", "low", "high"), palette)
            marks(axis, own.drop_duplicates("k")["chance"].tolist(), "chance", ":")
            axis.set_xlim(0, 100)
            title(axis, f"Listener: {name}", f"{kind} distractors")
    return finish(figure, "Recall (%)")


def _listeners(tables: Tables, record: Mapping[str, Any], roles: Mapping[str, str]) -> list[str]:
    recall, settings, facts = tables["recall"], record["settings"], record["listeners"]
    points = [
        f"The listener {name}{role}{',' if role else ''} {_KINDS[facts[name]['kind']].format(**facts[name])}"
        for name, role in roles.items()
    ]
    if settings["samples"]:
        points.append(
            f"rerank is the untuned base. It samples {settings['samples']} captions, and keeps the one that "
            f"{record['pairs_chosen_by']} resolves best in that very pool, which no other speaker sees. Only another "
            "listener is a fair test of it."
        )
    points.append(
        "Nearest distractors are the test images closest to the target in the speaker's frozen image features."
        if "nearest" in set(recall["distractors"])
        else "Skipped: nearest distractors, as the pool holds every test image, or the speaker's input does not."
    )
    if (cut := recall["cut_by_listener"].max()) > 0:
        points.append(f"Up to {cut:.0%} of a speaker's captions filled a listener's context, which drops any excess.")
    return points


def _wins(wins: pd.DataFrame) -> Exhibit:
    table = headed(wins[["listener", "distractors", "speaker", "versus"]]).assign(
        **{"Win rate (%)": intervals(wins, ("win_rate", "low", "high"), ".0f", 100), "Ties": wins["ties"]},
        Words=[f"{row.words:.1f} : {row.versus_words:.1f}" for row in wins.itertuples()],
        **verdict_columns(wins),
    )
    caption = (
        "The share of targets for which the listener scores the speaker's caption above its rival's, with a tie as a "
        "half. The exact sign test is corrected for the pairs of speakers under one listener and kind of distractor. "
        f"An exact or a CLIP score does not depend on the distractors. {VERDICTS}"
    )
    return Exhibit(caption, _grouped(table))


def _grouped(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(["Listener", "Distractors"], key=lambda names: pd.Series(pd.factorize(names)[0]))


def _training(tables: Tables, training: pd.DataFrame, record: Mapping[str, Any]) -> list[Exhibit]:
    facts = [
        "speaker",
        "seed",
        "lora",
        "layers",
        "trainable_parameters",
        "learning_rate",
        "pairs",
        "steps",
        "dropped_too_long",
    ]
    exhibits = [
        Exhibit(
            "Each step's batch, before its update.", depth_figures.training(training), "training", tables=["training"]
        ),
        Exhibit("The tuned speakers. The image encoder and its projection are frozen.", headed(tables["arms"][facts])),
    ]
    if "search" in tables:
        search, palette = tables["search"].rename(columns={"speaker": "series"}), colours(training["series"].unique())
        exhibits.insert(0, search_exhibit(search, palette, "recall at 1", "images"))
    if "chosen" in tables["pairs"]:
        caption = f"The first pairs, as {record['pairs_chosen_by']} chose them. All are in tables/pairs.csv."
        exhibits.append(Exhibit(caption, headed(tables["pairs"].head(SHOWN_PAIRS).round(2)), prose=True))
    return exhibits


def _sources(tables: Tables, record: Mapping[str, Any]) -> Section:
    points = [
        *(model_line(name, facts) for name, facts in record["models"].items()),
        *dict.fromkeys(entry["credit"] for sets in record["data"].values() for entry in sets.values()),
        settings_line(record),
        *(f"The recipe of {method}: {spelled_out(recipe)}." for method, recipe in record["recipes"].items()),
        (
            "The scores shown are the lowest seed's, and the tables hold them all."
            if tables["arms"]["seed"].nunique() > 1
            else ""
        ),
        "The game follows Wu et al. (2024). Captions are greedy, and states are the residual stream's at the "
        "prompt's last token. "
        "Intervals cover the draw of targets, and neither training nor the overlap of pools. Every number here is in "
        "tables/, and the versions and hashes are in run.json.",
    ]
    return Section("Method and sources", [Exhibit("The images.", headed(tables["data"]))], list(filter(None, points)))
