import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pragmaprobe as pp
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.tidy import where
from pragmaprobe.experiments.tuned.sweep_inputs import load_data
from pragmaprobe.experiments.tuning_study import TuningStudySettings
from pragmaprobe.findings.arms import answer_bias
from pragmaprobe.findings.tuning_study import tuning_finding
from pragmaprobe.tuning.checkpoints import Checkpoint
from tests import tiny
from tests.pages import assert_presentable, without_pictures

RATES = [1e-6, 1e-2, 1e30]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "openbookqa").mkdir()
    choices = [{"text": "cold", "label": "A"}, {"text": "the salt", "label": "B"}]
    rows = [{"question": {"stem": f"It is {n}", "choices": choices}, "answerKey": "AB"[n % 2]} for n in range(9)]
    (folder / "openbookqa/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = tiny.save(folder / "model", max_position_embeddings=1024)
    study = {"seed": [0, 1], "limit": 12, "batch_size": 3, "checks": 2, "search_rate": RATES, "search_limit": 6}
    return {"model": model, "data_dir": folder, "retention": "openbookqa", "retention_seeds": 1, **study, **tiny.EXACT}


@pytest.fixture(scope="module")
def result(options, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        return pp.tuning_study(**options, out=tmp_path_factory.mktemp("run"))


def test_one_page_holds_the_table_retention_the_inside_and_the_dynamics(result):
    assert {"accuracy", "retention", "curves", "similarity", "conditions", "dynamics", "search"} <= set(result.figures)
    assert "ordering of DPO above SFT" in result.finding and "check for collapse only" in result.finding
    assert result.tables["retention"][["objective", "n"]].to_numpy().tolist() == [["base", 9], ["dpo", 9], ["sft", 9]]
    assert_presentable(result)


def test_each_objective_gets_the_same_search_and_trains_at_its_best_dev_rate(result):
    search, arms = result.tables["search"], result.tables["arms"]
    for objective in ("sft", "dpo"):
        own = where(search, objective=objective)
        assert own["learning_rate"].tolist() == RATES and set(own["steps"]) == {2}
        assert own["diverged"].tolist() == [False, False, True]
        best = own.dropna(subset="accuracy").sort_values(["accuracy", "margin"]).iloc[-1]
        assert best["chosen"] and set(where(arms, objective=objective)["learning_rate"]) == {best["learning_rate"]}


def test_an_arm_equals_an_unwatched_one_at_that_rate_and_its_dynamics_run_from_base_to_end(result, options, tmp_path):
    rate = where(result.tables["arms"], objective="sft")["learning_rate"].iloc[0]
    plain = {name: options[name] for name in ("model", "limit", "batch_size", "device", "dtype")}
    alone = pp.layer_depth(**plain, layers="all", objective="sft", seed=1, learning_rate=rate, out=tmp_path).tables
    for name in ("training", "answers", "similarity"):
        own, theirs = (
            where(each[name], objective="sft", seed=1).reset_index(drop=True) for each in (result.tables, alone)
        )
        pd.testing.assert_frame_equal(own, theirs)
    view = {"measure": "distance", "layer": 3, "factor": "intent"}
    path = where(result.tables["dynamics"], objective="sft", seed=1, **view)
    [ends] = where(alone["distance_changes"], space="standardised", **view)[["base_value", "value"]].to_numpy().tolist()
    assert path["step"].tolist() == [0, 2, 4] and path["value"].iloc[[0, 2]].tolist() == ends
    assert path["value"].nunique() == 3


def test_the_intervals_across_seeds_are_students(result):
    rows = where(result.tables["depth"], metric="accuracy").pivot(index="seed", columns="objective", values="value")
    for table, key, values in (
        ("summary", {"objective": "sft"}, rows["sft"]),
        ("contrasts", {"objective": "dpo", "versus": "sft"}, rows["dpo"] - rows["sft"]),
    ):
        half = stats.t.ppf(0.975, 1) * values.std() / np.sqrt(2)
        [ends] = where(result.tables[table], metric="accuracy", **key)[["seed_low", "seed_high"]].to_numpy()
        assert ends == pytest.approx(
            np.clip([values.mean() - half, values.mean() + half], -1 if "versus" in key else 0, 1)
        )


def test_a_run_that_is_stopped_within_an_arm_and_gains_a_seed_equals_an_unbroken_one(
    result, options, tmp_path, monkeypatch
):
    real = Checkpoint.save

    def stop(self, optimizer, weights, curve):
        real(self, optimizer, weights, curve)
        if len(curve) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop)
        pp.tuning_study(**options | {"seed": 0}, checkpoint_steps=1, out=tmp_path)
    pp.tuning_study(**options, out=tmp_path)
    assert without_pictures(tmp_path) == without_pictures(result.report.parent)


@pytest.mark.parametrize(
    ("ends", "reliable", "words"),
    [
        ((0.05, 0.15), True, "holds on scenarios (+10.0"),
        ((-0.01, 0.21), True, "is not shown on scenarios (+10.0 [-1.0, +21.0] points)"),
        ((-0.15, -0.05), True, "is reversed on scenarios"),
        ((0.05, 0.15), False, "is not shown on scenarios"),
        ((-0.02, 0.04), False, "1 shows no effect beyond 5 points"),
    ],
)
def test_the_finding_follows_the_tests(result, ends, reliable, words):
    middle = sum(ends) / 2
    planted = {"difference": middle, "low": middle - 0.03, "high": middle + 0.03, "reliable": reliable}
    contrasts = result.tables["contrasts"].assign(**planted, joint_low=ends[0], joint_high=ends[1])
    assert words in tuning_finding(with_verdicts(result.tables | {"contrasts": contrasts}, 0.05), ["form", "intent"])


def test_dpo_meets_sft_at_every_check_inside_and_on_the_questions(result):
    between = result.tables["model_contrasts"].query("arm == 'DPO' and against == 'SFT'")
    paths = result.tables["dynamics"].query("measure == 'test_accuracy' and step > 0")
    means = paths.groupby(["objective", "step"])["value"].mean()
    assert set(between["measure"]) >= {"relative", "accuracy", "shift", "test_accuracy_without_context"}
    assert set(between["runs"]) == {2} and paths["step"].nunique() > 1
    tiny.assert_close(between.query("measure == 'test_accuracy'")["change"], means["dpo"] - means["sft"])
    assert {"dynamics", "dynamics-overall", "step-map", "differences"} <= set(result.figures)


def test_the_finding_speaks_of_each_factor(result):
    assert all(f"the relative distance of {factor} " in result.finding for factor in ("form", "intent"))


def test_the_finding_claims_nothing_of_what_was_not_measured(result):
    tables = {name: table for name, table in result.tables.items() if name != "search"}
    tables |= {"retention": tables["retention"].query("objective != 'sft'").assign(reliable=False)}
    sentence = tuning_finding(tables | {"arms": tables["arms"].assign(learning_rate=[1, 1, 2, 2])}, ["form", "intent"])
    assert "fell after DPO." in sentence and "Retention was not tested after SFT." in sentence
    assert "share one learning rate" not in sentence


@pytest.mark.parametrize(("odd", "right", "warned"), [(2, 20, True), (8, 20, False), (2, 38, False)])
def test_an_arm_that_gives_one_answer_to_nearly_all_questions_is_named(result, odd, right, warned):
    key = result.tables["answers"].query("objective == 'sft'").iloc[[0] * 40]
    answers = key.assign(choice=1 + (np.arange(40) < odd), correct=np.arange(40) < right)
    assert ("SFT gave one answer to at least 90%" in " ".join(answer_bias(answers, result.tables["arms"]))) == warned


def test_a_bare_name_in_dev_means_the_dev_split():
    assert load_data(TuningStudySettings(test="scenarios"), (), {"scenarios": "scenarios"}).counts["used"][0] == 48


def test_dev_questions_are_in_neither_training_nor_test(tmp_path):
    rows = "".join(f"Why {number}?,Yes.,No.,A,g{number // 2}\n" for number in range(40))
    (tmp_path / "train.csv").write_text(f"question,a,b,answer,group\n{rows}")
    (tmp_path / "test.csv").write_text("question,a,b,answer\nWhy 0?,Yes.,No.,A\nWhy 1?,Yes.,No.,A\n")
    settings = TuningStudySettings(train=tmp_path / "train.csv", test=tmp_path / "test.csv")
    data = load_data(settings, (), {settings.train[0]: None})
    train, dev = ({each.group for each in own.questions} for own in (*data.trains, *data.devs.values()))
    assert (len(train), len(dev)) == (17, 2) and not train & dev and "g0" not in train | dev


def test_several_training_sets_and_a_judge_fill_the_papers_table(options, tmp_path):
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\n" + "".join(f"Why {n}?,Yes.,No.\n" for n in range(5)))
    plain = {name: options[name] for name in ("model", "limit", "device", "dtype")}
    judged = {"judge": tiny.save_entailer(tmp_path / "judge"), "max_new_tokens": 3, "learning_rate": 1e-2}
    result = pp.tuning_study(
        **plain, **judged, train=["scenarios", tmp_path / "pairs.csv"], seed=0, out=tmp_path / "run"
    )
    summary = result.tables["summary"]
    assert summary.groupby("metric").size().to_dict() == {"accuracy": 5, "entailment": 5, "pair_accuracy": 5}
    assert "search" not in result.tables and "share one learning rate" in result.finding
    assert_presentable(result)
    pp.human_study(answers=tmp_path / "run", scores=tmp_path / "run", out=tmp_path / "human")
    assert pd.read_csv(tmp_path / "human/tables/key.csv")["system"].nunique() == 6
