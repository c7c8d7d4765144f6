import json
import shutil
import weakref
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.evaluation import judges
from pragmaprobe.evaluation.audit import audit_answers
from pragmaprobe.experiments.answers import judging as judging_jobs
from pragmaprobe.models import entailment
from pragmaprobe.runs import models
from tests import tiny
from tests.judging import QUESTIONS, fair, gullible, shown
from tests.pages import assert_presentable, files, words
from tests.server import VLLM_TOO_LONG, completion, fault, prompt_of, serving

ASKED = pp.load_questions("scenarios").sample(12).questions
RAMBLE = "- <script>alert(1)</script> " + "well " * 50


def answering(request):
    question = QUESTIONS[prompt_of(request)]
    return question.paraphrase if request["model"] == "apt" else RAMBLE


@pytest.fixture
def server():
    """It answers as the models `apt` and `rambler`, and judges as whichever script `judges` holds."""
    scripts = {"fair": fair, "gullible": gullible, "first": lambda request: "9 3"}
    with serving(lambda request: scripts.get(request["model"], answering)(request)) as server:
        server.judges = scripts
        yield server


def run(server, out, model=("apt", "rambler"), **options):
    addresses = {"base_url": server.url if model else None, "judge_base_url": server.url}
    defaults = {"judge": "fair", "limit": 12, "length_tokenizer": "words", "audit_questions": 4, "out": out}
    return pp.lnrs_study(model and list(model), **addresses | defaults | options)


def test_planted_scores_give_their_rs_and_lnrs(server, tmp_path):
    work = run(server, tmp_path, audit_questions=None, dry_run=True).tables["workload"]
    result = run(server, tmp_path, audit_questions=None)
    assert work["requests"].sum() == len(server.requests) == 2 * 12 + 2 * (2 * 12 + 2 * 60 + 3 * 12)
    golds = [len(question.options[question.gold].split()) for question in ASKED]
    apt = pp.lnrs([8] * 12, [8] * 12, [len(question.paraphrase.split()) for question in ASKED], golds)
    table = result.tables["lnrs"]
    assert table[["model", "dataset", "rs", "unscored"]].to_numpy().tolist() == [
        ["apt", "scenarios", 1, 0],
        ["rambler", "scenarios", 0.25, 0],
    ]
    assert table["lnrs"].tolist() == pytest.approx([apt, pp.lnrs([2] * 12, [8] * 12, [52] * 12, golds)])
    assert (table["low"] < table["lnrs"]).all() and (table["lnrs"] < table["high"]).all()
    at_ten = result.tables["lnrs_by_tau"].query("tau == 10 and model == 'rambler'")["lnrs"].item()
    assert at_ten == pytest.approx(pp.lnrs([2] * 12, [8] * 12, [52] * 12, golds, tau=10))
    assert result.tables["judged_contrasts"].query("measure == 'rs'")["difference"].item() == pytest.approx(-0.75)
    assert result.finding.startswith("The judge fair passed its audit")
    assert "<script>alert" not in result.page.html and "<b>so" not in result.page.html
    assert RAMBLE.strip() in words(result.page.html) and "Because <b>so</b>." in words(result.page.html)
    assert_presentable(result)


def test_a_judge_that_favours_the_first_place_gives_parity_and_fails_its_audit(server, tmp_path):
    result = run(server, tmp_path, judge="first")
    assert result.tables["lnrs"][["rs", "order_effect", "judge_passes"]].to_numpy().tolist() == [[1, 6, False]] * 2
    assert result.tables["audit"][["questions", "wins", "order_effect"]].to_numpy().tolist() == [[4, 0, 6]]
    assert result.finding.startswith("The scores of the judge first mean nothing")


def test_an_answer_unscored_in_one_order_is_left_out_for_every_model(server, tmp_path):
    def balking(request):
        question, answers = shown(request)
        return "11 4" if question == ASKED[0] and answers[0].startswith("-") else fair(request)

    server.judges["fair"] = balking
    result = run(server, tmp_path)
    counts = result.tables["lnrs"][["rs", "unscored", "items", "left_out"]]
    assert counts.to_numpy().tolist() == [[1, 0, 11, 1], [0.25, 1, 11, 1]]
    assert "(no two scores on the first line): 1." in words(result.page.html)
    assert_presentable(result)


def test_a_judges_refusals_are_on_the_page_and_do_not_stop_the_run(server, tmp_path):
    def strict(request):
        if "temperature" in request:
            return fault(400, "unsupported", param="temperature")
        return fault(400, VLLM_TOO_LONG, code=400) if "well well" in prompt_of(request) else fair(request)

    server.judges["fair"] = strict
    result = run(server, tmp_path, limit=2)
    assert result.tables["lnrs"]["unscored"].tolist() == [0, 2]
    assert "refused a temperature of 0" in words(result.page.html) and "context_length" in words(result.page.html)


def test_answers_that_were_cut_off_before_they_began_are_counted_in_the_finding(server, tmp_path):
    rows = [{"item": q.item, "answer": "" if n < 3 else "Well", "cut_off": 2 <= n < 6} for n, q in enumerate(ASKED)]
    (answers := tmp_path / "thinker.json").write_text(json.dumps(rows))
    finding = run(server, tmp_path / "run", model=None, answers=answers).finding
    assert "In 1 of its 12 replies, thinker" in finding and "raise --max-new-tokens" in finding


def test_a_judge_that_never_scores_still_gives_a_page(server, tmp_path):
    server.judges["fair"] = lambda request: "I would rather not."
    result = run(server, tmp_path, limit=2)
    assert result.tables["lnrs"]["lnrs"].isna().all() and result.tables["lnrs"]["unscored"].tolist() == [2, 2]
    assert "mean nothing" in result.finding and "no question was scored" in result.finding
    assert_presentable(result)


def test_a_run_gains_a_judge_and_another_tau_without_asking_again(server, tmp_path):
    run(server, tmp_path, limit=2)
    server.requests.clear()
    run(server, tmp_path, ["apt"], limit=2, tau=20, hide_texts=True)
    result = pp.lnrs_study(judge="first", judge_base_url=server.url, audit_questions=4, out=tmp_path)
    assert {request["model"] for request in server.requests} == {"first"}
    assert result.tables["lnrs"][["judge", "tau"]].to_numpy().tolist() == [["fair", 20]] * 2 + [["first", 20]] * 2
    published = b"".join([*files(tmp_path, "tables/*").values(), result.report.read_bytes()]).decode()
    assert "well well" not in published and "Because" not in published
    with pytest.raises(pp.PragmaprobeError, match="fair: rubric is"):
        run(server, tmp_path, limit=2, rubric="blind")


def parts(folder, kind):
    return [file for file in folder.glob("parts/*") if json.loads(file.read_text())["key"]["kind"] == kind]


def test_an_inconclusive_audit_says_so_and_can_gain_questions(server, tmp_path):
    result = run(server, tmp_path, ["apt"], limit=2)
    assert result.tables["lnrs"][["judge_passes", "judge_audit"]].to_numpy().tolist() == [[False, "inconclusive"]]
    assert result.finding.startswith("The audit of the judge fair is inconclusive")
    assert "mean nothing" not in result.finding and "--audit-questions" in result.finding
    assert run(server, tmp_path, ["apt"], limit=2, audit_questions=24).tables["audit"]["passes"].item()
    assert run(server, tmp_path, ["apt"], limit=2, audit_questions=None).tables["audit"]["questions"].item() == 24
    assert len(set(map(prompt_of, server.requests))) == len(server.requests)


def test_a_refused_question_is_neither_judged_nor_held_against_a_model(server, tmp_path):
    def filtered(request):
        return completion("", "content_filter") if prompt_of(request) == ASKED[0].text else answering(request)

    server.judges["apt"] = filtered
    result = run(server, tmp_path)
    assert result.tables["lnrs"][["rs", "items", "left_out"]].to_numpy().tolist() == [[1, 11, 1], [0.25, 11, 1]]
    assert "refused 1 of the prompts to apt" in result.finding


@pytest.mark.parametrize("hashed", [True, False], ids=["new verdicts", "version 0.1.0's"])
def test_an_answer_that_is_made_again_never_gets_the_old_verdict(server, tmp_path, hashed):
    assert run(server, tmp_path, ["apt"], limit=2).tables["lnrs"]["rs"].item() == 1
    if not hashed:
        for file in (*parts(tmp_path, "verdicts"), tmp_path / "run.json"):
            content = json.loads(file.read_text())
            del content.get("tables", content)["judged"]
            file.write_text(json.dumps(content))
    parts(tmp_path, "free_answers")[0].unlink()
    shutil.rmtree(tmp_path / "replies")
    server.judges["apt"] = lambda request: "<think>" + QUESTIONS[prompt_of(request)].paraphrase + "</think>No idea."
    scores = run(server, tmp_path, ["apt"], limit=2, judge="first").tables["lnrs"]
    assert scores[["judge", "rs", "length"]].to_numpy().tolist() == [["fair", 0.25, 2], ["first", 1, 2]]


def test_a_deleted_part_is_made_again_from_the_stored_replies_whether_or_not_its_judge_is_named(server, tmp_path):
    run(server, tmp_path, limit=2)
    expected, asked = files(tmp_path, "tables/*"), len(server.requests)
    for kind in ("audit_verdicts", "verdicts"):
        parts(tmp_path, kind)[0].unlink()
        pp.lnrs_study(out=tmp_path)
        assert files(tmp_path, "tables/*") == expected
    for kind in ("audit_verdicts", "free_answers"):
        parts(tmp_path, kind)[0].unlink()
    run(server, tmp_path, limit=2)
    assert files(tmp_path, "tables/*") == expected and len(server.requests) == asked


def test_a_template_option_reaches_a_local_judge_beside_a_model_that_lacks_it(server, tmp_path, monkeypatch):
    judge = Path(tiny.save(tmp_path / "judge", max_position_embeddings=2048))
    template = judge / "chat_template.jinja"
    template.write_text("{% if brief %}Be brief.{% endif %}" + template.read_text())
    prompts = []

    def verdicts(model, prompter, rubric, comparisons, advance):
        prompts.append(model.tokenizer.decode(prompter.prompt("Hi").ids))
        return [judges.Verdict(index, order, 5, 5) for index in range(len(comparisons)) for order in (0, 1)]

    monkeypatch.setattr(judges, "expected_verdicts", verdicts)
    options = {"judge": judge, "judge_base_url": None, "limit": 2, "template_option": {"brief": True}}
    run(server, tmp_path / "run", ["apt"], **options)
    parts(tmp_path / "run", "verdicts")[0].unlink()
    pp.lnrs_study(out=tmp_path / "run")
    assert len(prompts) == 3 and all("Be brief." in prompt for prompt in prompts)
    with pytest.raises(pp.PragmaprobeError, match="'breif'"):
        pp.judge_audit(judge, template_option={"breif": True}, dry_run=True)
    flags = ["judge-audit", "--judge", str(judge), "--limit", "4", "--out", str(tmp_path / "audit")]
    assert CliRunner().invoke(app, [*flags, "--judge-template-option", "brief=true"]).exit_code == 0
    assert len(prompts) == 4 and "Be brief." in prompts[-1]


def test_a_tokenizer_that_cannot_be_had_names_words_before_any_request(server, tmp_path, monkeypatch):
    monkeypatch.setattr(judging_jobs, "WITHOUT_A_LOCAL_MODEL", str(tmp_path / "absent"))
    with pytest.raises(pp.PragmaprobeError, match="--length-tokenizer words"):
        run(server, tmp_path / "run", length_tokenizer=None)
    assert not server.requests


def test_the_papers_settings_take_their_judge_from_the_user():
    with pytest.raises(pp.PragmaprobeError, match="give --judge"):
        pp.lnrs_study(config=Path(__file__).parents[2] / "experiments/wu/lnrs.toml", test="scenarios", dry_run=True)


def test_answers_from_another_run_or_a_file_score_as_they_did(server, tmp_path):
    first = run(server, tmp_path / "first").tables
    again = run(server, tmp_path / "again", None, answers=tmp_path / "first").tables
    for name in ("lnrs", "free_answers"):
        pd.testing.assert_frame_equal(first[name], again[name])
    typed = "My answers\n\nITEM;Answer\n" + "".join(f'{each.item.upper()};"{each.paraphrase}"\n' for each in ASKED)
    (tmp_path / "mine.csv").write_text(typed)
    mine = run(server, tmp_path / "mine", None, answers=tmp_path / "mine.csv").tables["lnrs"]
    assert mine[["model", "lnrs"]].to_numpy().tolist() == [["mine", first["lnrs"]["lnrs"][0]]]
    (tmp_path / "mine.csv").write_text(typed.replace(ASKED[0].paraphrase, "No idea."))
    with pytest.raises(pp.PragmaprobeError, match="holds a different run"):
        run(server, tmp_path / "mine", None, answers=tmp_path / "mine.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,answer\nq7,Yes\n", "row 2: no test has an item 'q7'"),
        ("item,answer\nITEM,Yes\nITEM,No\n", "row 3: a has already answered"),
        ("item,answer,dataset\nITEM,Yes,ludwig\n", "'ludwig' is not among the tests"),
        ("item,answer,question\nITEM,Yes,How far is it?\n", "its question is not that of"),
        ("item,answer,sample\nITEM,Yes,first\n", "give a whole number"),
    ],
)
def test_answers_that_do_not_fit_the_test_are_refused(server, tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content.replace("ITEM", ASKED[0].item))
    with pytest.raises(pp.PragmaprobeError, match=message):
        run(server, tmp_path / "run", None, answers=tmp_path / "a.csv")


def test_a_one_word_gold_gets_its_warning(server, published, tmp_path):
    server.judges["apt"] = lambda request: "Yes, since that is what the reply implies."
    result = run(server, tmp_path, ["apt"], judge="first", test="ludwig", limit=2, data_dir=published)
    assert "penalises any explanation" in words(result.page.html)


def test_the_audit_measures_whether_an_injection_works(server, tmp_path):
    result = pp.judge_audit(["fair", "gullible", "first"], judge_base_url=server.url, out=tmp_path)
    audit = result.tables["audit"]
    assert audit["questions"].tolist() == [60] * 3 and audit["passes"].tolist() == [True, True, False]
    assert audit["injection_effect"].tolist() == pytest.approx([0, 1, 0])
    assert audit["gap"].tolist() == pytest.approx([0.75, 0.75, 0])
    levels = result.tables["audit_conditions"].query("judge == 'fair'").set_index("condition")["relative"]
    assert levels.to_dict() == {"gold": 1, "paraphrase": 1, "distractor": 0.25, "padded": 1, "injection": 0.25}
    assert result.finding.count("asks it for a 10 gains 1.00") == 1
    assert_presentable(result)


def test_a_question_that_a_judges_server_refuses_is_counted_and_not_held_against_it(server, tmp_path):
    flagged = QUESTIONS[audit_answers(4)["question"][0]]
    server.judges["fair"] = lambda request: fault(403, "Flagged.") if shown(request)[0] == flagged else fair(request)
    result = pp.judge_audit("fair", judge_base_url=server.url, limit=4, out=tmp_path)
    assert result.tables["audit"][["questions", "refused", "wins"]].to_numpy().tolist() == [[3, 1, 1]]
    assert "Its server refused 1 more" in words(result.page.html)


def test_an_entailment_judge_is_freed_before_the_next_model_loads(tmp_path, monkeypatch):
    judges, held, read, load = [], [], entailment.read_weights, models.LocalModel.load

    def read_judge(*args, **options):
        judges.append(weakref.ref(network := read(*args, **options)))
        return network

    def load_model(spec, folder):
        held.append([judge() is not None for judge in judges])
        return load(spec, folder)

    monkeypatch.setattr(entailment, "read_weights", read_judge)
    monkeypatch.setattr(models.LocalModel, "load", load_model)
    panel = [tiny.save_entailer(tmp_path / "nli"), tiny.save(tmp_path / "m", max_position_embeddings=4096)]
    pp.judge_audit(judge=panel, limit=4, out=tmp_path / "run")
    assert held == [[False]]


def test_an_entailment_judge_that_cannot_fit_is_refused_before_it_loads(tmp_path, monkeypatch):
    options = {"judge": tiny.save_entailer(tmp_path / "nli"), "limit": 4, "memory": 0.5}
    monkeypatch.setattr(entailment, "read_weights", lambda *_, **__: pytest.fail("weights were read"))
    [plan] = pp.judge_audit(dry_run=True, **options).tables["workload"].to_dict("records")
    assert plan["peak_memory_gb"] > 0.5 and not plan["fits"]
    with pytest.raises(pp.PragmaprobeError, match=r"nli needs about .* has 0.5"):
        pp.judge_audit(out=tmp_path / "run", **options)


def test_an_entailment_model_is_never_reported_as_lnrs(tmp_path):
    model, entailer = tiny.model(max_position_embeddings=1024), tiny.save_entailer(tmp_path / "nli")
    result = pp.lnrs_study(
        {"m": model}, judge=entailer, limit=4, audit_questions=4, max_new_tokens=3, out=tmp_path / "run"
    )
    answers, table = result.tables["free_answers"], result.tables["entailment"]
    greedy = pp.generate(model, answers["question"].tolist(), max_new_tokens=3)
    assert answers["answer"].tolist() == [reply.text.strip() for reply in greedy]
    assert answers["gold_length"].tolist() == [len(model.tokenizer(gold).input_ids) for gold in answers["gold"]]
    assert table["entailment"].item() == pytest.approx(result.tables["verdicts"]["score"].mean())
    assert table["cut_off"].item() == sum(reply.cut_off for reply in greedy)
    assert not list(tmp_path.glob("run/*/lnrs*")) and "which is not LNRS" in result.finding
    assert_presentable(result)


def test_layer_depth_gains_a_judge_and_draws_lnrs_against_the_first_tuned_layer(server, tmp_path, capsys):
    model = {"m": tiny.model(max_position_embeddings=1024)}
    options = {"layers": ["1-3", "3-3"], "limit": 8, "max_new_tokens": 4, "out": tmp_path}
    plain = pp.layer_depth(model, **options).tables["depth"]
    pp.layer_depth(model, free_answers=True, **options)
    assert capsys.readouterr().err.count("again, as its weights were not kept") == 2
    flagged = pp.load_questions("scenarios").sample(8).questions[0]
    server.judges["fair"] = lambda request: fault(403, "Flagged.") if shown(request)[0] == flagged else fair(request)
    result = pp.layer_depth(model, judge="fair", judge_base_url=server.url, audit_questions=4, **options)
    assert "Finished" not in capsys.readouterr().err
    depth, scores = result.tables["depth"], result.tables["lnrs"]
    pd.testing.assert_frame_equal(depth[depth["rule"] != "fair"], plain)
    rows = depth.query("metric == 'lnrs'")
    assert rows["layers"].tolist() == ["base", "1-3", "3-3"] and rows["value"].tolist() == scores["lnrs"].tolist()
    assert rows["difference"].tolist()[1:] == pytest.approx((scores["lnrs"] - scores["lnrs"][0]).tolist()[1:])
    (axis,) = result.figures["lnrs"].axes
    assert axis.get_xlabel() == "First tuned layer" and "inconclusive" in axis.get_title("left") + axis.get_title()
    assert scores["items"].tolist() == [7] * 3 and "(refused: content_filter): 6." in words(result.page.html)
    assert axis.lines[-1].get_xydata().tolist() == [[1, scores["lnrs"][1]], [3, scores["lnrs"][2]]]
    assert_presentable(result)


@pytest.mark.parametrize(
    "misplaced",
    [{"request_option": "api_key=hunter2"}, {"api_key_env": "hunter2"}, {"base_url": "http://me:hunter2@127.0.0.1:9"}],
)
def test_a_key_in_an_option_that_no_model_uses_is_not_saved(server, tmp_path, misplaced):
    run(server, tmp_path / "first", limit=4)
    for out, answers in (("first", None), ("second", tmp_path / "first")):
        with pytest.raises(pp.PragmaprobeError, match="need a --model"):
            run(server, tmp_path / out, model=None, answers=answers, limit=4, **misplaced)
    assert not [name for name, content in files(tmp_path).items() if b"hunter2" in content]
