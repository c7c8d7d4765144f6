import json

import numpy as np
import pandas as pd
import pytest
from peft import LoraConfig
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.data.pairs import pairs_of
from pragmaprobe.data.tidy import where
from pragmaprobe.experiments.intervene import InterveneSettings
from pragmaprobe.reports.intervene_figures import patching_figure
from tests import mechanism, pages, tiny
from tests.extras import needs_interp


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mechanism")
    table = mechanism.pairs()
    table.assign(question="<b>Yes</b> $x$?").to_csv(folder / "pairs.csv", index=False)
    mechanism.sentences().to_csv(folder / "sentences.csv", index=False)
    mechanism.save(folder / "user")
    mechanism.save(folder / "deaf", uses_intent=False)
    return folder


def run(folder, model, out, **options):
    data = {"test": folder / "pairs.csv", "stimuli": folder / "sentences.csv"}
    small = {"layers": "1-3", "pairs": 8, "strength": [-1, 1], "max_new_tokens": 2, "top_heads": 1, "erase_from": 2}
    return pp.intervene(str(folder / model), out=out, **data | small | tiny.EXACT | options)


@pytest.fixture(scope="module")
def found(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(folder / "cache"))
        return run(folder, "user", folder / "run", direction=["pairs", "stimuli"], head_layer=2)


def claimed(found, method, source="pairs"):
    return where(found.tables["claims"], method=method, source=source, reliable=True)


@pytest.mark.parametrize("source", ["pairs", "stimuli"])
def test_steering_works_from_the_planted_layer_and_the_controls_do_next_to_nothing(found, source):
    rows = where(found.tables["claims"], method="steer", source=source).set_index("layers")
    assert claimed(found, "steer", source)["layers"].tolist() == ["2", "3"]
    assert rows.loc["2", "effect"] > 3
    assert rows[["shuffled_min", "shuffled_max", "form"]].abs().max().max() < 0.15 * rows.loc["2", "effect"]


def test_the_fitted_direction_is_the_planted_one(folder):
    model = mechanism.model()
    named = mechanism.sentences().replace({"assertive": "literal", "request": "implied"})
    named.to_csv(folder / "named.csv", index=False)
    for data in (
        folder / "pairs.csv",
        pp.load_stimuli(folder / "sentences.csv"),
        pp.load_stimuli(folder / "named.csv"),
    ):
        assert pp.fit_direction(model, data).vectors[2, mechanism.INTENT] > 0.99
        assert abs(pp.fit_direction(model, data, shuffle=0).vectors[2, mechanism.INTENT]) < 0.2


def test_steered_answers_change_at_their_first_token(found):
    answers = (
        where(found.tables["sample_answers"], source="pairs").set_index(["direction", "strength"])["answer"].str[0]
    )
    first = answers.groupby(level=[0, 1]).agg("".join).to_dict()
    assert first[("intent", 1)] != first[("intent", 0)] == first[("shuffled", 1)] == first[("form", 1)] == "KKK"


def test_erasure_removes_the_separation_from_the_planted_layer_on_and_the_probe_fails(found):
    rows = where(found.tables["erasure"], source="pairs")
    assert claimed(found, "erase")["layers"].tolist() == ["2", "2-4", "3"]
    erased, controls = rows.query("direction == 'intent' and layers != '1'"), rows.query("direction != 'intent'")
    assert (erased["change"] / erased["separation"] < -0.9).all()
    assert (erased["probe_before"] == 1).all() and (erased["probe_after_low"] < 0.5).all()
    assert "A probe can still read intent after erasure" in found.finding
    assert (controls["change"].abs() < 0.1 * controls["separation"]).all()
    assert (controls.query("layers != '1'")["probe_after"] > 0.95).all()


def test_with_far_more_training_pairs_than_dimensions_a_new_probe_fails_too(folder, tmp_path):
    mechanism.pairs(680)[160:].to_csv(tmp_path / "many.csv", index=False)
    options = {"train": tmp_path / "many.csv", "layers": 2, "erase_from": 4, "shuffles": 2}
    erased = run(folder, "user", tmp_path / "run", method="erase", **options).tables["erasure"].iloc[0]
    assert erased["new_probe_before"] == 1 and erased["new_probe_after"] < 0.65


def test_patching_finds_the_cue_in_the_context_below_block_2_and_at_the_last_token_from_it(found):
    rows = where(found.tables["patching"], source="pairs")
    shares = rows.groupby(["direction", "span", "layer"])["recovered"].agg(lambda own: own[own.abs().idxmax()])
    expected = {"context": [1, 0, 0], "utterance": [0, 0, 0], "token": [0, 0, 0], "last": [0, 1, 1], "reply": [0, 1, 1]}
    for span, curve in expected.items():
        np.testing.assert_allclose(shares["whole", span], curve, atol=0.1)
    np.testing.assert_allclose(shares["intent", "reply"], [0, 1, 1], atol=0.1)
    assert shares[["shuffled", "form"]].abs().max() < 0.1 and shares["scrambled"].abs().max() < 0.3
    assert claimed(found, "patch")["layers"].tolist() == ["2", "3"] and claimed(found, "patch")["beats_form"].all()
    shown = where(found.tables["claims"], method="patch", source="pairs")[["effect", "low", "high"]]
    np.testing.assert_allclose(shown, where(rows, direction="intent")[["recovered", "low", "high"]])


def test_the_lens_sees_the_separation_once_block_3_has_written_it(found):
    rows = found.tables["lens"]
    assert rows.query("reliable")["layer"].tolist() == [3, 4]
    assert rows["separation"].iloc[-1] == pytest.approx(found.tables["separation"]["separation"].item(), abs=1e-4)


@needs_interp
def test_the_planted_head_ranks_first_and_its_ablation_alone_removes_the_separation(found):
    rows = where(found.tables["ablation"], source="pairs")
    intent, controls = rows.iloc[0], rows[1:]
    assert intent["heads"] == "B2H0" and "B2H0" not in set(controls["heads"])
    assert intent["gap_change"] / intent["gap"] < -0.95 and controls["change"].abs().max() < 0.05 * -intent["change"]
    assert len(claimed(found, "heads")) == 2


def test_no_panel_of_the_patching_figure_cuts_off_its_curves(found):
    rows = where(found.tables["patching"], source="pairs")
    shrunk = rows.assign(**{name: rows[name] * (rows["span"] != "context") for name in ("recovered", "low", "high")})
    for axis in patching_figure(shrunk).axes:
        low, high = axis.get_ylim()
        assert all(low <= value <= high for line in axis.lines for value in line.get_ydata())


@needs_interp
def test_the_page_is_whole_and_keeps_users_text_as_text(found):
    pages.assert_presentable(found)
    assert "<b>Yes" not in found.page.html and "<b>Yes</b> $x$?" in pages.words(found.page.html)
    assert "user tells the two contexts apart" in found.finding and "Skipped graft" in found.page.html
    assert "steering raised the margin of the implied reading at layers 2-3" in found.finding
    for name in ("steering", "erasure", "ablation"):
        assert found.tables[name][["low", "high", "kl", "kl_low", "kl_high"]].notna().all().all()


def test_a_model_that_can_be_probed_but_is_deaf_is_said_to_be_so_first_and_grafting_finds_what_it_lacks(
    folder, tmp_path
):
    sweep = {"model": str(folder / "deaf"), "prompt_format": "chat", "dataset": str(folder / "pairs.csv"), "n": 80}
    sweep |= {"train": "t", "objective": "dpo", "lora": 0, "layers": "3-4", "metric": ["accuracy", "margin"]}
    (tmp_path / "depth/tables").mkdir(parents=True)
    changes = {"difference": 0.2, "difference_low": 0.1, "difference_high": 0.3}
    pd.DataFrame(sweep | changes).to_csv(tmp_path / "depth/tables/depth.csv")
    options = {"tuned": str(folder / "user"), "depth_run": tmp_path / "depth", "layers": 2, "shuffles": 2}
    result = run(folder, "deaf", tmp_path / "run", method=["erase", "patch", "graft"], **options)

    pages.assert_presentable(result)
    assert result.finding.startswith("deaf does not significantly tell the two contexts apart")
    assert "bring 100 [100, 100]% of that; the best window is 3-3, with 100" in result.finding
    assert "no difference to recover" in result.page.html and "patching" not in result.tables
    assert result.tables["separation"]["not_told_apart"].item() == 40 and not result.tables["claims"]["reliable"].any()
    assert (result.tables["erasure"]["probe_before"] == 1).all() and len(result.figures["graft"].axes) == 4
    shares = where(result.tables["graft"], metric="separation").set_index(["graft", "layers"])["share"]
    for kind in ("tuned into base", "base into tuned"):
        assert shares[kind].to_dict() == pytest.approx({"1-4": 1, "1-1": 0, "2-2": 0, "3-3": 1, "4-4": 0}, abs=1e-3)


def test_a_gain_that_lies_in_the_head_is_placed_in_no_window(folder, tmp_path):
    louder = mechanism.model()
    louder.network.lm_head.weight.data *= 2
    result = run(folder, "user", tmp_path, method="graft", tuned={"louder": louder}, window=2, limit=24)
    assert "bring 0 [0, 0]% of that; no window clearly brings any" in result.finding.replace("-0", "0")


def test_a_method_that_ran_under_a_higher_seed_stays_in_the_finding(folder, tmp_path):
    small = {"layers": 2, "shuffles": 19, "pairs": 4, "strength": 1, "sample_answers": 0}
    run(folder, "user", tmp_path, method="steer", seed=1, **small)
    assert "steering" in run(folder, "user", tmp_path, method="patch", **small).finding


def test_a_run_gains_methods_and_seeds_and_refuses_other_settings(folder, tmp_path):
    first = run(folder, "user", tmp_path, method="lens")
    parts = {part: part.stat().st_mtime_ns for part in tmp_path.glob("parts/*")}
    more = run(folder, "user", tmp_path, method="steer", seed=[0, 1])
    assert parts == {part: part.stat().st_mtime_ns for part in parts} and more.tables["lens"].equals(
        first.tables["lens"]
    )
    by_seed = more.tables["claims"].groupby("seed")[["effect", "shuffled_mean"]].sum().diff().iloc[1].abs()
    assert by_seed["effect"] < 1e-4 < by_seed["shuffled_mean"]
    assert json.loads((tmp_path / "run.json").read_text())["seeds"] == [0, 1]
    assert "steering raised" in more.finding
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        run(folder, "user", tmp_path, method="lens", pairs=4)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda table: table.drop(columns="group").assign(utterance=table["id"]), [], "'0Q' needs a group"),
        (lambda table: table.assign(type_b="other"), [], "one of type implied"),
        (lambda table: table[1:], [], "the group 'g0' needs two questions"),
        (lambda table: table.assign(utterance=table["id"]), [], "two wordings of its utterance"),
        (lambda table: table.assign(context="Same"), [], "a different 'context'"),
        (lambda table: table[:6], [], "each need 2 pairs"),
        (lambda table: table.assign(question="Why? " * 200), [], "takes at most 256"),
        (None, ["--train", "./p.csv"], "are also in ./p.csv"),
        (None, ["--shuffles", "5"], "only 3 different shuffles"),
        (None, ["--tuned", "adapter", "--dtype", "bfloat16"], "needs the adapter merged"),
        (None, ["--tuned", "{folder}/deaf", "--depth-run", "bare"], "has no column"),
        (None, ["--layers", "5"], "its blocks are 1-4"),
        (None, ["--erase-from", "9"], "no layer 9"),
        (None, ["--strength", "0"], "other than 0"),
        (None, ["--method", "graft"], "name it in --tuned"),
        (None, ["--method", "heads"], "pip install '.[interp]'"),
        (None, ["--tuned", "other"], "other blocks"),
        (None, ["--tuned", "{folder}/deaf", "--depth-run", "."], "has no tables/depth.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_ends_on_one_line_before_any_work(folder, tmp_path, monkeypatch, change, flags, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pragmaprobe.interventions.heads.find_spec", lambda name: None)
    (change or (lambda table: table))(mechanism.pairs(8)).to_csv("p.csv", index=False)
    if "other" in flags:
        tiny.save("other")
    LoraConfig(base_model_name_or_path=str(folder / "user")).save_pretrained("adapter")
    (tmp_path / "bare/tables").mkdir(parents=True)
    (tmp_path / "bare/tables/depth.csv").write_text("model,layers\nuser,1-2")
    given = ["--model", str(folder / "user"), "--test", "p.csv", "--limit", "16", "--shuffles", "2", "--out", "run"]
    result = CliRunner().invoke(app, ["intervene", *given, *(flag.format(folder=folder) for flag in flags)])
    *notices, line = result.stderr.splitlines()
    assert "Traceback" not in result.stderr and len(notices) <= 1
    assert result.exit_code == 1 and message in line and not (tmp_path / "run").exists()


def test_questions_that_share_an_utterance_are_a_pair_with_no_group_column():
    table = mechanism.pairs(8)
    named, inferred = (
        [[question.item for question in pair.questions] for pair in pairs_of(pp.load_questions(rows))]
        for rows in (table, table.drop(columns="group"))
    )
    assert inferred == named == [[f"{group}Q", f"{group}Z"] for group in range(8)]


def test_a_dry_run_counts_the_pairs_and_writes_nothing(folder, tmp_path):
    tables = run(folder, "user", tmp_path / "run", dry_run=True, limit=60).tables
    assert tables["data"][["training_pairs", "held_out_pairs", "edited_pairs"]].to_numpy().tolist() == [[30, 30, 8]]
    assert tables["workload"]["estimated_tokens"].item() > 0 and not (tmp_path / "run").exists()


def test_only_data_that_is_not_named_is_sampled():
    assert [InterveneSettings(**each).limit for each in ({}, {"limit": 5}, {"test": "scenarios"})] == [96, 5, None]
