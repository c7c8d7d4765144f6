"""A researcher's own file through check-items, surprisal, and the studies of states."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.models import surprisal
from pragmaprobe.models.engine import engine
from tests import pages, tiny

WORD = {"region": "Critical word"}
DESIGN = {"factor": ["Irony", "Format"], **WORD}


def items(count=8, first=0):
    """The context says nothing, and the critical word gives the irony away."""
    rows = [
        {"Item": item, "Irony": irony, "Format": form, "Context": f"She wants {item}.", "Critical word": word}
        | {"Text": f"{lead} {word} in here.", "Mean rating": item % 3 + 4 * (irony == "ironic"), "=Note": f"=n{item}"}
        for item in range(first, first + count)
        for irony, word in (("ironic", "cold"), ("literal", "salt"))
        for form, lead in (("direct", "It is"), ("reported", "He means"))
    ]
    return pd.DataFrame(rows).assign(Level="own words")


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.mark.drawn
def test_surprisal_from_the_spreadsheet_to_people(model, tmp_path):
    rows, other = items(), tiny.model(initializer_range=0.3)
    options = DESIGN | {"stimuli": rows, "rating": "Mean rating", "out": tmp_path}
    result = pp.surprisal_study({"A": model, "B": other, "C": tiny.masked()}, **options)
    regions, words = (result.tables[name].query("model == 'A'") for name in ("regions", "words"))
    leads = rows["Context"] + "\n" + rows["Text"].str.split().str[:2].str.join(" ")
    expected = -np.ravel(pp.score(model, leads, (" " + rows[["Critical word"]]).values, prompt_format="raw")) / np.log(
        2
    )
    tiny.assert_close(regions["surprisal"], expected)
    tiny.assert_close(words.query("region == 'critical word'")["surprisal"], expected)
    assert regions["=note"].tolist() == rows["=Note"].tolist() and set(words["own_level"]) == {"own words"}
    assert (words["item"].astype(str) == words["group"].astype(str)).all()
    masked = result.tables["regions"].query("model == 'C'")
    assert masked["surprisal"].isna().all() and (masked["pseudo_log_likelihood"] < 0).all()

    ironic, literal = expected.reshape(-1, 2, 2).mean(2).T
    effect, correlation = (result.tables[name].iloc[0] for name in ("effects", "correlations"))
    assert effect["contrast"] == "literal − ironic"
    tiny.assert_close(effect["t"], stats.ttest_rel(literal, ironic).statistic, 1e-3)
    tiny.assert_close(correlation["pearson"], stats.pearsonr(expected, rows["Mean rating"]).statistic)
    contrast = result.tables["correlation_contrasts"].iloc[0]
    tiny.assert_close(contrast["difference"], result.tables["correlations"]["pearson"][1] - correlation["pearson"])
    pages.assert_presentable(result)
    assert not [cell for path in tmp_path.glob("tables/*") for cell in pages.cells(path) if cell.startswith("=")]
    pd.testing.assert_frame_equal(pp.report(tmp_path).tables["words"], result.tables["words"], check_categorical=False)
    axis = pp.plots.surprisal(
        result, labels={"ironic / direct": "ID", "critical word": "Target"}, ax=Figure().subplots()
    )
    assert axis.lines[0].get_label() == "ID" and axis.get_xticklabels()[0].get_text() == "Target"
    tiny.assert_close(axis.lines[0].get_ydata(), [expected[::4].mean()])


def test_regions_change_without_a_pass_and_one_before_the_difference_shows_none(model, tmp_path, monkeypatch):
    options = {"stimuli": items(), "factor": "Irony", "out": tmp_path}
    first = pp.surprisal_study(model, region="context", **options)
    assert first.tables["regions"]["surprisal"].isna().all() and "--bos gives it one" in first.finding
    pages.assert_presentable(first)
    monkeypatch.setattr(engine, "run", None)
    assert pp.surprisal_study(model, region=["last", "text"], **options).tables["means"]["region"][0] == "text"
    monkeypatch.undo()
    effects = pp.surprisal_study(model, region="context", bos=True, **options | {"out": tmp_path / "../b"}).tables[
        "effects"
    ]
    assert set(effects["verdict"]) == {"no effect"}


def test_a_region_that_splits_a_token_is_named_before_any_weights(tmp_path):
    rows = items(3)
    rows.loc[5, "Text"] = "He means [[win]]dow."
    rows["Text"] = rows["Text"].str.replace("here", "[[here]]")
    for study in (pp.surprisal_study, pp.probe):
        with pytest.raises(pp.PragmaprobeError, match="In record 6, the region 'marked' splits a token"):
            study(tiny.save(tmp_path / "model"), stimuli=rows, factor="Irony", region="marked", dry_run=True)


def test_a_model_that_was_stopped_midway_is_never_half_reported(model, tmp_path, monkeypatch):
    monkeypatch.setattr(surprisal, "TEXTS_AT_ONCE", 20)
    options = {"stimuli": items(), "out": tmp_path}
    whole = pp.surprisal_study({"A": model}, **options).tables["words"]
    next(path for path in tmp_path.glob("parts/*.json") if '"first": 0' in path.read_text()).unlink()
    with pytest.raises(pp.PragmaprobeError, match="A was stopped"):
        pp.surprisal_study({"B": model}, **options)
    assert (
        pp.surprisal_study({"A": model}, **options)
        .tables["words"]["surprisal"][: len(whole)]
        .equals(whole["surprisal"])
    )


@pytest.mark.parametrize("study", [pp.surprisal_study, pp.crossover, pp.probe])
def test_hidden_texts_take_the_users_text_columns_along(study, model, tmp_path):
    study(model, stimuli=items(4), **DESIGN, prompt_format="raw", out=tmp_path)
    assert b"own words" in b"".join(pages.files(tmp_path, "tables/*").values())
    for _ in range(2):
        tables = pp.report(tmp_path, hide_texts=True).tables
    published = b"".join([*pages.files(tmp_path, "tables/*").values(), (tmp_path / "report.html").read_bytes()])
    assert not [word for word in (b"own words", b"salt", b"=n1") if word in published]
    assert study is not pp.probe or {"level", "item", "mean_rating"} <= set(tables["predictions"])


def test_a_probe_reads_the_word_and_not_what_comes_before_it(model, tmp_path, monkeypatch):
    passes, real = [], engine.run
    monkeypatch.setattr(engine, "run", lambda *args, **options: passes.append(1) or real(*args, **options))
    options = {"stimuli": items(12), "factor": "Irony", "rating": "Mean rating", "test": items(6, 20), "out": tmp_path}
    result = pp.probe(model, region=["Critical word", "last"], **options)
    assert len(passes) == 2, "one for the model, and one for its untrained baseline"
    first = result.tables["probes"].query("probe == 'linear' and layer == 0").set_index(["region", "split"])["accuracy"]
    assert first["critical word"].tolist() == [1, 1] and first["before critical word"].tolist() == [0.5, 0.5]
    words = result.tables["baseline_probes"].query("baseline == 'bag of words' and probe == 'linear'")
    assert words.groupby("region")["accuracy"].max().to_dict() == {
        "before critical word": 0.5,
        "critical word": 1,
        "last": 1,
    }
    assert set(result.tables["region_contrasts"].query("layer == 0")["verdict"]) == {"effect"}
    tested = result.tables["predictions"].query("split == 'test'")
    assert set(tested["item"]) == set(range(20, 26)) and (tested["level"] == tested["irony"]).all()
    people = result.tables["correlations"].query("layer == 0 and region == 'critical word'")
    signs = np.sign(people.groupby("measure")[["band_low", "band_high"]].mean()).sum(axis=1).to_dict()
    assert signs == {"regression": 2, "rsa": 2, "probe for irony=literal": -2}
    pages.assert_presentable(result)
    assert "critical word" in pp.plots.probes(
        result, region="Critical word", ax=Figure().subplots()
    ).get_title().replace("\n", " ")
    with pytest.raises(pp.PragmaprobeError, match="different run"):
        pp.probe(model, **options | {"stimuli": items(12).assign(**{"Critical word": "here"})}, **WORD)


@pytest.mark.parametrize(("pool", "site"), [("last", "residual"), ("mean", "mlp")])
def test_a_studys_states_are_those_of_capture(pool, site, model, tmp_path):
    rows = items(4).assign(Text=lambda own: own["Text"].str.replace("in here", "[[in here]]"))
    marks = rows["Context"] + " " + rows["Text"].str.replace("[[in ", "in [[" if pool == "last" else "[[in ")
    states = pp.capture(model, marks, position="span", site=site)
    labels = rows[["Irony", "Format", "Item"]]
    expected = pp.crossover_from_states(states.values, labels).tables["distances"]
    options = {"pool": pool, "site": site, "context_separator": " ", "prompt_format": "chat", "out": tmp_path}
    result = pp.crossover(model, stimuli=rows, factor=["Irony", "Format"], region=["marked", "text"], **options)
    found = result.tables["distances"].query("region == 'marked' and space == 'full'")
    assert sorted(set(found["layer"])) == list(states.layers)
    tiny.assert_close(found["distance"], expected.query("space == 'full'")["distance"], 1e-3)
    pages.assert_presentable(result)
    assert [plane["format"] for plane in pages.slider(result.page.html)["planes"]] == [
        "chat, at 'marked'",
        "chat, at 'text'",
    ]
    assert ("block i's MLP" if site == "mlp" else "residual stream") in pages.words(result.page.html)


def test_compare_gives_each_region_its_own_changes_and_the_answers_once(model, tmp_path):
    models = {"base": model, "tuned": tiny.model()}
    models["tuned"].network.get_input_embeddings().weight.data[model.tokenizer(" here").input_ids] += 1
    options = {"factor": "Irony", "region": ["Critical word", "text"], "test": "scenarios:dev", "limit": 16}
    result = pp.compare(models, stimuli=items(), prompt_format="raw", **options, out=tmp_path)
    shift = result.tables["similarity"].groupby("region")["shift"].max()
    assert shift["critical word"] < 1e-4 and shift["text"] > 1e-2 and len(result.tables["answers"]) == 2 * 16
    pages.assert_presentable(result)


def test_a_test_row_is_never_scored_by_a_probe_that_saw_its_item(model, tmp_path):
    """Only its own context can tell a row's label, and the test set has the same contexts."""
    generator = np.random.default_rng(0)
    train = pd.DataFrame(
        {"context": [f"w{item}" for item in range(40)], "kind": generator.permutation(["a", "b"] * 20)}
    )
    train = pd.concat([train.assign(text=word) for word in ("One", "Two")])
    result = pp.probe(
        model, stimuli=train, test=train.assign(text=train["text"] + " more"), factor="kind", out=tmp_path
    )
    words = result.tables["baseline_probes"].query("baseline == 'bag of words' and split == 'test'")
    assert words["accuracy"].max() < 0.6 and "share a text or a context with the test set: 40" in result.page.html


def test_a_masked_model_is_probed_for_a_rating_without_factors(tmp_path):
    result = pp.probe(tiny.masked(), stimuli=items(), rating="Mean rating", **WORD, out=tmp_path)
    rows = result.tables["correlations"].query("layer == 0 and measure == 'regression' and statistic == 'pearson'")
    assert rows.set_index("region")["correlation"]["critical word"] > 0.8 and "probes" not in result.tables
    pages.assert_presentable(result)
    assert "sees the whole row" in result.page.html


def test_mended_items_never_get_the_old_results(model, tmp_path):
    def probe(rows, out):
        return pp.probe(model, stimuli=rows, factor="Irony", out=tmp_path / out).tables["predictions"]

    probe(items(12), "first")
    mended = items(12).assign(Item=lambda rows: rows["Item"] // 2)
    with pytest.raises(pp.PragmaprobeError, match="groups_hash"):
        probe(mended, "first")
    assert probe(mended, "second").groupby("group")["fold"].nunique().eq(1).all()
    for rows, count in ((items(12), 12), (mended, 6)):
        effects = pp.surprisal_study(model, stimuli=rows, **DESIGN, out=tmp_path / "words").tables["effects"]
        assert set(effects["items"]) == {count}


@pytest.mark.parametrize("repeats", [0, 3])
def test_a_test_set_may_have_a_row_for_each_response_or_no_ratings(repeats, model, tmp_path):
    test = pd.concat([items(4, 20)] * repeats) if repeats else items(4, 20).drop(columns="Mean rating")
    result = pp.probe(model, stimuli=items(12), test=test, factor="Irony", rating="Mean rating", out=tmp_path)
    assert result.tables["predictions"].query("split == 'test'")["id"].nunique() == 16


def test_showing_ones_own_texts_does_not_show_the_next_sets(published, tmp_path):
    assert "detail" in pp.check_items(stimuli=items(), hide_texts=False, out=tmp_path).tables["checks"]
    assert "detail" not in pp.check_items(stimuli="scalar:g18", data_dir=published, out=tmp_path).tables["checks"]


def failed(result):
    return result.tables["checks"].query("not passes").set_index("check")["detail"].to_dict()


def test_the_example_passes_all_checks_of_irony(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["example"]).exit_code == 0
    faults = failed(pp.check_items(stimuli="irony.xlsx", **DESIGN))
    assert faults and all(check.startswith("format cannot be told") for check in faults)
    (tmp_path / "irony.xlsx").write_text("mine")
    assert CliRunner().invoke(app, ["example"]).exit_code == 1 and (tmp_path / "irony.xlsx").read_text() == "mine"


def test_check_items_names_every_fault_at_once_and_takes_the_mended_file(tmp_path):
    rows = items(24)
    rows.loc[1, "Critical word"], rows.loc[9, "Context"] = "old", rows["Context"][13]
    rows.drop(index=6).to_csv(tmp_path / "a.csv", index=False)
    options = {"stimuli": tmp_path / "a.csv", **DESIGN, "out": tmp_path / "run"}
    result = pp.check_items(**options)
    faults = failed(result)
    assert "row 3" in faults["critical word occurs once in each row"] and "row 3" in result.finding
    assert "'1' (row 6) lacks literal / direct" in faults["every item has every condition"]
    assert "row 10 and row 14" in faults["no row repeats in another item or condition"]
    assert {"'cold'", "'salt'"} <= set(
        faults["irony cannot be told from single words"].replace(",", " ").rstrip(".").split()
    )
    assert (
        "irony cannot be told from the context alone" not in faults and "irony cannot be told from length" not in faults
    )
    items(8).replace({"Irony": {"literal": "ironic"}}).to_csv(tmp_path / "a.csv", index=False)
    assert list(failed(pp.check_items(**options))) == ["every condition has rows"]
    items(8).to_csv(tmp_path / "a.csv", index=False)
    assert "Write more items" in failed(pp.check_items(**options))["there are enough items"]


def test_check_items_tests_a_models_tokens_and_its_effect(model, tmp_path):
    rows = items().replace({"salt": "salty"}, regex=True)
    checks = (
        pp.check_items({"M": model}, stimuli=rows, **DESIGN, out=tmp_path).tables["checks"].set_index("check")["passes"]
    )
    assert checks["M shows an effect of irony"] and not checks["an item's critical word is equally many tokens of M"]

    ask, answers = " Answer:", [" yes", " hello"]
    scores = np.diff(pp.score(model, rows["Context"] + "\n" + rows["Text"] + ask, [answers] * 32, prompt_format="raw"))
    better = (scores.reshape(-1, 4) > np.median(scores.reshape(-1, 4), axis=1)[:, None]).ravel()
    for chosen, passes in ((better, True), (~better, False)):
        keyed = rows.assign(answer=np.where(chosen, *answers[::-1]))
        result = pp.check_items({"M": model}, stimuli=keyed, factor="Irony", ask=ask, out=tmp_path)
        assert ("M prefers each row's own answer" not in failed(result)) == passes
