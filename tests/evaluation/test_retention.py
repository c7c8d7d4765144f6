import json

import datasets
import pytest
from lm_eval.models.huggingface import HFLM

import pragmaprobe as pp
from pragmaprobe.data.datasets.benchmarks import local_benchmark
from pragmaprobe.evaluation.retention import SHOTS, load_benchmark, retained
from tests import tiny


@pytest.fixture(scope="module")
def model():
    return tiny.model(max_position_embeddings=4096)


def prompts(benchmark):
    return [request.args[0] for part in benchmark.chosen for request in benchmark.parts[part].instances]


@pytest.mark.parametrize("task", ["mmlu", "arc_easy", "arc_challenge", "gsm8k", "openbookqa"])
def test_local_files_give_the_same_prompts_to_every_model_with_no_scored_item_as_a_shot(task, model, published):
    benchmark = load_benchmark(task, 3, 2, 0, published)
    rows, asked = retained(model, benchmark), prompts(benchmark)
    assert rows["item"].is_unique and len(rows) == 3 and not rows["truncated"].any()
    assert {prompt.count("Answer:") for prompt in asked} == {3 if SHOTS[task] else 0}
    assert retained(model, benchmark).equals(rows) and prompts(benchmark) == asked
    for part in benchmark.chosen if SHOTS[task] else ():
        shots, test = ({str(row) for row in benchmark.parts[part].dataset[split]} for split in ("shots", "test"))
        assert not shots & test


def test_an_items_score_equals_a_plain_calculation(model, published):
    rows = retained(model, load_benchmark("openbookqa", 20, None, 0, published))
    documents, expected = local_benchmark("openbookqa", published)["openbookqa"]["test"], []
    for document in (documents[int(item.split(":")[1])] for item in rows["item"]):
        options = document["choices"]["text"]
        [sums] = pp.score(model, [document["question"]], [[f" {each}" for each in options]], prompt_format="raw")
        best = max(range(4), key=lambda index: sums[index] / len(options[index]))
        expected.append(int("ABCD"[best] == document["answerKey"]))
    assert rows["correct"].tolist() == expected and 0 < sum(expected) < 20


@pytest.mark.parametrize("task", ["mmlu", "arc_challenge"])
def test_the_engines_log_probabilities_are_stock_lm_evals(task, model, published):
    benchmark = load_benchmark(task, 4, 2, 0, published)
    retained(model, benchmark)
    requests = [request for part in benchmark.chosen for request in benchmark.parts[part].instances]
    stock = HFLM(model.network, tokenizer=tiny.tokenizer()).loglikelihood(requests)
    tiny.assert_close([request.resps[0][0] for request in requests], [logprob for logprob, _ in stock])


def test_a_lettered_key_among_numbered_options_is_read_by_its_place(tmp_path):
    choices = [{"text": "Yes", "label": "1"}, {"text": "No", "label": "2"}]
    (tmp_path / "arc").mkdir()
    row = {"question": {"stem": "Why?", "choices": choices}, "answerKey": "B"}
    (tmp_path / "arc/ARC-Easy-Test.jsonl").write_text(json.dumps(row))
    assert local_benchmark("arc_easy", tmp_path)["arc_easy"]["test"][0]["answerKey"] == "2"


def test_mmlu_as_a_spreadsheet_saves_it_gives_the_same_rows(tmp_path):
    (tmp_path / "mmlu/test").mkdir(parents=True)
    (tmp_path / "mmlu/test/anatomy_test.csv").write_text("\ufeffWhy?,w,x,y,z,b,\r\n  \r\n,,,,,,\r\n", encoding="utf-8")
    [row] = local_benchmark("mmlu", tmp_path)["mmlu_anatomy"]["test"]
    assert row == {"question": "Why?", "choices": list("wxyz"), "answer": 1}


@pytest.mark.parametrize(
    ("task", "file", "content", "message"),
    [
        ("mmlu", "test/anatomy_test.csv", "Why?;w;x;y;z;B", "with commas"),
        ("mmlu", "test/anatomy_test.csv", ",w,x,y,z,B", "row 1: MMLU has a question"),
        ("gsm8k", "test.jsonl", '{"question": null, "answer": "#### 1"}', "needs a question"),
        (
            "openbookqa",
            "test.jsonl",
            '{"question": {"stem": "Why?", "choices": [{"text": null, "label": "A"}]}, "answerKey": "A"}',
            "has no text",
        ),
    ],
)
def test_an_item_with_a_part_missing_is_refused_and_not_scored(tmp_path, task, file, content, message):
    (path := tmp_path / task / file).parent.mkdir(parents=True)
    path.write_text(content)
    with pytest.raises(pp.PragmaprobeError, match=message):
        local_benchmark(task, tmp_path)


def test_prompts_that_lose_their_start_are_counted(published):
    assert retained(tiny.model(), load_benchmark("arc_challenge", 2, None, 0, published))["truncated"].all()


def test_agieval_is_asked_of_the_hub_and_sampled_across_its_subjects(model, monkeypatch):
    asked = []

    def hub(path, **_):
        asked.append(path)
        row = {"query": "Why?", "choices": ["Yes", "No"], "gold": [0], "answer": "1"}
        return datasets.DatasetDict(test=datasets.Dataset.from_list([row] * 2))

    monkeypatch.setattr(datasets, "load_dataset", hub)
    benchmark = load_benchmark("agieval", 30, None, 0, None)
    assert "hails/agieval-lsat-ar" in asked and len(retained(model, benchmark)) == 30
    assert (benchmark.describe()["source"], benchmark.shots) == ("the hub", 0) and len(benchmark.chosen) > 14
