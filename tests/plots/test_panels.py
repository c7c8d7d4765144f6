"""What each panel draws, against the tables."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color
from numpy.testing import assert_array_equal

import pragmaprobe as pp

MARKER = "claimed crossover, with its interval"


def lines(ax, label):
    return [line for line in ax.lines if line.get_label() == label]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_drawn(ax, label, rows, value, *ends, scale=1, x="layer", number=0):
    """The line has the rows' values, and a band of its colour has their interval's ends."""
    line = lines(ax, label)[number]
    assert len(rows)
    assert_array_equal(line.get_xydata(), np.c_[rows[x], scale * rows[value]])
    if ends:
        corners = {(place, scale * end) for place, *both in rows[[x, *ends]].dropna().to_numpy() for end in both}
        own = [band for band in ax.collections if same_color(band.get_facecolor()[0][:3], line.get_color())]
        assert corners in [{tuple(point) for path in band.get_paths() for point in path.vertices} for band in own]


def also(tables, columns, **key):
    """The tables with a copy of their rows, put first, under another seed or format, and with other values."""

    def doubled(table):
        moved = {column: table[column] + 0.25 for column in columns if column in table}
        return pd.concat([table.assign(**key, **moved), table], ignore_index=True)

    return {name: doubled(table) if set(key) <= set(table) else table for name, table in tables.items()}


@pytest.mark.parametrize(
    ("measure", "columns"),
    [
        (None, ("relative", "low", "high")),
        ("distance", ("distance", "distance_low", "distance_high")),
        ("cross_validated", ("cross_validated", "cv_low", "cv_high")),
    ],
)
def test_crossover_draws_the_named_view_under_the_users_labels(crossing, measure, columns):
    options = {"labels": {"form": "Syntax"}, "colors": {"intent": "red"}}
    ax = pp.plots.crossover(crossing, model="lab/stays", space="full", measure=measure, **options)
    rows = crossing.tables["distances"].query("model == 'lab/stays' and space == 'full'")
    assert_drawn(ax, "Syntax", rows.query("factor == 'form'"), *columns)
    assert_drawn(ax, "intent", rows.query("factor == 'intent'"), *columns)
    assert legend(ax) == ["Syntax", "intent"] and lines(ax, "intent")[0].get_color() == "red"


def test_the_marker_stands_at_the_planted_crossover_and_nowhere_else(crossing):
    ax = pp.plots.crossover(crossing)
    found = crossing.tables["crossovers"].query("model == 'lab/crosses' and space == 'standardised'").iloc[0]
    ((marker,), (span,)) = lines(ax, MARKER), ax.patches
    assert list(marker.get_xdata()) == [2, 2]
    assert (span.get_x(), span.get_x() + span.get_width()) == (found["low"], found["high"])
    for options in ({"model": "stays"}, {"untrained": True}, {"marker": False}):
        assert not lines(pp.plots.crossover(crossing, **options), MARKER)


def test_the_gap_has_the_band_over_all_layers_and_the_untrained_model_its_own_rows(crossing):
    ax = pp.plots.crossover(crossing, measure="gap", labels={"form": "Syntax"})
    view = "model == 'lab/crosses' and space == 'standardised'"
    assert_drawn(ax, ax.lines[0].get_label(), crossing.tables["leads"].query(view), "gap", "band_low", "band_high")
    assert ax.get_ylabel().startswith("intent \N{MINUS SIGN} Syntax")
    rows = crossing.tables["baseline_distances"].query(f"{view} and baseline == 'untrained' and factor == 'form'")
    assert_drawn(pp.plots.crossover(crossing, untrained=True), "form", rows, "relative", "low", "high")


def test_the_default_is_the_first_model_in_chat_and_the_standardised_space_at_its_lowest_seed(stored):
    tables = also(also(stored["crossover"], ["relative"], seed=7), ["relative"], prompt_format="raw")
    rows = tables["distances"].query("model == 'model' and space == 'standardised' and factor == 'form'")
    ax = pp.plots.crossover(tables)
    assert_drawn(ax, "form", rows.query("prompt_format == 'chat' and seed == 0"), "relative", "low", "high")
    assert ax.get_title() == "model, chat" and "undefined" in legend(ax)
    ax = pp.plots.crossover(tables, prompt_format="raw", seed=7)
    assert_drawn(ax, "form", rows.query("prompt_format == 'raw' and seed == 7"), "relative")


def test_a_single_factor_has_its_plain_distance(crossing):
    rows = crossing.tables["distances"].query("factor == 'form'")
    shown = rows.query("model == 'lab/crosses' and space == 'standardised'")
    assert_drawn(pp.plots.crossover({"distances": rows}), "form", shown, "distance", "distance_low", "distance_high")


def test_probes_shows_every_factor_on_the_findings_split_with_its_baselines(probed):
    ax = pp.plots.probes(probed)
    assert "unseen frames" in probed.finding and "unseen frames" in ax.get_title().replace("\n", " ")
    for factor in ("form", "intent"):
        view = f"probe == 'linear' and split == 'frame' and factor == '{factor}'"
        rows, rivals = probed.tables["probes"].query(view), probed.tables["baseline_probes"].query(view)
        assert_drawn(ax, f"{factor}, linear probe", rows, "accuracy", "low", "high", scale=100)
        assert_drawn(ax, f"{factor}, untrained model", rivals.query("baseline == 'untrained'"), "accuracy", scale=100)
        words = rivals.query("baseline == 'bag of words'")["accuracy"].item()
        assert lines(ax, f"{factor}, bag of words")[0].get_ydata()[0] == 100 * words
    assert lines(ax, "chance")[0].get_ydata()[0] == 50


@pytest.mark.parametrize(
    ("measure", "table", "columns", "scale"),
    [
        ("selectivity", "selectivity", ("selectivity", "low", "high"), 100),
        ("cues", "cues", ("share", "low", "high"), 100),
        ("compression", "code_lengths", ("compression",), 1),
    ],
)
def test_probes_draws_its_other_measures(probed, measure, table, columns, scale):
    rows = probed.tables[table].query("factor == 'intent'")
    rows = rows.query("probe == 'linear'") if "probe" in rows else rows
    ax = pp.plots.probes(probed, measure=measure, factor="intent")
    assert_drawn(ax, "intent, linear probe", rows, *columns, scale=scale)


def test_a_factor_keeps_its_colour_and_its_own_chance(probed):
    alone = pp.plots.probes(probed, factor="intent", split="group", probe="mass_mean", baselines=False)
    rows = probed.tables["probes"]
    shown = rows.query("factor == 'intent' and split == 'group' and probe == 'mass_mean'")
    assert_drawn(alone, "intent, mass-mean probe", shown, "accuracy", "low", "high", scale=100)
    assert legend(alone) == ["intent, mass-mean probe", "chance"]
    both = pp.plots.probes({"probes": rows.assign(chance=np.where(rows["factor"] == "form", 0.5, 0.25))})
    assert alone.lines[0].get_color() == lines(both, "intent, linear probe")[0].get_color()
    assert [lines(both, f"chance for {name}")[0].get_ydata()[0] for name in ("form", "intent")] == [50, 25]


def points(ax):
    """Each arm's values, with the ends of their intervals."""
    marks = [line for line in ax.lines if line.get_marker() == "o"]
    return {
        tick.get_text(): [[value, *bar[:, 1]] for value, bar in zip(mark.get_ydata(), bars.get_segments(), strict=True)]
        for tick, mark, bars in zip(ax.get_xticklabels(), marks, ax.collections, strict=True)
    }


def test_depth_draws_each_arms_seeds_side_by_side_and_the_base_once(stored):
    depth = stored["tuning-study"]["depth"]
    second = depth.assign(seed=1, value=depth["value"].where(depth["layers"] == "base", 0.625))
    tables = stored["tuning-study"] | {"depth": pd.concat([depth, second])}

    def expected(query, columns, scale):
        return (scale * tables["depth"].query(query)[columns]).to_numpy().tolist()

    ax, level = pp.plots.depth(tables, labels={"SFT": "Supervised"}), ["value", "low", "high"]
    assert points(ax) == {
        "base": expected("metric == 'accuracy' and objective == 'base' and seed == 0", level, 100),
        "DPO": expected("metric == 'accuracy' and objective == 'dpo'", level, 100),
        "Supervised": expected("metric == 'accuracy' and objective == 'sft'", level, 100),
    }
    assert lines(ax, "chance")[0].get_ydata()[0] == 50
    change = ["difference", "difference_low", "difference_high"]
    assert points(pp.plots.depth(tables, metric="margin", change=True, seed=0)) == {
        arm.upper(): expected(f"metric == 'margin' and objective == '{arm}' and seed == 0", change, 1)
        for arm in ("dpo", "sft")
    }


def test_depth_names_arms_by_their_layers_and_keeps_judges_apart(stored):
    judged = stored["layer-depth"]["depth"].query("metric == 'entailment'")
    tables = {"depth": pd.concat([judged, judged.assign(rule="second", value=0.125)])}
    ax = pp.plots.depth(tables, metric="entailment", rule="second")
    assert {arm: [row[0] for row in rows] for arm, rows in points(ax).items()} == {"base": [0.125], "2-3": [0.125]}
    assert "second" in ax.get_title()


def test_shift_draws_a_sweeps_test_questions_with_a_line_for_each_seed(stored):
    tables = also(stored["tuning-study"], ["shift", "low", "high"], seed=1)
    ax = pp.plots.shift(tables)
    for number, seed in enumerate((1, 0)):
        rows = tables["shift"].query(f"objective == 'sft' and seed == {seed}")
        assert_drawn(ax, "SFT", rows, "shift", "low", "high", number=number)
    assert legend(ax) == ["DPO", "SFT"] and len(pp.plots.shift(tables, seed=1).lines) == 2


def test_shift_draws_all_checkpoints_at_one_seed_with_the_noise_floor(stored):
    tables = also(also(stored["compare"], ["shift"], seed=3), ["shift"], prompt_format="raw")
    tables |= also({"similarity": tables["similarity"]}, ["shift"], model="runs/later")
    ax, view = pp.plots.shift(tables, labels={"runs/later": "Later"}), "prompt_format == 'chat' and seed == 0"
    for label, model in (("Later", "runs/later"), ("other", "other")):
        rows = tables["similarity"].query(f"{view} and model == '{model}'")
        assert_drawn(ax, label, rows, "shift", "shift_low", "shift_high")
    assert_drawn(ax, "noise floor (float32)", tables["noise_floor"].query(view), "shift")
    alone = pp.plots.shift(tables, model="other")
    assert len(ax.lines) == 3 and alone.lines[0].get_color() == lines(ax, "other")[0].get_color()


@pytest.mark.parametrize(
    ("study", "label", "query"),
    [
        ("compare", "other", "seed == 0"),
        ("layer-depth", "2-3", "seed == 0"),
        ("tuning-study", "SFT", "objective == 'sft'"),
        ("refgame", "DPO", "seed == 0"),
    ],
)
def test_similarity_draws_every_study_that_measures_it(stored, study, label, query):
    rows = stored[study]["similarity"].query(query)
    assert_drawn(pp.plots.similarity(stored[study]), label, rows, "cka")
    assert_drawn(pp.plots.similarity(stored[study], measure="cka_standardised"), label, rows, "cka_standardised")


def test_trajectory_follows_intent_at_the_last_layer_or_what_is_named(stored):
    tables = stored["tuning-study"]
    rows = tables["dynamics"].query("objective == 'dpo' and factor == 'intent' and measure == 'relative'")
    assert_drawn(pp.plots.trajectory(tables), "DPO", rows.query("layer == 3"), "value", x="step")
    ax = pp.plots.trajectory(tables, factor="form", layer=2, measure="accuracy", change=True)
    rows = tables["dynamics"].query("objective == 'sft' and factor == 'form' and measure == 'accuracy' and layer == 2")
    assert_drawn(ax, "SFT", rows, "change", "low", "high", scale=100, x="step")


def test_the_pages_figure_holds_the_same_panels(crossing):
    def drawn(ax):
        return [line.get_xydata().tolist() for line in ax.lines]

    upper, *_, lower = (ax for ax in crossing.figures["crossover"].axes if ax.get_subplotspec().is_first_col())
    assert drawn(upper) == drawn(pp.plots.crossover(crossing))
    assert drawn(lower) == drawn(pp.plots.crossover(crossing, measure="gap"))
