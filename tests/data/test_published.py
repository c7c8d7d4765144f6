import hashlib
import json
import shutil
import tarfile
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.data.catalogue import load_human_accuracy, load_listings
from pragmaprobe.data.datasets import (
    direct,
    imppres,
    ludwig,
    multiprageval,
    pragmega,
    pub,
    scalar,
    social_iqa,
    switchboard,
)
from pragmaprobe.data.ratings import mean_ratings
from pragmaprobe.data.regions import find_regions

ROW = {"context": "Ana waved.", "question": "Why?", "answerA": "to greet", "answerB": "to nap", "answerC": "to eat"}


@pytest.fixture(autouse=True)
def publisher(tmp_path, monkeypatch):
    """A folder served on loopback, in place of every publisher."""
    root = tmp_path / "publisher"
    root.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(social_iqa, "ARCHIVE", f"http://127.0.0.1:{server.server_port}/set.tgz")
    for module in (pragmega, ludwig, pub, scalar, imppres):
        monkeypatch.setattr(module, "REPOSITORY", f"http://127.0.0.1:{server.server_port}")
    for module in (direct, switchboard, multiprageval):
        url = f"http://127.0.0.1:{server.server_port}/{module.FILE.path}"
        monkeypatch.setattr(module, "FILE", replace(module.FILE, url=url))
    yield root
    server.shutdown()
    server.server_close()


def test_social_iqa_has_its_three_splits(published):
    load = partial(pp.load_questions, data_dir=published)
    train, dev, test = load("social_iqa", split="train"), load("social_iqa:dev"), load("social_iqa")
    assert (len(train), len(dev), len(test)) == (33_410, 1_954, 2_224)
    assert len(train) - len(train.without([test])) == 1
    assert sum(len(question.candidates) < 3 for question in train.questions) == 33


def test_pragmega_has_seven_phenomena_and_the_labelled_gold(published):
    questions = pp.load_questions("pragmega", data_dir=published)
    sizes = {"Deceits": 20, "IndirectSpeech": 20, "Irony": 25, "Maxims": 19, "Metaphor": 20, "Humour": 25}
    assert Counter(q.phenomenon for q in questions.questions) == sizes | {"CoherenceInference": 40}
    assert all(q.gold_type.startswith("Correct") and q.context and all(q.options) for q in questions.questions)
    assert not any("\n" in option for q in questions.questions for option in q.options)
    assert set(Counter(q.phenomenon for q in questions.sample(21).questions).values()) == {3}


def test_pragmega_downloads_and_passes_its_checksums(published, publisher):
    (publisher / "prompts").symlink_to(published / "pragmega" / "prompts")
    (publisher / "human_data").symlink_to(published / "pragmega" / "human_data")
    for name in ("pragmega", "pragmega_no_story"):
        questions = pp.load_questions(name)
        assert questions == pp.load_questions(name, data_dir=published)
        assert len(load_listings(questions, None, default=1)) == 5 * len(questions)
        assert len(load_human_accuracy(questions)) == (169 if name == "pragmega" else 0)


@pytest.mark.parametrize(("name", "infix"), [("pragmega", ""), ("pragmega_no_story", "_no-story")])
def test_pragmegas_orders_have_the_published_prompts_and_answers(published, name, infix):
    listings = load_listings(pp.load_questions(name, data_dir=published), None, default=1, data_dir=published)
    found = {(each.question.item, each.order): (each.published, each.gold + 1) for each in listings}
    expected = {
        (f"{phenomenon}-{row.item_id}", order): (row.prompt, row.randomized_true_answer)
        for phenomenon in {each.question.phenomenon for each in listings}
        for order in range(5)
        for row in pd.read_csv(
            published / f"pragmega/prompts/{phenomenon}{infix}_prompts_seed{order}_examples0.csv"
        ).itertuples()
    }
    assert found == expected and len(found) == (520 if infix else 845)


def test_pragmega_has_each_papers_phenomena(published):
    sizes = [len(pp.load_questions(f"pragmega:{split}", data_dir=published)) for split in pragmega.SPLITS]
    assert sizes == [169, 129, 104]


def test_the_human_level_leaves_out_the_item_that_has_no_prompt(published):
    human = load_human_accuracy(pp.load_questions("pragmega", data_dir=published), published)
    answers = pd.read_csv(published / "pragmega/human_data/fj/Human_Maxims.csv").query("itemNum != 13")
    maxims = pd.Series(human).filter(like="Maxims")
    assert len(maxims) == 19 and maxims.mean() == pytest.approx(answers["Correct"].mean())


def test_ludwig_downloads_with_the_labels_and_the_human_level_of_its_authors(published, publisher):
    for file in (published / "ludwig").glob("*.csv"):
        (publisher / file.name).symlink_to(file)
    questions = pp.load_questions("ludwig").questions
    assert (len(questions), len(pp.load_questions("ludwig:dev"))) == (600, 118)
    assert all(question.text.count("\n") == 1 for question in questions)
    sheets = pd.concat(pd.read_csv(file).iloc[:150, :8] for file in sorted(published.glob("ludwig/human_eval/*.csv")))
    labels = sheets.iloc[:, 2:].apply(lambda column: column.str.strip().str.lower())
    assert [question.options[question.gold].lower() for question in questions] == labels["Ground truth"].tolist()
    human = labels.iloc[:, 1:].eq(labels["Ground truth"], axis=0).to_numpy().mean()
    assert round(human, 3) == ludwig.HUMAN_ACCURACY


def test_ludwig_is_read_with_the_hubs_columns(tmp_path):
    (tmp_path / "ludwig").mkdir()
    rows = "utterance,response,implicature,incoherent_implicature\nTea?,I am off.,no,yes\nCake?,Gladly.,yes,no"
    (tmp_path / "ludwig/test_conversational_implicatures.csv").write_text(rows)
    questions = pp.load_questions("ludwig", data_dir=tmp_path).questions
    assert [(q.utterance, q.options[q.gold]) for q in questions] == [("I am off.", "No"), ("Gladly.", "Yes")]


def test_pub_takes_the_tasks_in_the_data_folder_and_says_so(published, capsys):
    questions = pp.load_questions("pub", data_dir=published).questions
    assert len(questions) == 21 and "left out: 1, 14" in capsys.readouterr().err
    assert "lacks its tasks 2, 3," in pp.load_questions("pub", data_dir=published).credit
    assert all(option == option.strip() for question in questions for option in question.options)
    assert {q.phenomenon for q in pp.load_questions("pub:14", data_dir=published).questions} == {"task_14"}


def test_pub_downloads_each_task_and_trains_without_hints(publisher):
    (publisher / "data").mkdir()
    (publisher / "data/task_1.zip").write_text("<html>Moved</html>")
    with pytest.raises(pp.PragmaprobeError, match="Could not download"):
        pp.load_questions("pub")
    for task in pub.TASKS:
        row = {"pretext": f"Why {task}?", "options": ["one", "two "], "correct answer": "two ", "id": "0"}
        with zipfile.ZipFile(publisher / f"data/task_{task}.zip", "w") as archive:
            archive.writestr(f"task_{task}.jsonl", json.dumps(row))
    everything, train = pp.load_questions("pub"), pp.load_questions("pub", split="train")
    assert [question.gold for question in everything.questions] == [1] * 14
    assert [q.phenomenon for q in everything.without([train]).questions] == ["task_3", "task_8", "task_9"]


def write_pub(folder, task, pretexts, answers=None):
    (folder / "pub").mkdir(exist_ok=True)
    answers = answers or ["Yes"] * len(pretexts)
    rows = [
        {"pretext": p, "options": ["Yes", "No"], "correct answer": a} for p, a in zip(pretexts, answers, strict=True)
    ]
    (folder / f"pub/task_{task}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return pp.load_questions(f"pub:{task}", data_dir=folder)


@pytest.mark.parametrize(
    "layouts",
    [
        {
            1: "Context: At noon.\nQuestion: Lunch?\nResponse: I had {}.\n",
            2: "Context: At noon.\nX: Lunch?\nY: I had {}.\n",
            3: "Context: At noon.\nX: Lunch?\nY: I had {}.\nImplied meaning: Y has eaten.\n",
        },
        {
            5: "Speaker_1: He is {}.\nSpeaker_2: He is soft.",
            6: "Speaker_1: He is soft.\nSpeaker_2: Of course, He is {}.",
        },
        {
            7: "Sentence : He is {}.",
            8: "Sentence : He is {}.\nHint : Soft.",
            9: "Sentence : He is {}.\nHint : Not\nsoft.",
        },
    ],
)
def test_pub_matches_and_groups_the_tasks_that_share_their_material(tmp_path, layouts):
    (first, layout), *others = layouts.items()
    train = write_pub(tmp_path, first, [layout.format("soup"), layout.format("rice")])
    for task, layout in others:
        test = write_pub(tmp_path, task, [layout.format("soup"), layout.format("cake")])
        assert [q.item for q in test.without([train]).questions] == [f"task_{task}-2"]
        assert test.questions[0].cluster == train.questions[0].cluster != test.questions[1].cluster
        assert test.questions[0].text == f"{layout.format('soup').strip()}\n{pub.INSTRUCTIONS[task]}"


def test_a_published_sets_broken_row_is_dropped_and_counted(tmp_path, capsys):
    questions = write_pub(tmp_path, 14, ["Why?", "How?", "Who?"], ["Yes", float("nan"), "No"])
    assert [q.item for q in questions.questions] == ["task_14-1", "task_14-3"]
    assert "left out: 1 of 3" in questions.credit and "record 2" in capsys.readouterr().err
    with pytest.raises(pp.PragmaprobeError, match="Most of the rows are broken"):
        write_pub(tmp_path, 14, ["Why?", "How?", "Who?"], ["Yes", "", "Maybe"])


def test_the_downloads_are_pinned(monkeypatch):
    monkeypatch.undo()
    assert "/2aec5da98f15808d578c83328b871907b9d31f05/" in switchboard.FILE.url
    assert pub.REPOSITORY.endswith("/65a6a87359fe4aa5278952741d5ed7e0ecb0f0ff")
    assert social_iqa.CHECKSUM == "99a399d50f1a996388e94ab435ba0ceadc6b8ad9d90e6420358c962a4850d217"


def test_a_download_that_differs_from_the_published_file_is_refused(publisher):
    (publisher / "prompts").mkdir()
    (publisher / "prompts/CoherenceInference_prompts_seed0_examples0.csv").write_text("something else")
    with pytest.raises(pp.PragmaprobeError, match="differs from the published file"):
        pp.load_questions("pragmega")


def test_social_iqa_downloads_once_and_only_the_pinned_archive(publisher, tmp_path, monkeypatch):
    (tmp_path / "rows").write_text(json.dumps(ROW | {"correct": "B"}))
    with tarfile.open(publisher / "set.tgz", "w:gz") as archive:
        archive.add(tmp_path / "rows", "any/folder/socialIQa_v1.4_tst.jsonl")
    with pytest.raises(pp.PragmaprobeError, match="differs from the published file"):
        pp.load_questions("social_iqa")
    monkeypatch.setattr(social_iqa, "CHECKSUM", hashlib.sha256((publisher / "set.tgz").read_bytes()).hexdigest())
    assert pp.load_questions("social_iqa").questions[0].gold == 1
    (publisher / "set.tgz").unlink()
    assert len(pp.load_questions("social_iqa")) == 1


def test_switchboard_has_its_two_kinds_of_indirect_act(published):
    stimuli = pp.load_stimuli("switchboard", data_dir=published)
    cells = Counter(stimulus.levels for stimulus in stimuli.stimuli)
    assert (cells["declarative", "request"], cells["interrogative", "assertive"], len(cells)) == (1167, 554, 4)
    assert set(Counter(stimulus.levels for stimulus in stimuli.sample(per_cell=50).stimuli).values()) == {50}


def test_switchboard_downloads_and_keeps_the_tags_that_have_a_cell(publisher):
    (publisher / "swda").mkdir()
    (publisher / "swda/train_set.txt").write_text('A|"You sail.|qy^d\nB|Mm.|b\nB|Who | cares?|qh\n')
    assert [(s.item, s.text, s.levels) for s in pp.load_stimuli("swda").stimuli] == [
        ("line-1", '"You sail.', ("declarative", "request")),
        ("line-3", "Who | cares?", ("interrogative", "assertive")),
    ]


def test_direct_downloads_and_pairs_the_paraphrases_that_were_rated_good(published, publisher):
    (publisher / "direct").symlink_to(published / "direct")
    stimuli, table = pp.load_stimuli("direct"), pd.read_csv(published / "direct/test.csv")
    good = table.query("isacceptable_direct and isacceptable_indirect and quality == 'Good'")
    assert stimuli.factors == ("directness",) and set(Counter(s.group for s in stimuli.stimuli).values()) == {2}
    assert pd.Series(stimuli.groups).groupby(stimuli.texts).nunique().max() == 1
    indirect = [s.text.split() for s in stimuli.stimuli if s.levels == ("indirect",)]
    assert indirect == good["indirect_utterance"].str.split().tolist()


def test_a_failed_download_says_which_file_to_put_where(tmp_path):
    with pytest.raises(pp.PragmaprobeError) as refusal:
        pp.load_questions("social_iqa:dev", data_dir=tmp_path)
    assert f"put it at {tmp_path / 'social_iqa' / 'socialIQa_v1.4_dev.jsonl'}" in str(refusal.value)


def test_a_refused_download_closes_its_connection(tmp_path):
    with pytest.raises(pp.PragmaprobeError) as refusal:
        pp.load_questions("social_iqa:dev", data_dir=tmp_path)
    assert refusal.value.__cause__.response.raw.closed


def test_the_hubs_labels_are_read_from_the_folder_in_the_environment(tmp_path, monkeypatch):
    (tmp_path / "social_iqa").mkdir()
    (tmp_path / "social_iqa/socialIQa_v1.4_dev.jsonl").write_text(json.dumps(ROW | {"label": "3\n"}))
    monkeypatch.setenv("PRAGMAPROBE_DATA", str(tmp_path))
    assert pp.load_questions("social_iqa:dev").questions[0].gold == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("socialiqa", {}, "neither a file nor a known set"),
        ("social_iqa:validation", {}, "social_iqa:dev"),
        ("pub:15", {}, "tasks from 1 to 14"),
        ("pragmega", {"split": "train"}, "no 'train' split"),
        ("pragmega", {"data_dir": "no/such/folder"}, "does not exist"),
    ],
)
def test_an_unknown_set_split_or_folder_is_named(name, options, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_questions(name, **options)


def test_the_scalar_sets_download_with_their_strong_words_and_peoples_rates(published, publisher):
    shutil.copytree(published / "scalar", publisher, dirs_exist_ok=True)
    sets = {name: pp.load_stimuli(f"scalar:{name}") for name in ("g18", "pvt21", "vt16", "some")}
    # The folder's copy of this one is anonymised, and so is not the published file.
    with pytest.raises(pp.PragmaprobeError, match="differs from the published file"):
        pp.load_stimuli("scalar:rx22")
    sets["rx22"] = pp.load_stimuli("scalar:rx22", data_dir=published)
    sizes = {name: (len(own), len(set(own.groups))) for name, own in sets.items()}
    assert sizes == {"g18": (70, 70), "pvt21": (50, 50), "vt16": (126, 42), "some": (1362, 1300), "rx22": (57, 57)}
    rates = pd.read_csv(published / "scalar/cross-scale/human_data/rx22.csv", index_col="Item")
    rates = rates.loc[[int(each.item) for each in sets["rx22"].stimuli]]
    assert 100 * mean_ratings(sets["rx22"], "inference") == pytest.approx(rates["SI percent (Exp 1)"].to_numpy())
    [strong] = find_regions(sets["rx22"], ["marked"])
    assert [text[a:b] for text, (a, b) in zip(sets["rx22"].texts, strong.spans, strict=True)] == list(rates["Stronger"])


def test_imppres_downloads_in_paradigms_with_its_pragmatic_labels(published, publisher):
    shutil.copytree(published / "imppres", publisher / "dataset")
    implied, presupposed = (pp.load_questions(f"imppres:{split}") for split in ("implicature", "presupposition"))
    assert (len(implied), len(presupposed)) == (8400, 17100)
    assert set(Counter(implied.clusters.values()).values()) <= {12, 24}
    assert all(size % 19 == 0 for size in Counter(presupposed.clusters.values()).values())
    first = implied.questions[0]
    assert (first.options[first.gold], first.option_types[:2]) == ("True", ("pragmatic", "logical"))
    assert sum(each.phenomenon.endswith("control") for each in implied.questions) == 4200


def test_multiprageval_downloads_with_an_items_languages_in_one_group(published, publisher):
    shutil.copytree(published / "multiprageval", publisher / "multiprageval")
    whole, korean = pp.load_questions("multiprageval"), pp.load_questions("multiprageval:korean")
    assert (len(whole), whole.groups, len(korean)) == (1200, 300, 300)
    cells = pd.read_csv(published / "multiprageval/test_suite.csv")
    for question, cell, answer in zip(korean.questions, cells["korean"], cells["answer"], strict=True):
        assert cell.startswith(question.text) and f"({answer}) {question.options[question.gold]}" in cell
