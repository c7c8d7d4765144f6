import json

import numpy as np
import pytest

import pragmaprobe as pp
from pragmaprobe.evaluation.theories import METHODS, load_method
from tests import tiny
from tests.experiments.test_evaluate import number_of
from tests.pages import assert_presentable
from tests.server import completion, fault, prompt_of, serving


def method_of(request):
    return next(name for name in METHODS if prompt_of(request).startswith(load_method(name).around("")))


def helped_by(*methods):
    def script(request):
        helped = method_of(request) in methods
        return "Hm. " * 20 * helped + f"[Answer] {number_of(request, None if helped else 'associate')}"

    return script


def run(script, out, **options):
    with serving(script) as server:
        return pp.prompting("m", base_url=server.url, out=out, **{"limit": 24} | options), server


def test_there_are_the_papers_fourteen_methods_and_a_control_of_grices_length():
    lengths = {name: len(load_method(name).template.split()) for name in METHODS}
    assert len({load_method(name).template for name in METHODS}) == 15
    assert lengths["xbar_long"] == pytest.approx(lengths["grice"], rel=0.05)


def test_a_planted_gain_is_found_and_so_is_the_control_that_matches_it(tmp_path):
    result, server = run(helped_by("grice", "grice_short", "xbar_long"), tmp_path)
    tables = result.tables
    assert len(server.requests) == len(tables["answers"]) == 15 * 24
    reliable = tables["contrasts"].query("reliable and difference > 0").groupby("family")["method"].agg(set)
    assert reliable.to_dict() == {
        "baselines": {"grice", "grice_short", "xbar_long"},
        "controls": {"grice"},
        "names": {"grice_short"},
    }
    counts = tables["error_patterns"].groupby("pattern")["count"].sum()
    assert counts[counts > 0].to_dict() == {"only Grice succeeds": 24}
    correlations, accuracy = tables["length_correlations"].set_index("length"), tables["accuracy"]
    assert correlations.loc["reply_tokens", "r"] == pytest.approx(1)
    assert correlations.loc["prompt_tokens", "r"] == pytest.approx(accuracy["accuracy"].corr(accuracy["prompt_tokens"]))
    assert "grice does not significantly beat the control xbar_long." in result.finding
    assert "grice_short also significantly beats majoritarian_short and distance_short." in result.finding
    assert_presentable(result)


@pytest.mark.parametrize(("orders", "accuracy"), [(None, 0.5), (1, 1)])
def test_a_habit_of_place_gains_nothing_from_a_file_whose_gold_is_always_first(tmp_path, orders, accuracy):
    rows = [{"question": f"Which, {n}?", "options": [f"a{n}", f"b{n}"], "answer": "A"} for n in range(24)]
    (test := tmp_path / "first.json").write_text(json.dumps(rows))
    result, _ = run(lambda request: "[Answer] 1", tmp_path / "run", test=test, method="simple", orders=orders)
    assert result.tables["accuracy"]["accuracy"].item() == accuracy


def test_replies_cut_off_before_their_answer_are_wrong_and_the_finding_says_so(tmp_path):
    script = lambda request: completion(f"Perhaps the answer is {number_of(request)}, or", "length")  # noqa: E731
    result, _ = run(script, tmp_path, method=["simple", "cot"], limit=4)
    assert result.tables["accuracy"][["accuracy", "unparsed", "cut_off"]].to_numpy().tolist() == [[0, 1, 1]] * 2
    assert "In 8 of its 8 replies, m reached the token limit" in result.finding
    assert "No method significantly differs from simple." in result.finding and "Up to 100%" in result.finding
    assert_presentable(result)


def test_samples_are_added_to_a_run_and_the_settings_that_applied_are_recorded(tmp_path):
    def strict(request):
        return fault(400, "unsupported", param="temperature") if "temperature" in request else "[Answer] 1"

    with serving(strict) as server:
        options = {"base_url": server.url, "method": "cot", "limit": 2, "out": tmp_path}
        pp.prompting("m", **options)
        tables = pp.prompting("m", samples=3, **options).tables
    answered = [request for request in server.requests if "temperature" not in request]
    assert len(answered) == len({request["seed"] for request in answered}) == 6
    assert tables["accuracy"][["items", "answers"]].to_numpy().tolist() == [[2, 6]]
    assert json.loads(tables["sampling"]["applied"][0]) == {"max_new_tokens": 1500, "seed": "sent", "top_p": 1}


def test_a_prompt_refused_under_one_method_is_counted_and_makes_no_difference(tmp_path):
    flagged = pp.load_questions("scenarios").sample(4).questions[0]

    def filtered(request):
        if flagged.text in prompt_of(request) and "step" in prompt_of(request):
            return fault(403, "Your input was flagged.")
        return f"[Answer] {number_of(request)}"

    with serving(filtered) as server:
        result = pp.prompting("m", base_url=server.url, method=["simple", "cot"], limit=4, out=tmp_path)
    assert result.tables["accuracy"][["accuracy", "items"]].to_numpy().tolist() == [[1, 4], [1, 3]]
    assert result.tables["contrasts"]["difference"].item() == 0
    assert "refused 1 of the prompts to m" in result.finding


def test_a_users_prompt_is_a_method_and_may_not_change_within_a_run(tmp_path):
    own = tmp_path / "polite.txt"
    own.write_bytes("\ufeffThink of {face}.\r\n{{ Question }}\r\nEnd with [Answer] N.".encode())
    result, server = run(lambda request: "[Answer] 1", tmp_path / "run", method=["simple", own], limit=2)
    sent = prompt_of(server.requests[-1])
    assert sent.startswith("Think of {face}.\n") and sent.endswith("\nEnd with [Answer] N.") and "\n1) " in sent
    assert result.tables["contrasts"][["method", "versus"]].to_numpy().tolist() == [[str(own), "simple"]]
    own.write_text("Think again.")
    assert "[Answer]" in load_method(str(own)).template and load_method(str(own)).around("Why?").endswith("\n\nWhy?")
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        run(lambda request: "[Answer] 1", tmp_path / "run", method=own, limit=2)


def test_pragmega_means_the_papers_520_problems(published, tmp_path):
    result, _ = run(str, tmp_path, test="pragmega", limit=None, data_dir=published, dry_run=True)
    assert result.tables["data"][["used", "listings"]].to_numpy().tolist() == [[104, 520]]


def test_a_prompts_shift_is_that_of_the_states_under_it_from_those_under_simple(tmp_path):
    model = tiny.model(max_position_embeddings=2048)
    result = pp.prompting({"m": model}, method=["simple", "cot"], limit=2, max_new_tokens=2, per_cell=10, out=tmp_path)
    stimuli = pp.load_stimuli("speech_acts_plain").sample(None, 10, 0)
    before, after = (
        pp.capture(model, [load_method(name).around(text) for text in stimuli.texts]).values[:, -1]
        for name in ("simple", "cot")
    )
    requests = (stimuli.labels["intent"] == "request").to_numpy()
    direction, shift = before[requests].mean(0) - before[~requests].mean(0), (after - before).mean(0)
    found = result.tables["directions"].query("factor == 'intent'").iloc[-1]
    assert (found["method"], found["to_level"]) == ("cot", "request")
    expected = direction @ shift / np.linalg.norm(direction) / np.linalg.norm(shift)
    assert found["shift_cosine"] == pytest.approx(expected, abs=1e-3)
    assert "states" in result.figures
    assert_presentable(result)
