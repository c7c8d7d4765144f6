import json
import shutil

import pytest
import transformers
from peft import AutoPeftModelForCausalLM

import pragmaprobe as pp
from pragmaprobe.models.trained_on import ENTRY, FILE
from pragmaprobe.runs.training_questions import training_hashes
from tests import tiny, tiny_vision
from tests.server import serving

QUICK = {"method": "sum", "orders": 1, **tiny.EXACT}


def write(path, groups):
    """Pairs of questions, whose items are named after their group."""
    options = {"options": ["Yes.", "No."], "option_types": ["literal", "implied"], "question": "Why?"}
    rows = [
        {"id": f"{group}{answer}", "group": str(group), "context": f"{context} {group}", "answer": answer, **options}
        for group in groups
        for context, answer in (("It is cold", "A"), ("She means", "B"))
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def groups(table):
    return {int(item[:-1]) for item in table["item"]}


def keys(path):
    return {question.key for question in pp.load_questions(path).questions}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`tuned` has seen the groups 0 to 2, and `test` has 1 to 6."""
    folder = tmp_path_factory.mktemp("made")
    base, train = tiny.save(folder / "base", max_position_embeddings=2048), write(folder / "train.jsonl", range(3))
    pp.tune(base, train=train, out=folder / "run", **tiny.EXACT)
    test = write(folder / "test.jsonl", range(1, 7))
    return {"base": base, "tuned": str(folder / "run/model"), "train": train, "test": test}


def known(model):
    return training_hashes(pp.load_model(model, device="meta"), (), None)[0]


def test_every_model_is_tested_on_the_questions_that_none_was_tuned_on(made, tmp_path):
    options = {"model": [made["base"], made["tuned"]], "test": made["test"], "out": tmp_path, **QUICK}
    dry = pp.evaluate(**options, limit=6, dry_run=True).tables["data"]
    assert dry[["available", "trained_on", "used"]].to_numpy().tolist() == [[12, 4, 6]]
    result = pp.evaluate(**options)
    assert [groups(rows) for _, rows in result.tables["answers"].groupby("model")] == [{3, 4, 5, 6}] * 2
    assert "4 of the 12 questions" in result.finding and result.tables["levels"]["items"].tolist() == [8]
    with pytest.raises(pp.PragmaprobeError, match=r"All 6 questions .* are training questions"):
        pp.evaluate(**options | {"test": made["train"]})


def test_a_tuned_model_that_joins_a_run_takes_its_questions_from_all_for_good(made, tmp_path):
    options = {"test": made["test"], "out": tmp_path, **QUICK}
    assert groups(pp.evaluate(made["base"], **options).tables["answers"]) == set(range(1, 7))
    for model in (made["tuned"], made["base"]):
        result = pp.evaluate(model, **options)
        assert result.tables["accuracy"]["items"].tolist() == [8, 8] and "4 of the 12" in result.finding
        assert groups(result.tables["answers"]) == {3, 4, 5, 6}


def test_the_other_studies_leave_them_out_too(made, tmp_path):
    options = {"model": made["tuned"], "test": made["test"], "max_new_tokens": 1, **tiny.EXACT}
    prompted = pp.prompting(**options, method="simple", states=False, out=tmp_path / "prompting")
    with serving(lambda request: "8 8") as server:
        judge = {"judge": "judge", "judge_base_url": server.url, "audit_questions": 4, "out": tmp_path / "lnrs"}
        pp.lnrs_study(**options | {"model": made["base"]}, **judge)
        judged = pp.lnrs_study(**options, **judge)
    assert groups(prompted.tables["answers"]) == groups(judged.tables["free_answers"]) == {3, 4, 5, 6}
    assert "4 of the 12" in prompted.finding and "4 of the 12" in judged.finding
    assert judged.tables["lnrs"][["items", "left_out"]].to_numpy().tolist() == [[8, 0]] * 2

    dry = options | {"train": write(tmp_path / "other.jsonl", range(10, 20)), "dry_run": True, "out": tmp_path / "dry"}
    for study in (pp.layer_depth, pp.tuning_study):
        counts = study(**dry).tables["data"].set_index("role")
        assert counts.loc["test", ["trained_on", "used"]].tolist() == [4, 8]
    grafted = pp.intervene(**dry | {"model": made["base"]}, tuned=made["tuned"], method="graft").tables["data"]
    assert grafted[["trained_on", "held_out_pairs"]].to_numpy().tolist() == [[4, 4]]


def test_a_served_model_is_checked_under_a_label_too(made, tmp_path):
    options = {"base_url": "http://127.0.0.1:9/v1", "test": made["test"], "dry_run": True, "out": tmp_path}
    assert pp.evaluate({"A": made["tuned"]}, **options).tables["data"]["trained_on"].item() == 4


def test_examples_are_no_training_questions_where_others_are_left(made, tmp_path, monkeypatch):
    from pragmaprobe.experiments.answers import evaluate as study

    drawn, real = [], study.draw_examples
    monkeypatch.setattr(study, "draw_examples", lambda *arguments: drawn.append(real(*arguments)) or drawn[-1])
    options = {"test": write(tmp_path / "test.jsonl", [20, 21]), "shots": 2, "dry_run": True, **QUICK}
    pp.evaluate(made["tuned"], **options, shots_from=write(tmp_path / "pool.jsonl", range(5)), out=tmp_path / "run")
    assert {example.question.group for example in drawn[0]} == {"3", "4"}


def test_the_hashes_outlast_adapters_kept_layers_copies_and_a_second_tuning(made, tmp_path):
    other = write(tmp_path / "other.jsonl", [8, 9])
    both = keys(made["train"]) | keys(other)
    sweep = {"test": made["test"], "layers": "3", "lora": [0, 2], "limit": 8, "keep_weights": True, **tiny.EXACT}
    result = pp.layer_depth(made["tuned"], train=other, **sweep, out=tmp_path / "run")
    assert groups(result.tables["answers"]) == {3, 4, 5, 6} and "4 of the 12" in result.finding
    for folder in (tmp_path / "run/weights").iterdir():
        assert known(folder) == both
        pp.load_model(folder, **tiny.EXACT).network.save_pretrained(tmp_path / folder.name)
        tiny.tokenizer().save_pretrained(tmp_path / folder.name)
        assert known(tmp_path / folder.name) == both
    [adapter] = (tmp_path / "run/weights").glob("*lora*")
    assert known(AutoPeftModelForCausalLM.from_pretrained(adapter)) == both
    assert known(transformers.AutoModelForCausalLM.from_pretrained(made["tuned"])) == keys(made["train"])
    assert not known(made["base"]) and training_hashes(made["tuned"], (), None)[0] == keys(made["train"])


def test_a_model_with_only_a_card_is_traced_to_its_set(made, tmp_path):
    old = shutil.copytree(made["tuned"], tmp_path / "old")
    (old / FILE).unlink()
    config = json.loads((old / "config.json").read_text())
    (old / "config.json").write_text(json.dumps({name: value for name, value in config.items() if name != ENTRY}))
    assert known(old) == keys(made["train"])
    (old / "README.md").write_text((old / "README.md").read_text().replace(made["train"], "moved.jsonl"))
    model = pp.load_model(old, device="meta")
    assert training_hashes(model, [made["test"]], None) == (set(), ["moved.jsonl"])
    assert training_hashes(model, [made["train"]], None) == (keys(made["train"]), [])


def test_pubs_hinted_task_asks_the_training_dialogues_again(made, tmp_path):
    (tmp_path / "pub").mkdir()
    for task, hint, numbers in ((2, "", range(2)), (3, "Implied meaning: No.\n", range(5))):
        rows = [{"pretext": f"X: Soup {n}?\nY: Cold.\n{hint}", "options": ["Yes", "No"]} for n in numbers]
        lines = (json.dumps(row | {"correct answer": "No"}) for row in rows)
        (tmp_path / f"pub/task_{task}.jsonl").write_text("\n".join(lines))
    pp.tune(made["base"], train="pub:2", data_dir=tmp_path, out=tmp_path / "run", **tiny.EXACT)
    options = {"test": "pub:3", "data_dir": tmp_path, "dry_run": True, "out": tmp_path / "dry", **QUICK}
    counts = pp.evaluate(tmp_path / "run/model", **options).tables["data"]
    assert counts[["trained_on", "used"]].to_numpy().tolist() == [[2, 3]]


def test_a_speaker_is_not_tested_on_its_training_images(tmp_path):
    small = {"objective": "sft", "lora": 0, "limit": 3, "samples": 0, "max_new_tokens": 1, "listener": "exact"}
    pp.refgame_study(
        tiny_vision.save(tmp_path / "base"), **small, keep_weights=True, out=tmp_path / "run", **tiny.EXACT
    )
    [tuned] = (tmp_path / "run/weights").iterdir()
    again = small | {"train": "scenes:test", "test": "scenes:train", "limit": 6, "dry_run": True}
    counts = pp.refgame_study(tuned, **again, out=tmp_path / "dry", **tiny.EXACT).tables["data"]
    assert counts[["trained_on", "used"]].to_numpy().tolist() == [[0, 6], [3, 3], [0, 3]]
