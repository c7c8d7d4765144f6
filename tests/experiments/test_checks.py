"""A check's outcome must be what the tables show, on tables with a planted answer."""

import pandas as pd
import pytest

from pragmaprobe.findings.checks.studies import checks_of
from tests.experiments.test_headlines import TEST, contrasts, sweep


def outcome(study, words, **tables):
    [found] = [each.outcome for each in checks_of(study, tables, {}) if words in each.claim]
    return found


def depth(*rows, **more):
    tables = sweep(*rows, **more)
    return tables | {"arms": tables["arms"].assign(model="m", objective="dpo", lora=0, layers="2-3")}


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        ([(0.1, "effect"), (0.2, "effect")], "passed"),
        ([(0.1, "effect"), (0.2, "inconclusive")], "in part"),
        ([(-0.1, "effect"), (0.01, "no effect")], "failed"),
        ([(-0.1, "effect"), (0.2, "inconclusive")], "inconclusive"),
        ([(0.01, "no effect"), (0.2, "inconclusive")], "inconclusive"),
    ],
)
def test_a_claim_fails_only_where_every_test_refutes_it(tests, expected):
    rows = [(f"{first}-3", "accuracy", *test) for first, test in enumerate(tests, 1)]
    assert outcome("layer-depth", "raises accuracy", **depth(*rows)) == expected


def test_the_control_without_the_situation_counts_only_for_the_ranges_that_gained():
    rows = [("1-3", "accuracy", 0.1, "effect"), ("1-3", "accuracy_from_context", 0.01, "no effect")]
    rows += [("2-3", "accuracy", 0.1, "inconclusive"), ("2-3", "accuracy_from_context", 0.2, "effect")]
    tables = depth(*rows, losses=(0.5, 0.7))
    assert outcome("layer-depth", "needs the situation", **tables) == "failed"
    assert outcome("layer-depth", "loss did not rise", **tables) == "failed"
    assert outcome("layer-depth", "several seeds", **tables) == "not run"


def test_a_control_that_was_not_run_is_not_passed():
    accuracy = pd.DataFrame([TEST | {"low": 0.3, "high": 0.5, "unparsed": 0.2}])
    tables = {
        "accuracy": accuracy,
        "levels": pd.DataFrame({"dataset": ["set"], "chance": 0.25}),
        "contrasts": contrasts("method versus", ("grice", "simple", 0.2, "effect"), ("cot", "simple", 0, "no effect")),
    }
    found = [each.outcome for each in checks_of("prompting", tables, {})]
    assert found == ["passed", "passed", "not run", "not run", "failed"]


@pytest.mark.parametrize(("seeds", "expected"), [([True, True], "passed"), ([True, False], "failed")])
def test_a_crossover_is_credited_to_tuning_only_if_it_survives_the_base_in_every_seed(seeds, expected):
    crossing = {"space": "standardised", "claimed": True, "verdict": "effect", "layer": 3, "low": 2, "high": 4}
    controls = [("null", "the null for form", True), ("view", "raw, full", False)]
    controls += [("baseline", "the base model", each) for each in seeds]
    tables = {
        "distances": pd.DataFrame(TEST | {"factor": ["form", "intent"]}),
        "crossovers": pd.DataFrame([TEST | crossing]),
        "controls": pd.DataFrame(controls, columns=["kind", "control", "survives"]).assign(**TEST, detail=""),
    }
    assert outcome("crossover", "credited to tuning", **tables) == expected
    assert outcome("crossover", "prompt formats", **tables) == "inconclusive"


@pytest.mark.parametrize(("method", "expected"), [("erase", "passed"), ("steer", "failed")])
def test_an_edit_passes_only_in_its_expected_direction(method, expected):
    claim = {"method": method, "effect": -1.0, "verdict": "effect", "shuffles": 20, "pairs": 9, "beats_form": False}
    tables = {"separation": pd.DataFrame({"reliable": [True]}), "claims": pd.DataFrame([claim])}
    assert outcome("intervene", "expected effect", **tables) == expected


def test_a_score_that_lies_wholly_below_a_baseline_fails_and_two_formats_are_not_two_models():
    tables = {
        "accuracy": pd.DataFrame([TEST | {"method": "sum", "low": 0.2, "high": 0.3}]),
        "levels": pd.DataFrame({"dataset": ["set"], "chance": 0.25, "longest_option": 0.4}),
        "contrasts": contrasts("versus", ("org/m", 0.2, "effect")),
    }
    assert [each.outcome for each in checks_of("evaluate", tables, {})] == ["inconclusive", "failed"]
