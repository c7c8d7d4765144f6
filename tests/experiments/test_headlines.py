"""A headline must say what the tables show, on tables with a planted answer."""

import pandas as pd
import pytest

from pragmaprobe.data.tidy import PSEUDO
from pragmaprobe.findings.context import pair_sentence
from pragmaprobe.findings.headlines.phrases import MOST_WORDS
from pragmaprobe.findings.headlines.studies import headline_of
from pragmaprobe.findings.verdicts import verdict_sentences

TEST = {"model": "org/m", "prompt_format": "chat", "dataset": "set", "seed": 0, "seeds": 1, "bound": 0.05}


def contrasts(columns, *rows, **shared):
    table = pd.DataFrame(rows, columns=[*columns.split(), "difference", "verdict"]).assign(**TEST, **shared)
    return table.assign(reliable=table["verdict"] == "effect", detectable=0.12)


def headline(study, **tables):
    return headline_of(study, tables, "", {})


def sweep(*rows, losses=(0.7, 0.5)):
    return {
        "contrasts": contrasts("layers metric", *rows, objective="dpo", versus="base"),
        "arms": pd.DataFrame({"steps": [2], "warmup_steps": 0}),
        "training": pd.DataFrame({"layers": "2-3", "loss": losses}),
    }


def test_the_main_job_names_the_range_that_helped_most_with_that_ranges_control():
    rows = [
        ("1-3", "accuracy", 0.3, "inconclusive"),
        ("2-3", "accuracy", 0.1, "effect"),
        ("3-3", "accuracy", 0.2, "effect"),
    ]
    rows += [("2-3", "accuracy_without_context", 0, "no effect"), ("2-3", "accuracy_from_context", 0.1, "effect")]
    rows += [
        ("3-3", "accuracy_without_context", 0.15, "effect"),
        ("3-3", "accuracy_from_context", 0.05, "inconclusive"),
    ]
    assert headline("layer-depth", **sweep(*rows)) == (
        "DPO on layers 3-3 raised accuracy most (not clearly more than 2-3): +20.0 points on set, against +15.0 with "
        "the situation hidden; that difference is inconclusive."
    )


@pytest.mark.parametrize(("verdict", "is_named"), [("effect", False), ("inconclusive", True), ("no effect", True)])
def test_the_second_best_range_is_named_unless_the_best_is_shown_to_beat_it(verdict, is_named):
    tables = sweep(("2-3", "accuracy", 0.2, "effect"), ("3-3", "accuracy", 0.1, "effect"))
    between = contrasts("layers metric", ("3-3", "accuracy", -0.1, verdict), objective="dpo", versus="2-3")
    tables["contrasts"] = pd.concat([tables["contrasts"], between])
    assert ("not clearly more than 3-3" in headline("layer-depth", **tables)) == is_named


def test_what_a_run_could_detect_is_said_of_its_inconclusive_tests():
    tests = contrasts("", (0, "no effect"), (0, "no effect"), (0.1, "inconclusive")).assign(
        detectable=[0.02, 0.02, 0.3]
    )
    [sentence] = verdict_sentences(tests, "tests")
    assert sentence.endswith("1 is inconclusive; the run could detect about 30 points.")
    pairs = tests.assign(series="m", both_right=1, both_wrong=1)
    assert pair_sentence(pairs, "set").endswith("the run could detect about 30 points.")


@pytest.mark.parametrize(
    ("verdict", "losses", "ending"),
    [
        ("effect", (0.7, 0.5), "lowered it on set by 2.0 points."),
        ("no effect", (0.7, 0.5), "any effect is under 5 points."),
        ("inconclusive", (0.7, 0.5), "effects under 12 points could go unseen."),
        ("no effect", (0.5, 0.7), "as a training loss rose."),
    ],
)
def test_without_a_gain_it_says_what_the_run_does_show(verdict, losses, ending):
    assert headline("layer-depth", **sweep(("2-3", "accuracy", -0.02, verdict), losses=losses)).endswith(ending)


@pytest.mark.parametrize(
    ("against_cot", "against_control", "words"),
    [
        ("inconclusive", "effect", "No theory in the prompt significantly beats"),
        ("effect", "inconclusive", "adds 10.0 points to the best baseline in m, but does not beat every control"),
        ("effect", "effect", "and beats the controls"),
    ],
)
def test_a_theory_must_beat_both_baselines_and_then_its_controls(against_cot, against_control, words):
    rows = [("baselines", "simple", 0.2, "effect"), ("baselines", "cot", 0.1, against_cot)]
    tests = contrasts("family versus", *rows, ("controls", "xbar_long", 0.1, against_control), method="grice")
    assert words in headline("prompting", contrasts=tests, accuracy=pd.DataFrame([TEST | {"unparsed": 0.0}]))


def test_exactly_a_tenth_of_replies_with_no_option_is_many():
    tests = contrasts("family versus", ("baselines", "cot", 0.1, "inconclusive"), method="grice")
    found = headline("prompting", contrasts=tests, accuracy=pd.DataFrame([TEST | {"unparsed": 1 - 0.9}]))
    assert found.endswith("up to 10% of replies name no option.")


def test_a_crossover_is_reported_for_the_model_under_study_and_a_control_fails_if_any_seed_says_so():
    models = pd.DataFrame({"model": ["base", "tuned"], "prompt_format": "chat", "seed": 0, "layer": [7, 9]})
    controls = [
        ("base", "the bag of words", True),
        ("tuned", "the base model", True),
        ("tuned", "the base model", False),
    ]
    found = headline(
        "crossover",
        distances=models.assign(factor=["form", "intent"]),
        crossovers=models.assign(space="standardised", claimed=True, reverts=None),
        controls=pd.DataFrame(controls, columns=["model", "control", "survives"]).assign(
            kind="baseline", seed=[0, 0, 1]
        ),
    )
    assert found == (
        "In tuned, intent overtakes form at layer 9 (2 of 2 models cross); this is not clearly beyond the base model."
    )


def test_a_judges_scores_make_no_headline_unless_it_passed():
    audit = pd.DataFrame([{"judge": "org/j", "passes": False, "outcome": "failed"}])
    scores = pd.DataFrame([TEST | {"judge": "org/j", "lnrs": 0.9}])
    assert headline("lnrs", audit=audit, lnrs=scores) == "The judge j failed its audit, so its scores mean nothing."
    assert "m has an LNRS score on set (0.90)" in headline("lnrs", audit=audit.assign(passes=True), lnrs=scores)


@pytest.mark.parametrize(
    ("verdicts", "ending"),
    [
        (["effect"], "the two models differ significantly."),
        (["inconclusive"], "the two models do not differ significantly."),
        (["inconclusive"] * 3, "none of 3 differences are significant."),
        (["effect", "effect", "no effect"], "2 of 3 differences are significant."),
    ],
)
def test_the_best_judged_score_comes_with_the_tests_between_models(verdicts, ending):
    audit = pd.DataFrame([{"judge": "j", "passes": True}])
    scores = pd.DataFrame([TEST | {"judge": "j", "model": name, "lnrs": own} for name, own in (("a", 0.2), ("b", 0.9))])
    tests = contrasts("judge measure", *[("j", "lnrs", 0.7, verdict) for verdict in verdicts])
    found = headline("lnrs", audit=audit, lnrs=scores, judged_contrasts=tests)
    assert found.startswith("b has the best LNRS score on set (0.90)") and found.endswith(ending)
    assert len(found.split()) <= MOST_WORDS


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        (["failed", "passed"], "Of 2 judges, 1 passed the audit and 1 failed;"),
        (["failed", "inconclusive", "failed"], "Of 3 judges, none passed the audit, 2 failed and 1 had no verdict;"),
    ],
)
def test_an_audit_counts_the_outcomes_that_occur(outcomes, words):
    audit = pd.DataFrame({"judge": range(len(outcomes)), "outcome": outcomes})
    assert headline("judge-audit", audit=audit).startswith(words)


@pytest.mark.parametrize(
    ("others", "ending"),
    [
        ([], "no other was run."),
        ([0.2], "a second listener confirms it."),
        ([0.8], "a second listener does not confirm it."),
        ([0.2, 0.8], "1 of 2 other listeners confirm it."),
    ],
)
def test_a_listener_confirms_a_win_only_in_the_same_direction(others, ending):
    rows = [(f"listener {number}", rate, 0, "effect") for number, rate in enumerate([0.1, *others])]
    wins = contrasts("listener win_rate", *rows, speaker="DPO", versus="SFT", distractors="random")
    found = headline_of("refgame", {"wins": wins}, "", {"pairs_chosen_by": "listener 0"})
    assert found.startswith("SFT beat DPO with a win rate of 90%") and found.endswith(ending)


def test_a_gain_does_not_hide_a_loss():
    found = headline("layer-depth", **sweep(("2-3", "accuracy", 0.03, "effect"), ("1-3", "accuracy", -0.2, "effect")))
    assert "+3.0 points" in found and found.endswith("and some accuracy fell.")


def test_a_masked_models_measure_is_not_called_surprisal_whose_sign_is_the_reverse():
    row = TEST | {"measure": PSEUDO, "rating": "people", "pearson": 0.36, "verdict": "effect"}
    assert headline("surprisal", correlations=pd.DataFrame([row])) == (
        "In m, pseudo-log-likelihood correlates with people at r = +0.36."
    )


@pytest.mark.parametrize(("effect", "words"), [(-1, "beats shuffled labels under erasure"), (1, "but no edit")])
def test_an_erasure_counts_only_if_it_narrows_the_separation(effect, words):
    shown = pd.DataFrame([TEST | {"reliable": True}])
    claims = shown.assign(method="erase", effect=effect, shuffles=20, verdict="effect", beats_form=True)
    assert words in headline("intervene", separation=shown, claims=claims)


def test_an_effect_on_surprisal_says_which_level_is_the_higher():
    row = ("surprisal", "word", "irony", "literal \N{MINUS SIGN} ironic", -0.5, "effect")
    found = headline("surprisal", effects=contrasts("measure region effect contrast", row))
    assert found == "In m, surprisal at 'word' is 0.50 bits higher for ironic than for literal."
