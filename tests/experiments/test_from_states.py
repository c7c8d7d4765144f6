"""The three analyses on plain arrays with a planted answer."""

import html
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import pragmaprobe as pp
from pragmaprobe.findings.crossover import crossover_finding
from tests import pages, planted

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = planted.labels(20)
FALLING = [0, 6, 6, 1, 1]
BLAND = [f"some words {'ab'[row // 4 % 2]} only{row}" for row in range(len(LABELS))]
"""Texts that tell nothing of either factor."""


def constant_first(values):
    values[:, 0] = 1
    return values


BASE = constant_first(planted.states(LABELS, FALLING, 1))
TUNED = constant_first(planted.states(LABELS, FALLING, [0, 1, 1, 6, 6]))


@pytest.fixture(scope="module")
def crossing():
    untrained = constant_first(planted.states(LABELS, [0] * 5, seed=1))
    labels = LABELS.assign(text=BLAND)
    return pp.crossover_from_states({"base": BASE, "tuned": TUNED}, labels, untrained=untrained)


def test_a_planted_crossover_is_claimed_for_the_model_that_has_it(crossing):
    claims = crossing.tables["crossovers"].query("space == 'standardised'").set_index("model")
    assert claims["claimed"].to_dict() == {"base": False, "tuned": True}
    assert claims.loc["tuned", ["layer", "low", "high"]].tolist() == [3, 3, 3]
    assert "No crossover can be claimed for base" in crossing.finding
    assert "intent overtakes form at layer 3 [3, 3]" in crossing.finding
    controls = crossing.tables["controls"].set_index("model")["survives"]
    assert controls["tuned"].tolist() == [True] * 7 and controls["base"].isna().all()


def test_a_crossover_that_words_an_untrained_model_and_the_base_share_survives_none_of_them():
    labels = LABELS.assign(text=LABELS["intent"] + " " + BLAND)
    result = pp.crossover_from_states({"base": TUNED, "tuned": TUNED}, labels, untrained=TUNED)
    assert result.tables["controls"].query("model == 'tuned' and kind == 'baseline'")["survives"].tolist() == [0, 0, 0]
    assert "does not survive the bag of words, the untrained model and the base model" in result.finding


def test_a_rival_with_intent_ahead_at_every_layer_has_no_crossover_and_is_still_not_survived():
    ahead = planted.states(LABELS, 1, [6] * 5, seed=1)
    result = pp.crossover_from_states({"base": ahead, "tuned": TUNED}, LABELS, untrained=ahead)
    assert result.tables["crossovers"].groupby("model")["claimed"].any().to_dict() == {"base": False, "tuned": True}
    assert "does not survive the untrained model and the base model" in result.finding
    assert "there is no verdict from the bag of words" in result.finding


@pytest.mark.parametrize("seed", range(3))
def test_words_that_give_intent_away_but_put_form_far_ahead_veto_nothing(seed):
    form = (LABELS["form"] == "declarative").map({True: "it is so", False: "does one know"})
    intent = (LABELS["intent"] == "request").map({True: " please ", False: " "})
    tables = pp.crossover_from_states(TUNED, LABELS.assign(text=form + intent + BLAND), seed=seed).tables
    assert tables["baseline_probes"]["accuracy"].eq(1).all()
    assert tables["controls"].query("control == 'the bag of words'")["survives"].tolist() == [True]


def test_an_advantage_is_the_models_gap_less_the_rivals(crossing):
    gaps = crossing.tables["leads"].query("space == 'standardised'").pivot(index="layer", columns="model", values="gap")
    found = crossing.tables["advantages"].query("rival == 'base'")["advantage"]
    np.testing.assert_allclose(found, gaps["tuned"] - gaps["base"], atol=1e-6)


def test_a_verdict_on_which_seeds_disagree_is_not_given(crossing):
    controls = crossing.tables["controls"]
    other = controls.assign(seed=1, survives=controls["survives"] & (controls["control"] != "the bag of words"))
    said = crossover_finding(crossing.tables | {"controls": pd.concat([controls, other])}, ["form", "intent"])
    assert "the seeds disagree about the bag of words" in said and said.count("bag of words") == 1


def test_the_finding_gives_the_layers_at_which_other_views_cross(crossing):
    assert "A crossover shows in 2 of 2 other views, at layer 3." in crossing.finding
    [base] = crossing.tables["controls"].query("control == 'the base model'")["detail"]
    assert base == "intent leads at layers 3-4; by more than in this rival at layers 3-4"


def test_a_null_that_can_move_few_labels_is_skipped_and_not_failed():
    direct = (LABELS["form"] == "declarative") == (LABELS["intent"] == "assertive")
    kept = (LABELS["group"] < 2) | (direct == (LABELS["group"] % 2 == 0))
    result = pp.crossover_from_states(TUNED[kept], LABELS[kept])
    assert "nulls" not in result.tables and "too few labels can be swapped" in result.page.html


def test_the_paper_is_quoted_only_for_its_own_design(crossing):
    assert "finds it below zero" in crossing.page.html and "from rank 6 to 1" in crossing.page.html
    swapped = pp.crossover_from_states(
        {"a": BASE[:, 1], "b": TUNED[:, 1]}, LABELS, factors=["intent", "form"]
    ).page.html
    assert "finds it below zero" not in swapped and "From request / declarative to request / interrogative" in swapped
    binary = pp.crossover_from_states(BASE[:, 1], grid(20, a=[0, 1], b=[0, 1])).page
    [ranks] = [each for each in binary.sections[1].exhibits if each.caption.startswith("From 0 / 1 to 1 / 1")]
    assert len(ranks.content) == 1 and "paper" not in ranks.caption


def test_the_papers_change_is_the_difference_of_each_models_lead(crossing):
    relative = crossing.tables["distances"].query("space == 'pca' and layer == 4")
    relative = relative.pivot(index="model", columns="factor", values="relative")
    lead = relative["intent"] - relative["form"]
    [row] = (
        crossing.tables["distance_changes"]
        .query("space == 'pca' and layer == 4 and measure == 'relative' and factor == 'intent - form'")
        .to_dict("records")
    )
    assert row["change"] == pytest.approx(lead["tuned"] - lead["base"]) and 0 < row["low"] < row["change"]
    assert f"a change of {row['change']:+.2f} [{row['low']:+.2f}, {row['high']:+.2f}]" in crossing.finding


def test_a_layer_of_one_vector_is_shown_as_undefined(crossing):
    assert crossing.tables["distances"].groupby("layer")["defined"].all().tolist() == [False, *[True] * 4]
    assert "Undefined in base (given), where every sentence has the same state: layer 0." in crossing.page.html
    assert pages.slider(crossing.page.html)["planes"][0]["layers"]["0"] is None
    pages.assert_presentable(crossing)


def test_a_result_gives_frames_and_figures_and_shows_in_a_notebook(crossing):
    assert all(isinstance(table, pd.DataFrame) for table in crossing.tables.values())
    assert {"scatter", "bars", "crossover"} <= {name for name, f in crossing.figures.items() if isinstance(f, Figure)}
    frame = crossing._repr_html_()
    assert frame.startswith("<iframe") and crossing.page.html in html.unescape(frame) and crossing.report is None


def grid(groups, **levels):
    cells = pd.MultiIndex.from_product([range(groups), *levels.values()], names=["group", *levels])
    return cells.to_frame(index=False)


DESIGNS = {
    "one factor": (grid(6, tone=["rude", "kind"]), "With one factor there is no crossover"),
    "three factors": (grid(4, a=["x", "y", "z"], b=["p", "q"], c=[1, 2]), "the first two factors, a and b"),
    "unbalanced, with no groups": (planted.unbalanced([12, 3, 4, 9]), "No crossover can be claimed"),
    "two groups": (planted.labels(2), "No intervals, and so no tests"),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_every_analysis_takes_any_crossed_design(design):
    labels, said = DESIGNS[design]
    base, tuned = np.random.default_rng(0).standard_normal((2, len(labels), 2, 6))
    result = pp.crossover_from_states({"base": base, "tuned": tuned}, labels)
    assert said in pages.words(result.page.html)
    pages.assert_presentable(result)
    pages.assert_presentable(pp.probe_from_states(base, labels))
    pages.assert_presentable(pp.compare_from_states({"base": base, "tuned": tuned}, labels))


def test_states_that_never_vary_give_no_claim_and_no_warning():
    flat = {"base": np.ones((len(LABELS), 4)), "tuned": np.ones((len(LABELS), 4))}
    results = [run(flat, LABELS) for run in (pp.crossover_from_states, pp.probe_from_states, pp.compare_from_states)]
    for result in results:
        pages.assert_presentable(result)
    assert not results[0].tables["crossovers"]["claimed"].any()
    assert results[1].tables["probes"]["accuracy"].eq(0.5).all()
    assert "the same states at every layer" in results[2].finding


def test_the_probes_finding_rests_on_the_whole_curve_and_the_last_layer_and_not_the_best():
    result = pp.probe_from_states(planted.states(LABELS, 3, [0, 12, 0]), LABELS)
    curve = result.tables["probes"].query("probe == 'linear' and split == 'group' and factor == 'intent'")
    assert curve["above_chance"].tolist() == [False, True, False] and curve["accuracy"].iloc[1] == 1
    assert "above chance at layer 1;" in result.finding and "100" not in result.finding
    assert f"at the last layer it scores {100 * curve['accuracy'].iloc[-1]:.0f} [" in result.finding


def test_cue_dominance_follows_the_larger_effect():
    result = pp.probe_from_states(planted.states(LABELS, [12, 0], [0, 12]), LABELS)
    assert result.tables["cues"]["share"].tolist() == [0, 1, 0, 1]


def test_cue_dominance_guesses_no_direct_acts_and_names_those_that_it_is_given():
    labels = LABELS.replace({"declarative": "imperative", "assertive": "question"})
    assert "cues" not in pp.probe_from_states(BASE[:, 1], labels).tables
    page = pp.probe_from_states(BASE[:, 1], labels, direct="imperative=request").page.html
    assert "trains on the cells imperative / request and interrogative / question" in page


def test_rows_that_repeat_a_text_are_held_out_together():
    labels = planted.unbalanced([40] * 4).assign(text=[f"sentence {row // 4}" for row in range(160)])
    result = pp.probe_from_states(np.random.default_rng(0).standard_normal((40, 64)).repeat(4, axis=0), labels)
    assert not result.tables["probes"]["above_chance"].any() and "count as one group with it: 120" in result.page.html


def test_states_that_only_know_the_frame_fail_on_unseen_frames_and_have_no_selectivity():
    labels = planted.labels(24, frames=6)
    by_frame = np.eye(24)[labels["frame"]]
    tables = pp.probe_from_states(by_frame, labels).tables
    scores = tables["probes"].query("probe == 'linear' and factor == 'intent'").set_index("split")
    assert scores.loc["group", "accuracy"] > 0.9 and not scores.loc["frame", "above_chance"]
    assert not tables["selectivity"]["reliable"].any()


def test_an_advantage_is_the_probes_accuracy_less_the_baselines():
    values, untrained = planted.states(LABELS, 0, [0, 8]), planted.states(LABELS, [0, 0], seed=1)
    tables = pp.probe_from_states(values, LABELS, untrained=untrained).tables
    view = "probe == 'linear' and split == 'group' and factor == 'intent'"
    own, rival, lead = (tables[name].query(view) for name in ("probes", "baseline_probes", "advantages"))
    np.testing.assert_allclose(lead["advantage"], own["accuracy"].to_numpy() - rival["accuracy"].to_numpy(), atol=1e-9)
    assert lead["reliable"].tolist() == [False, True]


def test_a_shared_offset_breaks_transfer_until_it_is_recentred_and_leaves_cka_alone():
    base = planted.states(LABELS, 0, [10])
    tuned = base + 20 * np.resize([1, -1], 16)
    tables = pp.compare_from_states({"base": base, "tuned": tuned}, LABELS).tables
    [similarity] = tables["similarity"].to_dict("records")
    assert similarity["cka"] == pytest.approx(1)
    assert similarity["shift"] == pytest.approx(np.mean(80 / np.linalg.norm(base, axis=-1)))
    probes = tables["probe_changes"].set_index("factor").loc["intent"]
    assert probes[["base_accuracy", "accuracy", "transfer", "recentred"]].tolist() == [1, 1, 0.5, 1]
    assert tables["directions"].set_index("factor").loc["intent", "shift_cosine"] > 0.95
    assert not tables["distance_changes"]["reliable"].any()


@pytest.mark.parametrize(
    ("other", "options", "base_layers"),
    [(TUNED[:, ::2, :8], {}, [0, 2, 4]), (TUNED, {"same_basis": False}, [0, 1, 2, 3, 4])],
    ids=["another shape", "trained apart"],
)
def test_models_whose_dimensions_do_not_correspond_get_what_is_still_valid(other, options, base_layers):
    result = pp.compare_from_states({"base": BASE, "other": other}, LABELS, **options)
    similarity, probes = result.tables["similarity"], result.tables["probe_changes"]
    assert similarity["base_layer"].tolist() == base_layers and similarity["cka"][1:].notna().all()
    assert similarity["shift"].isna().all() and probes["transfer"].isna().all() and probes["change"].notna().all()
    assert "directions" not in result.tables and set(result.tables["distance_changes"]["measure"]) == {"relative"}
    assert "dimensions do not correspond" in result.page.html
    pages.assert_presentable(result)


def test_checkpoints_that_differ_in_seed_form_one_condition_with_students_interval():
    base = planted.states(LABELS, [3])
    states = {"base": base, "dpo-seed1": 1.1 * base, "dpo-seed2": 1.3 * base, "a": 2 * base, "b": 2 * base}
    result = pp.compare_from_states(states, LABELS, condition="sft=[ab]")
    shifts = result.tables["conditions"].query("measure == 'shift'").set_index("condition")
    assert shifts.index.tolist() == ["dpo-seed*", "sft"]
    assert shifts.loc["dpo-seed*", ["mean", "high"]].tolist() == pytest.approx([0.2, 0.2 + 12.706 * 0.1], abs=1e-3)
    pages.assert_presentable(result)


def as_states(values, **facts):
    plain = pp.States(values, tuple(range(values.shape[1])), "m", "chat", "last", False)
    return replace(plain, **facts)


def test_tensors_and_captured_layers_in_any_order_are_taken_as_they_are():
    values = planted.states(LABELS, 0, [0, 12])
    tensor = torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)
    for states, best in ((tensor, 1), (as_states(values, layers=(9, 4)), 4)):
        assert f"above chance at layer {best};" in pp.probe_from_states(states, LABELS).finding


def test_states_of_other_texts_than_the_labels_are_refused():
    texts = tuple(f"sentence {row}" for row in range(80))
    states, labels = as_states(BASE, texts=texts), LABELS.assign(text=texts)
    with pytest.raises(pp.PragmaprobeError, match="states are of 'sentence 0', and the labels of 'sentence 79'"):
        pp.probe_from_states(states, labels[::-1])
    with pytest.raises(pp.PragmaprobeError, match="differ in position"):
        pp.probe_from_states(states, labels, untrained=replace(states, position="mean"))


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (BASE[1:], "an item for each of the 80 rows"),
        (BASE * np.nan, "NaN or infinity"),
        ([["a"]] * 80, "not an array of numbers"),
        ({}, "no states"),
        ({"a": as_states(BASE), "b": as_states(BASE, prompt_format="raw")}, "differ in prompt_format"),
        ({"a": as_states(BASE), "b": as_states(BASE[:, :2], layers=(2, 4))}, "different layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_states_that_do_not_fit_are_refused_with_the_cause(states, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.crossover_from_states(states, LABELS)
