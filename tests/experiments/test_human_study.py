"""No person ranked anything here: the answers, the raters and their ranks are all simulated."""

import json
import re
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.evaluation.rankings import kendall_w
from pragmaprobe.runs.folder import open_run
from tests.pages import assert_presentable, files, words

QUALITY = {"base-7b": 1, "sft-7b": 2, "dpo-7b": 3}


def simulated_answers(folder, change=lambda table: table):
    rows = [
        {"item": f"q{n}", "model": model, "question": f"Why {n}?", "gold": "quality 4", "answer": f"quality {quality}"}
        for n in range(16)
        for model, quality in QUALITY.items()
    ]
    change(pd.DataFrame(rows)).to_csv(folder / "answers.csv", index=False)
    return folder / "answers.csv"


@pytest.fixture
def out(tmp_path):
    pp.human_study(answers=simulated_answers(tmp_path), raters=4, out=tmp_path / "run")
    return tmp_path / "run"


def simulate_rater(sheet, rank=lambda answer: 5 - int(answer[-1]), **cells):
    book = openpyxl.load_workbook(sheet)
    for row in book.active.iter_rows(min_row=3):
        row[4].value = rank(row[3].value)
    for place, value in cells.items():
        book.active[place] = value
    book.save(sheet)
    return sheet


def test_sheets_are_blind_shuffled_and_evenly_dealt(out):
    key = pd.read_csv(out / "tables/key.csv")
    assert key["code"].is_unique and set(key.groupby("item")["rater"].nunique()) == {3}
    assert set(key.groupby("rater")["item"].nunique()) == {12}
    assert stats.chi2_contingency(pd.crosstab(key["system"], key["position"])).pvalue > 0.01
    pages = {path.stem: path.read_text() for path in out.glob("sheets/*.html")}
    texts = list(pages.values())
    texts += [pd.read_excel(sheet, header=None).to_csv() for sheet in out.glob("sheets/*.xlsx")]
    assert len(texts) == 9 and not re.search("(base|sft|dpo)-7b|gold|http", "".join(texts))
    for rater, own in key.groupby("rater"):
        assert re.findall(r'name="(r\w{12})"', pages[rater]) == own["code"].tolist()
        assert f"<h1>{rater}:" in pages[rater] and f'href="{rater}.html"' in pages["rank"]


def test_simulated_ranks_give_their_points_agreement_and_correlation(out, tmp_path):
    for sheet in out.glob("sheets/*.xlsx"):
        simulate_rater(sheet)
    (tmp_path / "scored/tables").mkdir(parents=True)
    scores = pd.DataFrame({"model": list(QUALITY), "lnrs": [0.2, 0.3, 0.7], "rs": [0.9, 0.6, 0.3]})
    scores.assign(dataset="d", judge="j", seed=0).to_csv(tmp_path / "scored/tables/lnrs.csv", index=False)
    (tmp_path / "other/tables").mkdir(parents=True)
    (tmp_path / "other/tables/accuracy.csv").write_text("model,dataset,method,seed,accuracy\nppo,d,sum,0,0.5\n")
    with pytest.raises(pp.PragmaprobeError, match="no score for a ranked model"):
        pp.human_study(scores=tmp_path / "other", out=out)
    assert "scores" not in pp.human_study(rankings=out / "sheets", out=out).tables
    options = {"answers": tmp_path / "answers.csv", "raters": 4, "scores": tmp_path / "scored"}
    result = pp.human_study(rankings=out / "sheets", out=out, **options)
    assert result.tables["points"].set_index("system")["points"].to_dict() == {"gold": 4, **QUALITY}
    agreement = result.tables["agreement"].iloc[0]
    assert agreement[["kendall_w", "spearman", "chance_w"]].tolist() == pytest.approx([1, 1, 1 / 3])
    correlations = result.tables["correlations"].set_index("measure")["pearson"].to_dict()
    assert correlations == pytest.approx({"lnrs (j)": np.corrcoef([0.2, 0.3, 0.7], [1, 2, 3])[0, 1], "rs (j)": -1})
    assert "48 of the 48" in result.finding
    assert_presentable(result)


def test_a_name_in_another_letter_case_is_the_same_model_and_item(out, tmp_path):
    def retyped(table):
        table.loc[4, ["model", "item"]] = ["SFT-7B", "Q1"]
        return table

    pp.human_study(answers=simulated_answers(tmp_path, retyped), raters=4, out=tmp_path / "retyped")
    assert (tmp_path / "retyped/tables/key.csv").read_text() == (out / "tables/key.csv").read_text()


def test_kendalls_w_agrees_with_friedmans_statistic():
    ranks = stats.rankdata(np.random.default_rng(0).integers(0, 3, (5, 4)), axis=1)
    assert kendall_w(ranks) == pytest.approx(stats.friedmanchisquare(*ranks.T).statistic / (5 * 3))


def test_every_faulty_rank_is_named_by_rater_and_row(out):
    sheet = simulate_rater(out / "sheets/rater-2.xlsx", E3=1, E4=1, E5=2, E6=3, E8=None, E12=5)
    result = CliRunner().invoke(app, ["human-study", "--rankings", str(sheet), "--out", str(out)])
    [line] = result.stderr.splitlines()
    assert "rater-2, question 1: rater-2.xlsx, row 4 repeats the rank 1 of rater-2.xlsx, row 3." in line
    assert "question 2: rater-2.xlsx, row 8 has no rank." in line and "row 12 has the rank '5'" in line
    assert result.exit_code == 1 and not (out / "tables/points.csv").exists()

    skipping = pp.human_study(rankings=sheet, skip_incomplete=True, out=out)
    assert skipping.tables["skipped"]["number"].tolist() == [1, 2, 3] and "9 of the 48" in skipping.finding
    assert_presentable(skipping)
    mended = pp.human_study(rankings=simulate_rater(sheet), out=out)
    assert "skipped" not in mended.tables and not (out / "tables/skipped.csv").exists()


def test_the_pages_file_joins_the_sheets_that_came_earlier(out, tmp_path):
    pp.human_study(rankings=simulate_rater(out / "sheets/rater-1.xlsx"), out=out)
    own = pd.read_csv(out / "tables/key.csv").query("rater == 'rater-2'")
    saved = own.assign(rank=own["answer"].str[-1])[["code", "rank"]]
    saved.iloc[1:].to_csv(tmp_path / "rater-2.csv", index=False)
    with pytest.raises(pp.PragmaprobeError, match=f"rater-2, question 1: the row with the code {own['code'].iloc[0]}"):
        pp.human_study(rankings=tmp_path / "rater-2.csv", out=out)
    saved.to_csv(tmp_path / "rater-2.csv", index=False)
    tables = pp.human_study(rankings=tmp_path / "rater-2.csv", out=out).tables
    assert tables["raters"]["ranked"].tolist() == [12, 12, 0, 0]
    assert tables["agreement"]["spearman"].item() == pytest.approx(-1)


def test_answers_with_one_text_share_their_points(tmp_path):
    answers = simulated_answers(tmp_path, lambda table: table.replace("quality 2", "quality 1"))
    pp.human_study(answers=answers, raters=1, raters_per_question=1, out=tmp_path / "run")
    key = pd.read_csv(tmp_path / "run/tables/key.csv")
    key.assign(rank=5 - key["system"].map({"gold": 4, **QUALITY}))[["code", "rank"]].to_csv(tmp_path / "r.csv")
    points = pp.human_study(rankings=tmp_path / "r.csv", out=tmp_path / "run").tables["points"]
    assert points.set_index("system")["points"].to_dict() == {"gold": 4, "dpo-7b": 3, "sft-7b": 1.5, "base-7b": 1.5}


def test_an_answer_stays_text_on_both_kinds_of_sheet(tmp_path):
    text = "=1+1 </span><script>x</script>"
    answers = simulated_answers(tmp_path, lambda table: table.replace({"quality 1": text, "quality 2": "a\x07b"}))
    assert_presentable(pp.human_study(answers=answers, raters=3, out=tmp_path / "run"))
    cells = openpyxl.load_workbook(tmp_path / "run/sheets/rater-1.xlsx").active["D"]
    assert {cell.data_type for cell in cells if cell.value == text} == {"s"}
    assert text in words((tmp_path / "run/sheets/rater-1.html").read_text())


def test_other_answers_cannot_replace_the_key_of_sheets_that_are_out(out, tmp_path):
    before = files(out)
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        pp.human_study(answers=simulated_answers(tmp_path, lambda table: table.iloc[3:]), raters=4, out=out)
    assert files(out) == before


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: pd.concat([table, table.iloc[:1]]), {}, "row 50: this model has already answered"),
        (lambda table: table.assign(gold=table["model"]), {}, "row 3: this item has another question or gold"),
        (lambda table: table.drop(columns="gold"), {}, "no column 'gold'"),
        (lambda table: table, {"model": "ppo"}, "has no model 'ppo'"),
        (lambda table: table, {"raters": 2}, "raise --raters"),
    ],
)
def test_answers_that_make_no_sheets_are_refused(tmp_path, change, options, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.human_study(answers=simulated_answers(tmp_path, change), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def saved(out, path, rater="rater-1", reverse=(), blank=()):
    """What a rater's page saves. The best answer comes first, except in the questions to `reverse`."""
    own = pd.read_csv(out / "tables/key.csv").query("rater == @rater")
    quality = own["answer"].str[-1].astype(int)
    ranks = quality.where(own["number"].isin(reverse), 5 - quality).astype(str).mask(own["number"].isin(blank), "")
    path.parent.mkdir(exist_ok=True)
    own.assign(rank=ranks)[["code", "rank"]].to_csv(path, index=False)
    return path


def gold_points(result):
    return result.tables["points"].set_index("system").loc["gold", "points"]


def test_a_second_file_for_a_sheet_counts_only_by_the_users_choice_and_no_rank_is_lost(out, tmp_path):
    first, second = saved(out, tmp_path / "first.csv"), saved(out, tmp_path / "second.csv", reverse=[2, 5])
    pp.human_study(rankings=first, out=out)
    before = files(out)
    pp.human_study(rankings=first, out=out)
    with pytest.raises(pp.PragmaprobeError, match=r"second.csv differs .* rater-1, in questions 2 and 5\. Nothing"):
        pp.human_study(rankings=second, skip_incomplete=True, out=out)
    assert files(out) == before

    for _ in range(2):
        kept = pp.human_study(rankings=[first, second], on_conflict="keep", out=out)
        assert gold_points(kept) == 4 and kept.tables["set_aside"]["number"].tolist() == [2] * 4 + [5] * 4
    with pytest.raises(pp.PragmaprobeError, match=r"first.csv and .*second.csv differ in questions 2 and 5"):
        pp.human_study(rankings=[first, second], on_conflict="replace", out=out)
    replaced = pp.human_study(rankings=second, on_conflict="replace", out=out)
    assert gold_points(replaced) == pytest.approx((10 * 4 + 2 * 1) / 12)
    aside = replaced.tables["set_aside"].query("reason == 'replaced'")
    assert len(aside[["code", "rank"]].merge(pd.read_csv(first))) == len(aside) == 8
    assert_presentable(replaced)


def test_two_half_filled_files_make_no_ranking_that_nobody_gave(out, tmp_path):
    whole = pd.read_csv(saved(out, tmp_path / "returned/a.csv"), dtype=str)
    for name, row in (("a", 0), ("b", 1)):
        whole.drop(row).to_csv(tmp_path / f"returned/{name}.csv", index=False)
    with pytest.raises(pp.PragmaprobeError, match=r"rater-1, question 1: the row with the code \w+ is missing"):
        pp.human_study(rankings=tmp_path / "returned", out=out)


def test_strays_and_earlier_saves_do_no_harm_and_every_other_unread_file_is_named(out, tmp_path, capsys):
    returned = tmp_path / "returned"
    saved(out, returned / "rater-1.csv", blank=range(5, 13))
    saved(out, returned / "rater-1 (1).csv")
    saved(out, returned / "rater-1 (2).csv")
    saved(out, returned / "late/rater-4.csv", "rater-4")
    strays = ["._rater-1.csv", "~$rater-2.xlsx", ".~lock.rater-2.ods#", ".DS_Store", "Thumbs.db"]
    unread = ["rater-2.ods", "rater-3.html", ".rater-4.xlsx.icloud", "rater-3"]
    for name in strays + unread:
        (returned / name).write_bytes(b"\0\5\26\7")
    (returned / "contacts.csv").write_text("name,mail\nA,b\n")
    assert pp.human_study(rankings=returned, out=out).tables["raters"]["ranked"].tolist() == [12, 0, 0, 0]
    notice = capsys.readouterr().err
    assert all(f" {name} (" in notice for name in [*unread, "late", "contacts.csv"])
    assert not any(name in notice for name in strays)
    pp.human_study(rankings=list(returned.glob("*rater-1*.csv")), out=out)

    with pytest.raises(pp.PragmaprobeError, match=r"rater-2\.ods"):
        pp.human_study(rankings=returned / "rater-2.ods", out=out)
    (returned / "rater-2.ods").replace(returned / "late/rater-4.ods")
    (returned / "late/rater-4.csv").unlink()
    with pytest.raises(pp.PragmaprobeError, match=r"holds no filled sheet.*rater-4\.ods"):
        pp.human_study(rankings=returned / "late", out=out)


def test_whatever_is_deleted_is_made_again_without_the_inputs(out, tmp_path):
    (tmp_path / "scored/tables").mkdir(parents=True)
    scores = pd.DataFrame({"model": list(QUALITY), "dataset": "d", "method": "sum", "seed": 0, "accuracy": [0, 0.5, 1]})
    scores.to_csv(tmp_path / "scored/tables/accuracy.csv", index=False)
    pp.human_study(rankings=saved(out, tmp_path / "a.csv"), scores=tmp_path / "scored", out=out)
    later = [saved(out, tmp_path / "b.csv", reverse=[1]), saved(out, tmp_path / "c.csv", "rater-2", blank=[3])]
    whole = pp.human_study(rankings=later, on_conflict="replace", skip_incomplete=True, out=out)
    assert {"skipped", "set_aside", "correlations"} <= set(whole.tables)
    names, tables = set(files(out)), files(out, "tables/*")
    for path in [out / "parts", out / "tables", out / "sheets", out / "run.json"]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert pp.human_study(out=out).finding == whole.finding
        assert set(files(out)) == names and files(out, "tables/*") == tables, path.name


def test_ranks_that_are_gone_from_both_places_are_missed_until_they_are_imported_again(out, tmp_path):
    first, second = saved(out, tmp_path / "1.csv"), saved(out, tmp_path / "2.csv", "rater-2")
    whole = pp.human_study(rankings=[first, second], out=out)
    [part] = [path for path in out.glob("parts/*") if json.loads(path.read_text())["key"] == {"kind": "ranks"}]
    part.unlink()
    copy = out / "tables/rankings.csv"
    pd.read_csv(copy).assign(rank=1).to_csv(copy, index=False)
    with pytest.raises(pp.PragmaprobeError, match=r"rankings\.csv was altered"):
        pp.human_study(out=out)
    copy.unlink()
    assert "from rater-1 and rater-2 have been deleted" in pp.human_study(out=out).finding
    assert "from rater-2 have been deleted" in pp.human_study(rankings=first, out=out).finding
    assert pp.human_study(rankings=second, out=out).finding == whole.finding


def test_a_lost_key_is_dealt_again_only_from_the_same_answers(out, tmp_path):
    returned = saved(out, tmp_path / "1.csv")
    shutil.rmtree(out / "parts")
    shutil.rmtree(out / "tables")
    with pytest.raises(pp.PragmaprobeError, match="has lost its key"):
        pp.human_study(rankings=returned, out=out)
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        pp.human_study(answers=tmp_path / "answers.csv", raters=4, seed=1, out=out)
    assert gold_points(pp.human_study(answers=tmp_path / "answers.csv", raters=4, rankings=returned, out=out)) == 4


@pytest.mark.parametrize(("questions", "raters"), [(6, 3), (2, 3), (16, 1)])
def test_an_interval_lies_within_the_scale_or_there_is_none(tmp_path, questions, raters):
    out, chance = tmp_path / "run", np.random.default_rng(0)
    pp.human_study(
        answers=simulated_answers(tmp_path), limit=questions, raters=raters, raters_per_question=raters, out=out
    )
    key = pd.read_csv(out / "tables/key.csv")
    liking = key["answer"].str[-1].astype(int) + chance.normal(size=len(key))
    ranks = liking.groupby([key["rater"], key["number"]]).rank(ascending=False)
    key[["code"]].assign(rank=ranks).to_csv(tmp_path / "r.csv", index=False)
    result = pp.human_study(rankings=tmp_path / "r.csv", out=out)
    if raters == 1:
        assert "too few raters or questions" in result.finding and "[" not in result.finding
        return assert_presentable(result)
    scales = [("points", "points", 1, 4), ("differences", "difference", -3, 3)]
    for name, column, least, most in [*scales, ("agreement", "kendall_w", 0, 1), ("agreement", "spearman", -1, 1)]:
        low, value, high = result.tables[name][[f"{column}_low", column, f"{column}_high"]].to_numpy().T
        assert ((least <= low) & (low <= value) & (value <= high) & (high <= most) & (low < high)).all()


def test_one_question_under_many_names_is_one_question(tmp_path):
    out = tmp_path / "run"
    pp.human_study(answers=simulated_answers(tmp_path, lambda table: table.assign(question="Why?")), raters=3, out=out)
    returned = [saved(out, tmp_path / f"{number}.csv", f"rater-{number}", reverse=[1]) for number in (1, 2, 3)]
    assert pp.human_study(rankings=returned, out=out).tables["points"]["points_low"].isna().all()


@pytest.mark.parametrize("sets", [["pragmega"], ["pragmega", "mine.csv"]])
def test_a_run_that_hides_its_texts_still_hands_them_to_the_sheets(tmp_path, sets):
    answers = pd.concat([pd.read_csv(simulated_answers(tmp_path)).assign(dataset=name) for name in sets])
    source, out = tmp_path / "lnrs", tmp_path / "run"
    with open_run(source) as run:
        run.write_table("free_answers", answers)
        run.write("parts/with-texts/free_answers.csv", answers.to_csv(index=False).encode())
    for given in (source, source / "tables/free_answers.csv"):
        pp.human_study(answers=given, raters=3, out=out)
        sheet = (out / "sheets/rater-1.html").read_text()
        assert sheet.count("quality 4") == 16 * len(sets) and "[hidden]" not in sheet
    key = pd.read_csv(out / "tables/key.csv").query("dataset == 'pragmega'")
    assert "quality" not in key.to_csv()
    shutil.rmtree(source / "parts")
    with pytest.raises(pp.PragmaprobeError, match="hidden; give the whole run folder"):
        pp.human_study(answers=source, out=tmp_path / "other")


def test_the_example_is_a_question_as_it_was_dealt_and_is_hidden_with_the_texts(out):
    (_, question), *answers = pp.report(out).page.example
    key = pd.read_csv(out / "tables/key.csv")
    first = key[(key["rater"] == "rater-1") & (key["question"] == question)].sort_values("position")
    assert [text for _, text in answers] == first["answer"].tolist() and len(answers) == 4
    assert [label.split(", by ")[1] for label, _ in answers] == first["system"].tolist()
    assert "quality" not in pp.report(out, hide_texts=True).page.html + (out / "page.json").read_text()


@pytest.mark.parametrize("sets", [["pragmega"], ["pragmega", "mine.csv"]])
def test_the_example_is_never_from_a_set_with_no_open_licence(tmp_path, sets):
    def in_sets(table):
        return pd.concat([table.assign(dataset=name, question=f"In {name}? " + table["question"]) for name in sets])

    result = pp.human_study(answers=simulated_answers(tmp_path, in_sets), raters=3, out=tmp_path / "run")
    shown = result.page.html + (tmp_path / "run/page.json").read_text()
    assert "In pragmega?" not in shown and ("In mine.csv?" in shown) == ("mine.csv" in sets)


def test_a_key_whose_texts_are_hidden_is_dealt_again_and_the_ranks_stay(tmp_path):
    export = {"answers": simulated_answers(tmp_path), "raters": 3, "limit": 3, "out": tmp_path / "run"}
    pp.human_study(**export)
    whole = pp.human_study(rankings=saved(export["out"], tmp_path / "1.csv"), hide_texts=True, out=export["out"])
    shutil.rmtree(tmp_path / "run/parts")
    with pytest.raises(pp.PragmaprobeError, match="has lost its key"):
        pp.human_study(out=export["out"])
    assert pp.human_study(**export).finding == whole.finding
    assert "quality" not in (tmp_path / "run/tables/key.csv").read_text()
    assert "quality" in (tmp_path / "run/sheets/rater-1.html").read_text()
