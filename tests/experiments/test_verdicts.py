"""Designs and states on which a careless test would find something that is not there."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import pragmaprobe as pp
from pragmaprobe.analysis.rounding import agree, varying
from pragmaprobe.analysis.tables.changes import paired_layers
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.pairs import KINDS
from pragmaprobe.evaluation.answer_contrasts import pair_tests
from pragmaprobe.interventions.effects.tests import effect_tests
from tests import pages, planted, tiny

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = planted.labels(12)
REQUESTS = (LABELS["intent"] == "request").to_numpy()


def test_one_group_that_holds_most_rows_gets_no_interval_and_the_page_says_why():
    labels = planted.labels(105).assign(group=lambda table: (table["group"] - 84).clip(lower=0))
    result = pp.probe_from_states(planted.states(labels, [0]), labels)
    assert result.tables["probes"]["low"].isna().all() and not result.tables["probes"]["above_chance"].any()
    assert "so unequal in size that they count for 1.5" in result.page.html


@pytest.mark.parametrize("error", [1e-7, 1e-6])
def test_states_that_differ_only_by_rounding_are_undefined(error):
    generator = np.random.default_rng(0)
    state = generator.normal(size=32) * np.r_[1e-4, np.ones(31)]
    values = (state + error * REQUESTS[:, None] * generator.normal(size=32)).astype(np.float32)
    assert len(np.unique(values, axis=0)) == 2
    result = pp.probe_from_states(values, LABELS)
    assert result.tables["probes"]["accuracy"].eq(0.5).all() and "the probes are undefined" in result.finding
    assert not pp.crossover_from_states(values, LABELS).tables["distances"]["defined"].any()


def test_rounding_is_judged_by_the_dtype_that_the_states_were_in():
    layer = np.random.default_rng(0).uniform(1, 2, (1, 16)).astype(np.float32).repeat(4, axis=0)
    narrow = (layer.view(np.uint32) >> 16 << 16).view(np.float32)
    step = np.float32(2**-7) * np.array([[0], [1], [0], [1]], dtype=np.float32)
    assert varying(layer + step).all() and not varying(narrow + step).any() and varying(narrow + 8 * step).all()
    assert agree(narrow, narrow + step) and not agree(layer, layer + step)


def test_layer_0_meets_only_layer_0():
    for count, base_count in np.ndindex(40, 40):
        paired = paired_layers(count + 2, base_count + 2)
        assert paired[0] == 0 and paired[1:].min() > 0 and paired[-1] == base_count + 1
    layers = planted.states(LABELS, 0, [0, 12])
    layers[:, 0] = 1
    states = {"shallow": layers[:, [0] + [1] * 16], "deep": layers[:, [0] + [1] * 32]}
    assert pp.compare_from_states(states, LABELS).tables["probe_changes"]["change"].eq(0).all()


@pytest.mark.parametrize("columns", [["Item"], []], ids=["with an item column", "without"])
def test_a_text_after_four_contexts_is_one_group(tmp_path, columns):
    cells = pd.MultiIndex.from_product([range(24), ["ironic", "literal"], ["chat", "letter"]])
    table = cells.to_frame(index=False, name=["Item", "irony", "format"])
    table["text"] = [f"It is {item} here." for item in table["Item"]]
    table["context"] = [f"She means {row}." for row in table.index]
    table[[*columns, "irony", "format", "text", "context"]].to_csv(tmp_path / "items.csv", index=False)
    tiny.network().save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    options = {"stimuli": tmp_path / "items.csv", "factor": ["irony", "format"], "out": tmp_path / "run", **tiny.EXACT}
    assert pp.probe(str(tmp_path / "model"), dry_run=True, **options).tables["data"]["groups"].eq(24).all()
    if not columns:
        result = pp.probe(str(tmp_path / "model"), **options)
        assert "The 96 sentences form 24 groups." in pages.words(result.page.html)
        assert "for irony on unseen groups" in result.finding and "for format on unseen groups" in result.finding


def test_an_accuracy_reliably_below_chance_is_flagged():
    generator = np.random.default_rng(0)
    twins = generator.normal(size=(100, 400)).repeat(2, axis=0) + 0.01 * generator.normal(size=(200, 400))
    assert "significantly below chance" in pp.probe_from_states(twins, {"mood": ["a", "b"] * 100}).finding


def test_a_probe_that_its_baseline_beats_is_called_worse_at_those_layers():
    moods, generator = np.array(["a", "b"] * 100), np.random.default_rng(0)
    noise = generator.normal(size=(200, 3, 8))
    untrained = noise + 5 * (moods == "a")[:, None, None] * np.array([0, 1, 1])[:, None]
    finding = pp.probe_from_states(noise, {"mood": moods}, untrained=untrained).finding
    assert "It is significantly worse than an untrained model at layers 1-2." in finding
    assert "worse" not in pp.probe_from_states(untrained, {"mood": moods}, untrained=noise).finding


def test_steps_of_one_run_get_no_interval_and_are_not_called_seeds():
    base = planted.states(LABELS, [3])
    states = {"base": base} | {f"dpo/checkpoint-{step}": base * (1 + step / 100) for step in (10, 20, 30)}
    result = pp.compare_from_states(states, LABELS, condition="dpo=dpo/*")
    assert "conditions" not in result.tables and set(result.tables["model_contrasts"]["runs"]) == {1}
    assert result.tables["dynamics"]["step"].unique().tolist() == [0, 10, 20, 30]


@pytest.mark.parametrize(("right", "wrong", "reliable"), [(25, 3, True), (0, 0, False), (30, 30, False)])
def test_using_the_context_is_more_pairs_both_right_than_both_wrong(right, wrong, reliable):
    outcomes = [(1, 1)] * right + [(0, 0)] * wrong + [(1, 0)] * (96 - right - wrong)
    rows = [(pair, kind, hit) for pair, hits in enumerate(outcomes) for kind, hit in zip(KINDS, hits, strict=True)]
    answers = pd.DataFrame(rows, columns=["cluster", "gold_type", "correct"])
    [row] = pair_tests(answers.assign(model="a", seed=0), ["model"])["pair_tests"].itertuples()
    assert (row.both_right, row.both_wrong, row.reliable) == (right, wrong, reliable)
    assert row.p == pytest.approx(binomtest(right, right + wrong).pvalue if right else 1)


@pytest.mark.parametrize(
    ("shuffles", "effect", "separation", "verdict"),
    [(5, 9, 100, "inconclusive"), (20, 9, 100, "effect"), (20, 0, 100, "no effect"), (20, 0, 1, "inconclusive")],
)
def test_an_edit_gets_a_verdict_only_with_enough_shuffles(shuffles, effect, separation, verdict):
    effects = np.random.default_rng(0).normal(size=(shuffles + 2, 12))
    effects[0] += effect
    key = {"model": "m", "prompt_format": "chat", "dataset": "d", "seed": 0}
    claims = effect_tests([(key | {"source": "pairs", "method": "erase", "outcome": "separation"}, effects)])
    tables = {"claims": claims, "separation": pd.DataFrame([key | {"separation": separation, "reliable": True}])}
    assert with_verdicts(tables, 0.05)["claims"]["verdict"].tolist() == [verdict]
