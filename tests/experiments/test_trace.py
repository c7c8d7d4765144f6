import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.data.tidy import ci_columns, where
from pragmaprobe.findings.trace import trace_paragraphs
from tests import mechanism, tiny

ITEMS = {"stimuli": mechanism.crossed(), "factor": ["cue", "sign"]}
QUICK = {"layers": "2", "region": "last", "method": ["whole", "mean"], "other_stimuli": "none"}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(folder / "cache"))
        return pp.trace({"planted": mechanism.model(uses_intent=0.5)}, **ITEMS, das_steps=40, out=folder / "run")


def test_each_method_finds_the_planted_mechanism_and_nothing_beside_it(planted):
    table = planted.tables["trace"]
    carries = ((table["region"] == "context") & (table["layer"] < 2)) | (table["region"] == "last") & (
        table["layer"] > 1
    )
    carries &= table["method"] != "shuffled"
    assert set(table.loc[carries, "method"]) == {"whole", "mean", "probe", "das"}
    assert (table.loc[carries, "low"] > 0.8).all() and (table.loc[carries, "verdict"] == "effect").all()
    assert (table.loc[~carries, "recovered"].abs() < 0.02).all()
    assert where(table, region="last", layer=4, method="whole")["recovered"].item() == pytest.approx(1, abs=1e-4)
    assert "At 'last' in layer 2, the whole state carries 100%" in planted.finding


def test_the_controls_do_not_find_it_and_another_question_does(planted):
    controls = where(planted.tables["controls"], region="last", layer=2).set_index(["method", "control"])
    rivals = controls.drop(index="another question", level=1)
    assert set(rivals.index.levels[1]) >= {"shuffled", "arbitrary answers", "untrained model", "another phenomenon"}
    assert (rivals["control_recovered"] < 0.25).all() and (rivals["verdict"] == "effect").all()
    assert controls.loc[("mean", "another question"), "control_recovered"] > 0.9
    cosines = where(planted.tables["directions"], region="last", method="mean").set_index("layer")["cosine"]
    assert cosines[2] < 0.05 and cosines[3] > 0.3


def test_the_tables_follow_from_the_rows_and_the_rows_from_plain_scores(planted):
    rows = where(planted.tables["pairs"], region="last", layer=3, method="mean")
    summary = where(planted.tables["trace"], region="last", layer=3, method="mean").iloc[0]
    assert summary["log_odds"] == pytest.approx((rows["patched"] - rows["margin"]).mean())
    assert summary["recovered"] == pytest.approx(summary["log_odds"] / (rows["source_margin"] - rows["margin"]).mean())
    row, source = (ITEMS["stimuli"].iloc[int(rows[name].iloc[5]) - 1] for name in ("id", "source"))
    assert (row["item"], row["sign"]) == (source["item"], source["sign"]) and row["cue"] != source["cue"]
    prompts = [f"{own.context}\n{own.text}{own.ask}" for own in (row, source)]
    scores = pp.score(mechanism.model(uses_intent=0.5), prompts, [[row.answer, source.answer]] * 2, prompt_format="raw")
    tiny.assert_close(rows[["margin", "source_margin"]].iloc[5], np.diff(scores)[:, 0])


@pytest.mark.parametrize("method", ["mean", "das"])
def test_a_found_subspace_is_a_direction_that_can_be_saved_steered_along_and_erased(planted, method, tmp_path):
    model, table = mechanism.model(uses_intent=0.5), ITEMS["stimuli"].head(4)
    file = where(planted.tables["directions"], region="last", layer=2, method=method)["file"].item()
    pp.load_direction(planted.report.parent / file).save(tmp_path / "copy")
    direction = pp.load_direction(tmp_path / "copy")

    def for_k():
        prompts = table["context"] + "\n" + table["text"] + table["ask"]
        return np.diff(pp.score(model, prompts, [["J", "K"]] * 4, prompt_format="raw"))[:, 0]

    before = for_k()
    assert direction.levels == ("j", "k") and before[0] - before[2] > 2
    with pp.steer(model, direction, layer=2, strength=1):
        assert (for_k() > before + 0.5).all()
    with pp.steer(model, direction, layer=2, strength=1, tokens=-2):
        assert np.abs(for_k() - before).max() < 0.1
    with pp.erase(model, direction, layer=2):
        assert for_k()[0] - for_k()[2] < 0.3 * (before[0] - before[2])
    with pytest.raises(pp.PragmaprobeError, match="at which `layer`"):
        pp.erase(model, direction)
    with pytest.raises(pp.PragmaprobeError, match="other weights"):
        pp.erase(mechanism.model(), direction, layer=2)


def test_named_das_runs_at_every_site_with_its_rank(tmp_path):
    options = QUICK | {"method": "das", "layers": "0-1", "region": "context", "rank": 3, "das_steps": 2}
    tables = pp.trace(mechanism.model(), **ITEMS, **options, limit=24, out=tmp_path).tables
    assert tables["trace"][["layer", "method"]].values.tolist() == [[0, "das"], [1, "das"]]
    basis = pp.load_direction(tmp_path / tables["directions"]["file"][0]).subspace(1)
    tiny.assert_close(basis @ basis.T, np.eye(3))


def test_a_model_without_the_effect_is_told_so_and_nothing_is_traced(tmp_path, monkeypatch):
    monkeypatch.setattr("pragmaprobe.models.engine.recording.Recording.finish", lambda *args: pytest.fail("traced"))
    result = pp.trace(mechanism.model(uses_intent=-1), **ITEMS, out=tmp_path)
    assert set(result.tables) == {"behaviour", "margins", "data"} and "so it has no map" in result.finding
    assert not result.figures and "Accuracy" in result.page.html


@pytest.mark.parametrize(
    ("base", "account"),
    [
        ({"uses_intent": 0}, "read"),
        ({"copies_cue": 0}, "built"),
        ({"uses_intent": 0.5, "copies_cue": 0.5}, "both"),
        ({}, "no gain"),
        ({"uses_intent": 2}, "loss"),
    ],
)
def test_crossing_two_models_tells_what_tuning_built_from_what_it_learned_to_read(base, account, tmp_path):
    models = {"base": mechanism.model(**base), "tuned": mechanism.model()}
    result = pp.trace(models, **ITEMS, **QUICK, out=tmp_path)
    tables = result.tables
    assert ("but mostly the former" in result.finding) == (account == "both")
    tests = tables["tuning"].set_index("contrast")["difference"]
    assert set(tables["tuning"]["account"]) == {account}
    own = where(tables["trace"], method="mean").set_index("model")["log_odds"]
    assert tests["gain"] == pytest.approx(own["tuned"] - own.get("base", 0), abs=0.02)
    assert (tests["tuned state in the base"] > 1) == (account in ("built", "both"))


def test_a_run_gains_a_model_and_one_of_another_shape_is_not_crossed(tmp_path):
    base, tuned = (mechanism.save(tmp_path / name, uses_intent=uses) for name, uses in (("a", 0.5), ("b", 1)))
    other, options = tiny.save(tmp_path / "c"), ITEMS | QUICK
    pp.trace(base, **options, out=tmp_path / "grown")
    grown, whole = (pp.trace([base, tuned, other], **options, out=tmp_path / out) for out in ("grown", "whole"))
    for name, table in whole.tables.items():
        pd.testing.assert_frame_equal(grown.tables[name], table)
    assert set(whole.tables["tuning"]["tuned"]) == {tuned} and "is not crossed" in whole.page.html
    with pytest.raises(pp.PragmaprobeError, match="as the first --model"):
        pp.trace(tuned, **options, out=tmp_path / "grown")


@pytest.mark.parametrize("change", [{"ask": " No:"}, {"swap": "sign", "meaning": "sign"}, {"layers": "3"}, {"seed": 1}])
def test_a_run_does_not_resume_under_another_design(change, tmp_path):
    table = ITEMS["stimuli"].assign(answer=lambda own: np.where((own["cue"] == "Q") == (own["sign"] == "."), "K", "J"))
    options = ITEMS | QUICK | {"stimuli": table.drop(columns=["other_ask", "other_answer"]), "out": tmp_path}
    pp.trace(model := mechanism.model(), **options)
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        pp.trace(model, **options | change)


def test_the_command_takes_a_file_whose_levels_are_the_words_themselves(tmp_path):
    table = ITEMS["stimuli"][["item", "context", "text", "answer"]]
    table.assign(Question=table["context"], Reply=table["text"]).to_csv(tmp_path / "items.csv", sep=";", index=False)
    words = ["trace", "--model", mechanism.save(tmp_path / "model"), "--stimuli", tmp_path / "items.csv", "--layers", 2]
    words += ["--swap", "question", "--factor", "question", "--factor", "reply", "--ask", r"\nYes:", "--limit", 50]
    done = CliRunner().invoke(app, [*map(str, words), "--method", "mean", "--out", str(tmp_path / "run")])
    assert done.exit_code == 0, done.output
    result = pp.report(tmp_path / "run")
    assert where(result.tables["trace"], region="last")["low"].item() > 0.9 and "\nYes:" in result.page.html
    assert result.tables["data"][["available_items", "items"]].values.tolist() == [[24, 12]]
    assert "Skipped: the control with another question" in result.page.html


def changed(row, **cells):
    table = ITEMS["stimuli"].copy()
    table.loc[row, list(cells)] = list(cells.values())
    return {"stimuli": table}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stimuli": ITEMS["stimuli"].drop(index=2)}, "no row with the same 'item' and 'sign' has the other level"),
        ({"factor": "cue"}, "Name every column in which an item's rows differ"),
        ({"factor": []}, "with --factor, and the one to swap with --swap"),
        ({"swap": "sign"}, "'answer' stays the same when 'sign' is swapped"),
        (changed(0, answer="L"), "'answer' has 3 .*--meaning"),
        (changed(0, answer=""), "'answer' is empty in"),
        (changed(0, ask=""), "'ask' is empty in"),
        ({"stimuli": ITEMS["stimuli"].drop(columns="answer")}, "has no column 'answer'"),
        ({"limit": 20}, "gives 5 items, and trace needs at least 6"),
        ({"limit": 3}, "--limit counts rows"),
        ({"layers": "0-5"}, "is outside"),
        ({"rank": 65}, "more than the 64 dimensions"),
    ],
)
def test_a_design_that_cannot_be_traced_is_refused_with_its_cause(options, message, tmp_path):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.trace(mechanism.model(), **ITEMS | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_answers_that_differ_by_item_are_traced_under_a_column_of_meanings(tmp_path):
    table = ITEMS["stimuli"].assign(answer=lambda own: own["answer"] + np.where(own["item"] % 2, "", " so"))
    tables = pp.trace(mechanism.model(), **ITEMS | QUICK | {"stimuli": table}, meaning="cue", out=tmp_path).tables
    assert (tables["trace"]["low"] > 0.9).all()


def test_a_masked_model_is_refused(tmp_path):
    with pytest.raises(pp.PragmaprobeError, match="is a masked model"):
        pp.trace(tiny.masked(), **ITEMS, out=tmp_path)


def test_the_map_shows_the_tables_numbers_under_the_users_names(planted):
    expected = where(planted.tables["trace"], method="mean")["recovered"].to_numpy().reshape(3, 4)
    with matplotlib.rc_context({"font.size": 20}):
        axis = pp.plots.trace(planted, method="mean", labels={"text": r"$\no_such{$"}, ax=Figure().subplots())
    axis.figure.draw_without_rendering()
    tiny.assert_close(axis.images[0].get_array(), 100 * expected)
    assert [each.get_text() for each in axis.get_yticklabels()] == ["context", r"\$\no_such{\$", "last"]
    assert sum("*" in each.get_text() for each in axis.texts) == 4 and axis.texts[0].get_fontsize() == 17


def test_answers_that_open_alike_are_traced_at_the_token_where_they_part(tmp_path):
    table = ITEMS["stimuli"].assign(answer=lambda own: " the " + own["answer"])
    tables = pp.trace(mechanism.model(), **ITEMS | QUICK | {"stimuli": table, "layers": "4"}, out=tmp_path).tables
    assert (tables["trace"]["low"] > 0.9).all()


def test_an_ask_or_an_answer_that_is_also_a_factor_is_still_read_as_written(tmp_path):
    table = ITEMS["stimuli"].assign(text="It is cold", ask=lambda own: " Yes" + own["sign"])
    result = pp.trace(mechanism.model(), stimuli=table, factor=["answer", "ask"], **QUICK, out=tmp_path)
    assert "It is cold Yes." in result.page.html and (result.tables["trace"]["low"] > 0.9).all()


def test_in_a_chat_the_ask_follows_the_assistants_reply_as_a_turn_of_its_own(tmp_path):
    table = ITEMS["stimuli"].assign(context=[[{"role": "user", "content": own}] for own in ITEMS["stimuli"]["context"]])
    options = ITEMS | QUICK | {"stimuli": table, "region": "context", "layers": "1", "prompt_format": "chat"}
    assert (pp.trace(mechanism.model(), **options, out=tmp_path).tables["trace"]["low"] > 0.9).all()


def test_hidden_texts_include_levels_that_quote_the_rows_and_columns_named_like_ours(tmp_path):
    table = ITEMS["stimuli"].assign(sign=lambda own: own["text"], source=lambda own: own["context"])
    tables = pp.trace(mechanism.model(), **ITEMS | QUICK | {"stimuli": table}, hide_texts=True, out=tmp_path).tables
    for name in ("pairs", "margins"):
        assert {"source", "cue"} <= set(tables[name]) and not {"sign", "own_source", "ask"} & set(tables[name])


def test_an_untrained_model_that_does_not_fit_costs_no_result_and_is_tried_again(tmp_path, monkeypatch):
    def full(*args):
        raise torch.OutOfMemoryError

    model, options = mechanism.model(), ITEMS | QUICK | {"method": "das", "das_steps": 20, "limit": 32, "out": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr("pragmaprobe.runs.models.random_init", full)
        assert "the untrained model did not fit" in pp.trace(model, **options).finding
    assert "in the untrained model." in pp.trace(model, **options).finding


def test_a_model_that_was_stopped_half_way_and_one_in_another_dtype_are_named(tmp_path):
    base, tuned = (
        mechanism.model(uses_intent=0.5),
        pp.load_model(mechanism.network().bfloat16(), tokenizer=tiny.tokenizer()),
    )
    assert "differ in their dtype" in pp.trace({"a": base, "b": tuned}, **ITEMS, **QUICK, out=tmp_path).finding
    next(part for part in tmp_path.glob("parts/*.json") if "crossing" in part.read_text()).unlink()
    assert "b was stopped before its end" in pp.trace({"a": base}, **ITEMS, **QUICK, out=tmp_path).finding


def test_the_other_phenomenon_shares_no_row_and_may_be_a_file_beside_a_bundled_set(tmp_path):
    with pytest.raises(pp.PragmaprobeError, match="shares rows with"):
        pp.trace(mechanism.model(), **ITEMS, other_stimuli=ITEMS["stimuli"].head(8), dry_run=True)
    models = {"a": mechanism.model(), "b": mechanism.model(uses_intent=2)}
    tables = pp.trace(models, factor=ITEMS["factor"], other_stimuli=ITEMS["stimuli"], limit=24, dry_run=True).tables
    assert tables["data"]["swap"].item() == "question" and tables["workload"]["model"].tolist() == ["a", "b"]


def test_the_finding_names_each_region_with_a_significant_patch_and_no_other():
    def row(region, layer, recovered, reliable):
        share = {"recovered": recovered, "low": recovered - 0.1, "high": recovered + 0.1, "reliable": reliable}
        return {"model": "m", "region": region, "layer": layer, "method": "whole"} | share

    behaviour = {"model": "m", "question": "ask", "items": 9, "accuracy": 1, "has_effect": True}
    tables = {
        "behaviour": pd.DataFrame([behaviour | dict.fromkeys(ci_columns("interaction"), 1)]),
        "trace": pd.DataFrame(
            [row("context", 1, 0.4, True), row("context", 2, 0.5, False), row("text", 1, 0.2, False)]
        ),
    }
    assert next(trace_paragraphs(tables))[1:] == [
        "At 'context', the largest significant share of the whole state is 40% [30%, 50%], in layer 1."
    ]
