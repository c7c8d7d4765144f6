import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from tests import tiny
from tests.judging import QUESTIONS
from tests.pages import assert_presentable, files, words
from tests.server import completion, fault, prompt_of, serving

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"), max_position_embeddings=2048)


def number_of(request, kind=None):
    """The number of the right option, or of the option of that kind."""
    text = prompt_of(request)
    question = next(question for scenario, question in QUESTIONS.items() if scenario in text)
    option = question.options[question.option_types.index(kind) if kind else question.gold]
    return text[text.rindex(f") {option}") - 1]


def planted(request):
    return {"wise": number_of(request), "literal": number_of(request, "literal"), "first": "1"}[request["model"]]


def test_planted_habits_show_in_the_tables(tmp_path):
    with serving(planted) as server:
        result = pp.evaluate(["wise", "literal", "first"], base_url=server.url, limit=24, out=tmp_path)
    tables = result.tables
    assert tables["accuracy"][["accuracy", "rank", "items", "answers"]].to_numpy().tolist() == [
        [1, 1, 24, 96],
        [0.5, 2, 24, 96],
        [0.25, 3, 24, 96],
    ]
    assert tables["order_sensitivity"]["consistency"].tolist() == [1, 1, 0]
    errors = tables["errors"].query("model == 'literal'")
    assert set(errors["choice_type"]) == {"literal"} and errors["share"].tolist() == [0.5] * 6
    assert tables["contrasts"][["model", "versus", "difference", "reliable"]].to_numpy().tolist() == [
        ["literal", "wise", -0.5, True],
        ["first", "wise", -0.75, True],
        ["first", "literal", -0.25, True],
    ]
    assert not tables["answers"].duplicated(["model", "dataset", "method", "item", "order", "sample", "seed"]).any()
    assert "wise scores 100 [" in result.finding and "chance is 25%" in result.finding
    assert_presentable(result)


def test_a_habit_of_place_scores_chance_with_many_options_and_an_older_run_keeps_its_five_orders(tmp_path):
    rows = [{"question": f"Which, {n}?", "options": [f"{n}{m}" for m in "abcdefgh"], "answer": "A"} for n in range(2)]
    (test := tmp_path / "many.json").write_text(json.dumps(rows))
    with serving(lambda request: "1") as server:
        options = {"base_url": server.url, "test": test, "out": tmp_path / "run"}
        assert pp.evaluate("first", **options).tables["accuracy"]["accuracy"].item() == 1 / 8
        record = json.loads((tmp_path / "run/run.json").read_text())
        del record["default_orders"]
        (tmp_path / "run/run.json").write_text(json.dumps(record))
        assert pp.evaluate("later", **options).tables["accuracy"]["accuracy"].tolist() == [1 / 8, 1 / 5]


def test_a_model_with_no_preference_scores_chance_and_its_ties_are_counted(model, tmp_path):
    flat = tiny.network(tie_word_embeddings=False, max_position_embeddings=2048)
    flat.lm_head.weight.data.zero_()
    models = {"flat": pp.load_model(flat, tokenizer=tiny.tokenizer()), "other": model}
    result = pp.evaluate(models, method="symbol", limit=2, out=tmp_path)
    assert result.tables["accuracy"].set_index("model").loc["flat", ["accuracy", "tied"]].tolist() == [0.25, 1]
    assert "tie in 8 of the 8 scored answers of flat" in result.finding and "answers of other" not in result.finding


def test_a_run_that_gains_models_and_methods_equals_one_that_had_them_all(model, tmp_path):
    other = tiny.save(tmp_path / "t5", "t5")
    shared = {"limit": 6, "shots": 1, "orders": 2, "max_new_tokens": 2, "prompt_format": "raw"}
    methods = ["symbol", "sum", "per_token", "pmi", "generate"]
    whole = pp.evaluate([model, other], method=methods, out=tmp_path / "whole", **shared)
    pp.evaluate(model, out=tmp_path / "grown", **shared)
    before = files(tmp_path / "grown", "parts/*")
    pp.evaluate(model, method="generate", out=tmp_path / "grown", **shared)
    pp.evaluate(other, method=methods, out=tmp_path / "grown", **shared)
    assert before.items() <= files(tmp_path / "grown", "parts/*").items()
    assert files(tmp_path / "whole", "tables/*") == files(tmp_path / "grown", "tables/*")
    accuracy = whole.tables["accuracy"].pivot(index="model", columns="method", values="accuracy")
    for row in whole.tables["rule_agreement"].itertuples():
        gaps = accuracy[[row.method, row.other_method]].diff().iloc[1]
        assert row.reversed_pairs == (gaps.prod() < -1e-9)
    assert_presentable(whole)
    with pytest.raises(pp.PragmaprobeError, match="shots is 1 there, and 2 here"):
        pp.evaluate(model, out=tmp_path / "grown", **shared | {"shots": 2})


def test_published_sets_come_with_their_orders_and_human_levels(published, tmp_path):
    tests = ["pragmega", "pragmega_no_story", "ludwig", "pub", "social_iqa"]
    with serving(lambda request: "1") as server:
        result = pp.evaluate("m", base_url=server.url, test=tests, limit=14, data_dir=published, out=tmp_path)
    orders = result.tables["order_sensitivity"].set_index("dataset")["orders"]
    assert orders[["pragmega", "pragmega_no_story", "ludwig", "social_iqa"]].tolist() == [5, 5, 2, 3]
    human = result.tables["levels"].set_index("dataset")["human"]
    assert human.dropna().index.tolist() == ["pragmega", "ludwig"] and human["ludwig"] == pytest.approx(0.862)
    assert_presentable(result)


def test_a_users_words_stay_text(tmp_path):
    rows = [{"question": f"Why {n}?", "a": "x", "b": "y", "answer": "a", "phenomenon": "=<i>$a^{$"} for n in range(3)]
    pd.DataFrame(rows).assign(type_a="t", type_b="<b>").to_csv(tmp_path / "q.csv", index=False)
    with serving(lambda request: "=2+2\n[Answer] 1") as server:
        result = pp.evaluate("<u>m", base_url=server.url, test=tmp_path / "q.csv", out=tmp_path / "run")
    assert "<u>" not in result.page.html and "<u>m" in words(result.page.html)
    assert set(pd.read_csv(tmp_path / "run/tables/replies.csv")["reply"]) == {"'=2+2\n[Answer] 1"}


def test_a_dry_run_counts_the_requests_and_sends_none(tmp_path):
    with serving(planted) as server:
        options = {"base_url": server.url, "limit": 6, "samples": 2, "temperature": 1, "out": tmp_path / "run"}
        work = pp.evaluate("wise", dry_run=True, **options).tables["workload"].iloc[0]
        assert not server.requests and not (tmp_path / "run").exists()
        pp.evaluate("wise", **options)
    assert work["requests"] == len(server.requests) == 48 and work["most_new_tokens"] == 48 * 256
    assert work["prompt_tokens"] == pytest.approx(sum(len(prompt_of(each)) for each in server.requests) / 4, abs=2)


def test_a_killed_run_sends_no_finished_request_again_and_writes_no_key(tmp_path):
    released = threading.Event()

    def stalling(request):
        if len(server.requests) > 10:
            released.wait(60)
        return f"[Answer] 1\nYour key is {KEY}."

    with serving(stalling) as server:
        flags = ["--model", "m", "--base-url", server.url, "--limit", "6", "--concurrency", "1", "--out", str(tmp_path)]
        flags += ["--api-key-env", "OWN_KEY"]
        command = [sys.executable, "-m", "pragmaprobe.experiments.evaluate", *flags]
        with subprocess.Popen(command, env=os.environ | {"OWN_KEY": KEY}) as process:
            while process.poll() is None and len(server.requests) <= 10:
                time.sleep(0.01)
            process.send_signal(signal.SIGKILL)
        released.set()
        result = CliRunner().invoke(app, ["evaluate", *flags], env={"OWN_KEY": KEY})
    sent = Counter(map(prompt_of, server.requests))
    assert result.exit_code == 0 and len(sent) == 24
    assert [text for text, count in sent.items() if count > 1] == [prompt_of(server.requests[10])]
    assert server.keys == {f"Bearer {KEY}"} and KEY not in result.output
    assert not [name for name, content in files(tmp_path).items() if KEY.encode() in content]


def test_failures_and_refusals_cost_an_always_right_model_nothing(tmp_path):
    flagged, seen = pp.load_questions("scenarios").sample(6).questions[0], set()

    def unsteady(request):
        if flagged.text in prompt_of(request):
            return completion("", "content_filter")
        first = prompt_of(request) not in seen
        seen.add(prompt_of(request))
        return completion("", "error") if first else number_of(request)

    with serving(unsteady) as server:
        result = pp.evaluate("m", base_url=server.url, limit=6, orders=2, out=tmp_path)
    assert result.tables["accuracy"][["accuracy", "items", "unparsed"]].to_numpy().tolist() == [[1, 5, 0]]
    assert result.tables["refusals"][["item", "refused"]].to_numpy().tolist() == [[flagged.item, "content_filter"]] * 2
    assert "refused 2 of the prompts to m" in result.finding


def test_a_finished_part_that_scored_a_failure_is_mended_with_one_request(tmp_path):
    with serving(lambda request: "" if len(server.requests) == 1 else number_of(request)) as server:
        options = {"base_url": server.url, "limit": 4, "orders": 1, "out": tmp_path}
        for _ in range(2):
            assert pp.evaluate("m", **options).tables["accuracy"]["accuracy"].item() == 0.75
        # Without its mark, the empty reply is stored as version 0.1.0 stored a failure.
        for file in tmp_path.glob("*/*.json"):
            file.write_text(file.read_text().replace("empty", "other"))
        assert pp.evaluate("m", **options).tables["accuracy"]["accuracy"].item() == 1
    assert len(server.requests) == 5


def test_a_run_whose_first_request_failed_takes_mended_options(tmp_path):
    with serving(
        lambda request: fault(400, "top_k is unknown") if "top_k" in request else number_of(request)
    ) as server:
        options = {"base_url": server.url, "limit": 2, "orders": 1, "out": tmp_path}
        with pytest.raises(pp.PragmaprobeError, match="top_k is unknown"):
            pp.evaluate("m", request_option={"top_k": 1}, max_new_tokens=5, **options)
        assert pp.evaluate("m", max_new_tokens=9, **options).tables["accuracy"]["accuracy"].item() == 1


def test_models_that_were_refused_different_questions_are_not_contrasted(tmp_path):
    asked = pp.load_questions("scenarios").sample(2).questions

    def filtered(request):
        return fault(403, "Flagged.") if asked[request["model"] == "a"].text in prompt_of(request) else "1"

    with serving(filtered) as server:
        result = pp.evaluate(["a", "b"], base_url=server.url, limit=2, orders=1, out=tmp_path)
    assert result.tables["contrasts"]["difference"].isna().all() and not result.tables["contrasts"]["reliable"].any()


def test_a_mistyped_address_can_be_mended_and_another_model_of_that_name_is_refused(tmp_path):
    with serving(lambda request: fault(404)) as wrong, serving(planted) as right:
        with pytest.raises(pp.PragmaprobeError, match="answered 404"):
            pp.evaluate("wise", base_url=wrong.url, limit=2, out=tmp_path)
        pp.evaluate("wise", base_url=right.url, limit=2, out=tmp_path)
        with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
            pp.evaluate("wise", base_url=wrong.url, limit=2, out=tmp_path)


def test_transformers_serve_gives_the_replies_of_the_local_model(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu", "--dtype", "float32"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    options = {"method": "generate", "limit": 2, "orders": 2, "max_new_tokens": 6}
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                assert server.poll() is None
                time.sleep(0.2)
            url = f"http://127.0.0.1:{port}/v1"
            served = pp.evaluate(model, base_url=url, out=tmp_path / "served", **options)
            sampled = pp.evaluate(model, base_url=url, temperature=1, samples=2, out=tmp_path / "sampled", **options)
        finally:
            server.kill()
    local = pp.evaluate(model, device="cpu", out=tmp_path / "local", **options)
    for table, column in (("replies", "reply"), ("answers", "prompt_tokens")):
        assert served.tables[table][column].tolist() == local.tables[table][column].tolist()
    applied = json.loads(served.tables["sampling"]["applied"][0])
    assert applied.items() >= {"max_new_tokens": 6, "temperature": 0, "top_p": 1}.items()
    assert sampled.tables["replies"]["reply"].is_unique


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["evaluate", "--method", "best"], "--method cannot be 'best'"),
        (["evaluate", "--method", "generate", "--samples", "2"], "raise --temperature"),
        (["evaluate", "--method", "sum", "--base-url", "URL"], "use --method generate"),
        (["evaluate", "--prompt-format", "raw", "--base-url", "URL"], "its own chat template"),
        (["evaluate", "--request-option", "top_k=1"], "add --base-url"),
        (["evaluate", "--shots-from", "scenarios"], "add --shots"),
        (["evaluate", "--shots", "40"], "takes at most 2048"),
        (["prompting", "--method", "gryce"], "'gryce' is neither a file nor a method"),
        (["lnrs", "--judge-base-url", "URL"], "give --judge"),
        (["lnrs", "--judge", "j", "--judge-base-url", "URL", "--rubric", "kind"], "neither a file nor a rubric"),
        (["lnrs", "--tau", "0"], "--tau cannot be 0"),
    ],
)
def test_bad_options_end_on_one_line_before_any_work(model, tmp_path, flags, message):
    with serving(planted) as server:
        flags = [server.url if flag == "URL" else flag for flag in flags]
        result = CliRunner().invoke(app, [*flags, "--model", model, "--limit", "2", "--out", str(tmp_path / "run")])
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1 and message in line and not (tmp_path / "run").exists() and not server.requests


def test_a_label_stands_for_one_served_model_also_in_the_settings_file(tmp_path):
    with serving(lambda request: "1") as server:
        pp.evaluate("A=wise", base_url=server.url, limit=2, out=tmp_path / "run")
        with pytest.raises(pp.PragmaprobeError, match=r"a different run.*wise"):
            pp.evaluate("A=other", base_url=server.url, limit=2, out=tmp_path / "run")
        pp.evaluate(config=tmp_path / "run/settings.toml", out=tmp_path / "again")
    assert {request["model"] for request in server.requests} == {"wise"}


def test_pragmegas_items_and_errors_are_set_beside_peoples(published, tmp_path):
    models = {
        name: tiny.model(max_position_embeddings=2048, initializer_range=size)
        for name, size in (("A", 0.2), ("B", 0.3))
    }
    options = {
        "test": "pragmega:non_literal",
        "limit": 10,
        "orders": 2,
        "method": ["symbol", "sum"],
        "data_dir": published,
    }
    result = pp.evaluate(models, **options, out=tmp_path)
    items = result.tables["human_items"].query("model == 'A' and method == 'symbol'")
    item = items.query("phenomenon == 'Irony'").iloc[0]
    people = pd.read_csv(published / "pragmega/human_data/fj/Human_Irony.csv")
    assert item["people"] == pytest.approx(people[people["itemNum"] == int(item["item"][6:])]["Correct"].mean())
    own = "model == 'A' and method == 'symbol' and item == @item['item']"
    golds = result.tables["answers"].query(own).set_index("order")["gold"]
    chances = result.tables["options"].query(own).set_index(["order", "number"])["probability"]
    assert item["probability"] == pytest.approx(chances[list(golds.items())].mean()) and len(golds) == 2
    first = result.tables["correlations"].iloc[0]
    assert first["pearson"] == pytest.approx(items["probability"].corr(items["people"])) and 0.9 < first["ceiling"] < 1
    wrong = result.tables["human_errors"].groupby("phenomenon")["share"].sum()
    assert wrong.to_dict() == pytest.approx((1 - items.groupby("phenomenon")["people"].mean()).to_dict())
    assert len(result.tables["correlation_contrasts"]) == 2
    assert_presentable(result)
