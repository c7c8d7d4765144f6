"""From planted answers to the tables and the sentence."""

import numpy as np
import pytest
from scipy import stats

from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.arm_key import UNTUNED
from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.evaluation.arm_tables import build_tables
from pragmaprobe.findings.layer_depth import depth_finding

SIZE = 100
TEST = QuestionSet("quiz", tuple(Question(str(item), "Why?", ("x", "y"), 0) for item in range(SIZE)))


def part(layers, seed, right, model="m"):
    correct = (np.arange(SIZE) < right).astype(int).tolist()
    names = [str(item) for item in range(SIZE)]
    answers = {
        "item": names,
        "cluster": names,
        "phenomenon": "",
        "gold_type": "",
        "choice": [2 - own for own in correct],
    }
    answers |= dict.fromkeys(("correct", "correct_by_sum", "margin", "gold_logprob"), correct)
    key = {"model": model, "prompt_format": "chat", "train": "drills", "objective": "dpo", "lora": 0}
    key |= {"layers": layers, "seed": seed}
    if layers == "base":
        return {"key": key | UNTUNED, "answers": {"quiz": answers}}
    first = int(layers.split("-")[0])
    arm = {"first_layer": first, "last_layer": 30, "trainable_parameters": 31 - first}
    return {"key": key, "answers": {"quiz": answers}, "arm": arm, "shift": {"quiz": []}, "training": []}


def tables_for(*arms):
    return with_verdicts(build_tables([part("base", None, 40), *(part(*arm) for arm in arms)], [TEST], "layers"), 0.05)


def test_the_sentence_tells_gains_losses_and_null_results_apart():
    tables = tables_for(("25-30", 0, 25), ("9-30", 0, 60), ("17-30", 0, 42))
    assert depth_finding(tables["contrasts"]) == (
        "In m, DPO on drills raised accuracy on quiz with layers 9-30 (+20.0 points) and lowered accuracy on quiz "
        "with layers 25-30 (-15.0 points), with no significant difference for 17-30 (+2.0 points)."
    )
    accuracy = tables["depth"].query("metric == 'accuracy'")
    assert accuracy["layers"].tolist() == ["base", "9-30", "17-30", "25-30"]
    assert accuracy["value"].tolist() == pytest.approx([0.4, 0.6, 0.42, 0.25])
    paired = stats.ttest_rel((np.arange(SIZE) < 60) * 1, (np.arange(SIZE) < 40) * 1).confidence_interval()
    low, high = accuracy.iloc[1][["difference_low", "difference_high"]]
    # The changes are skewed upward, so only that end lies beyond Student's.
    assert low == pytest.approx(paired.low) and paired.high < high < paired.high + 0.02
    between = tables["contrasts"].query("versus == '9-30'")
    assert between["difference"].tolist() == pytest.approx([-0.18, -0.35])


def test_a_difference_that_would_pass_alone_is_not_claimed_among_three():
    contrasts = tables_for(("9-30", 0, 46), ("17-30", 0, 41), ("25-30", 0, 40))["contrasts"]
    assert contrasts.loc[0, ["p", "p_holm"]].tolist() == pytest.approx([2 / 64, 6 / 64])
    sentence = depth_finding(contrasts)
    assert "made no significant difference to accuracy" in sentence and "raised" not in sentence


def test_accuracy_and_pair_accuracy_share_one_correction():
    parts = [part("base", None, 40), part("9-30", 0, 52)]
    for each in parts:
        pairs = {"cluster": [str(item // 2) for item in range(SIZE)], "gold_type": ["literal", "implied"] * (SIZE // 2)}
        each["answers"]["quiz"] |= pairs
    contrasts = with_verdicts(build_tables(parts, [TEST], "layers"), 0.05)["contrasts"]
    assert contrasts[["metric", "p", "p_holm"]].to_numpy().tolist() == [
        ["accuracy", 2 / 64, 4 / 64],
        ["pair_accuracy", 2 / 64, 4 / 64],
    ]
    assert "no significant difference to pair accuracy" in depth_finding(contrasts)


def test_seeds_are_averaged_and_do_not_multiply_the_evidence():
    one, three = (tables_for(*[("9-30", seed, 44) for seed in range(count)])["contrasts"] for count in (1, 3))
    assert three[["difference", "low", "high", "p"]].iloc[0].tolist() == pytest.approx(
        one[["difference", "low", "high", "p"]].iloc[0].tolist()
    )
    assert tables_for(("9-30", 0, 44), ("9-30", 1, 50))["contrasts"]["difference"].tolist() == pytest.approx([0.07])


def test_two_arms_are_compared_on_the_seeds_that_both_have():
    arms = [("9-30", 0, 50), ("9-30", 1, 54), ("9-30", 2, 90), ("17-30", 0, 48), ("17-30", 1, 50)]
    [row] = tables_for(*arms)["contrasts"].query("versus == '9-30'").itertuples()
    assert (row.seeds, row.difference, (row.seed_low + row.seed_high) / 2) == pytest.approx((2, -0.03, -0.03))


def test_each_model_is_compared_with_its_own_base():
    parts = [part("base", None, 40), part("9-30", 0, 41), part("base", None, 10, "n"), part("9-30", 0, 41, "n")]
    assert depth_finding(with_verdicts(build_tables(parts, [TEST], "layers"), 0.05)["contrasts"]).startswith(
        "In m and n, DPO on drills significantly raised accuracy in 1 and lowered it in 0 of 2 comparisons with the "
        "base, most with layers 9-30 of n on quiz (+31.0 points"
    )
