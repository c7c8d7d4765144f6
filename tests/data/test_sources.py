"""The same rows give the same set, wherever they are kept."""

import copy
import json

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pragmaprobe as pp
from pragmaprobe.data import sources
from pragmaprobe.data.catalogue import load_human_accuracy, load_listings
from pragmaprobe.data.image_catalogue import ImageFolders, load_images
from pragmaprobe.data.licences import is_closed
from pragmaprobe.data.readers import limits
from pragmaprobe.data.readers.answer_files import read_answer_rows
from pragmaprobe.storage import relocate, relocating

STIMULI = """id,text,form,intent,context,group
7,It is cold.,1,request,,10
8,"NA, he said.",2,request,Mo shivers.,10
,Is it cold?,1,assertion,Mo shivers.,11
12,Shut it.,2,assertion,,9007199254740992
"""
QUESTIONS = [
    {"id": 1, "question": "Why?", "options": ["Cold.", "Warm.", "Wet."], "answer": 2, "context": "Mo shivers."},
    {"id": 2, "question": "Who?", "options": ["Mo", "Al"], "answer": 0, "group": 4},
    {"id": 3, "question": "When?", "options": ["Now", "Never"], "answer": 1, "group": 4},
]
TURN = {"role": "user", "content": "Is it cold?"}
PREFERENCES = [
    {
        "chosen": [TURN, {"role": "assistant", "content": chosen}],
        "rejected": [TURN, {"role": "assistant", "content": "No."}],
        "system": None,
    }
    for chosen in ("Yes.", "Very.")
]


def parquet(table, folder):
    table.to_parquet(folder / "t.parquet")
    return folder / "t.parquet"


def saved(dataset, folder):
    dataset.save_to_disk(folder / "saved")
    return folder / "saved"


def lines(records, folder):
    (folder / "t.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "t.jsonl"


def shuffled_back(frame):
    """A Dataset whose rows lie in another order than it shows, beside one that it hides."""
    stored = datasets.Dataset.from_pandas(pd.concat([frame[::-1], frame[:1]]), preserve_index=False)
    return stored.select(range(len(frame))[::-1])


FORMS = {
    "frame": lambda frame, folder: frame,
    "nullable": lambda frame, folder: frame.convert_dtypes(),
    "arrow types": lambda frame, folder: pd.read_parquet(parquet(frame, folder), dtype_backend="pyarrow"),
    "objects": lambda frame, folder: frame.astype(object).where(frame.notna(), None),
    "numpy cells": lambda frame, folder: pd.read_parquet(parquet(frame, folder)),
    "filtered": lambda frame, folder: pd.concat([frame, frame], ignore_index=True)[len(frame) :],
    "first column as index": lambda frame, folder: frame.set_index(frame.columns[0]),
    "index and column": lambda frame, folder: frame.set_index(frame.columns[0], drop=False),
    "other headings": lambda frame, folder: frame.rename(columns=str.title).join(pd.DataFrame({0: 1}, frame.index)),
    "parquet": parquet,
    "parquet with index": lambda frame, folder: parquet(frame.set_index(frame.columns[0]), folder),
    "dataset": lambda frame, folder: datasets.Dataset.from_pandas(frame.set_axis(frame.index[::-1].tolist())),
    "selected": lambda frame, folder: shuffled_back(frame).with_format("numpy"),
    "only split": lambda frame, folder: datasets.DatasetDict(test=datasets.Dataset.from_pandas(frame)),
    "saved": lambda frame, folder: saved(shuffled_back(frame), folder),
    "saved splits": lambda frame, folder: saved(datasets.DatasetDict(test=shuffled_back(frame)), folder),
}


@pytest.fixture
def stimuli(tmp_path):
    (tmp_path / "s.csv").write_text(STIMULI)
    return tmp_path / "s.csv"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["stimuli", "questions", "preferences"])
def test_a_table_gives_the_set_of_its_rows_in_a_file_and_is_left_as_it_was(kind, form, stimuli, tmp_path):
    records = {"questions": QUESTIONS, "preferences": PREFERENCES}.get(kind)
    load, file = (pp.load_questions, lines(records, tmp_path)) if records else (pp.load_stimuli, stimuli)
    frame = pd.DataFrame(records) if records else pd.read_csv(stimuli)
    if kind == "preferences":
        frame.insert(0, "note", ["a", "b"])
    table = FORMS[form](frame, tmp_path)
    before = copy.deepcopy(table)
    got, expected = load(table), load(file)
    assert got.content_hash == expected.content_hash
    if (kind, form) == ("stimuli", "other headings"):
        assert [each.columns.pop("0") for each in got.stimuli] == ["1"] * len(got)
    assert vars(got) | {"name": ""} == vars(expected) | {"name": ""}
    if isinstance(table, pd.DataFrame):
        pd.testing.assert_frame_equal(table, before)
    if isinstance(table, datasets.Dataset):
        assert (table.format, table.to_list()) == (before.format, before.to_list())


@pytest.mark.parametrize("form", ["frame", "parquet"])
@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (pd.Categorical(["b", "a"], ["a", "b", "c"]), ["b", "a"]),
        (pd.Categorical([2.0, 1.0]), ["2", "1"]),
        (np.array([0.1, 2], np.float32), ["0.1", "2"]),
        (pd.array([0.1, 2], "Float32"), ["0.1", "2"]),
        (pd.array([0.1, 2], "float32[pyarrow]"), ["0.1", "2"]),
        (pd.array([2**53 + 1, 1], "Int64"), [str(2**53 + 1), "1"]),
        ([True, False], ["true", "false"]),
        (pd.to_datetime(["2024-02-01", "2024-02-02"]), ["2024-02-01", "2024-02-02"]),
    ],
)
def test_a_cell_is_read_as_it_is_printed(cells, levels, form, tmp_path):
    table = FORMS[form](pd.DataFrame({"text": ["One", "Two"], "kind": cells}), tmp_path)
    assert pp.load_stimuli(table, factors=["kind"]).labels["kind"].tolist() == levels


def test_long_whole_numbers_beside_gaps_stay_apart():
    dataset = datasets.Dataset.from_dict({"text": list("abc"), "kind": list("xyx"), "id": [2**53, 2**53 + 1, None]})
    assert [each.item for each in pp.load_stimuli(dataset, factors="kind").stimuli] == [str(2**53), str(2**53 + 1), "3"]


@pytest.mark.parametrize("keep", [lambda dataset, folder: dataset, parquet, saved])
def test_a_class_label_is_its_name_and_json_cells_are_decoded(keep, tmp_path):
    rows = {"question": ["Why?", "Who?"], "answer": [1, 0], "phenomenon": [0, -1], "option_types": [[1, 0], [0, 1]]}
    dataset = datasets.Dataset.from_dict(rows | {"options": ['["1", 0]', '["x", "y"]']})
    features = {
        "answer": datasets.ClassLabel(names=["A", "B"]),
        "phenomenon": datasets.ClassLabel(names=["irony"]),
        "option_types": datasets.List(datasets.ClassLabel(names=["literal", "implied"])),
        "options": datasets.Json(),
    }
    dataset = dataset.cast(datasets.Features(dataset.features | features))
    first, second = pp.load_questions(keep(dataset, tmp_path)).questions
    assert (first.options, first.gold, first.gold_type, first.phenomenon) == (("1", "0"), 1, "literal", "irony")
    assert (second.gold, second.phenomenon) == (0, "")


def test_the_hubs_layout_of_arc_is_read():
    row = {"question": "Why?", "choices": {"text": ["Cold.", "Wet."], "label": ["A", "B"]}, "answerKey": "B"}
    [question] = pp.load_questions(datasets.Dataset.from_list([row]), column={"answer": "answerKey"}).questions
    assert (question.options, question.gold) == (("Cold.", "Wet."), 1)


@pytest.mark.parametrize("keep", [lambda splits, folder: splits, saved])
def test_each_role_takes_its_own_split(keep, tmp_path):
    parts = {
        name: datasets.Dataset.from_list([row | {"answer": "A"}])
        for name, row in zip(("validation", "test", "train"), QUESTIONS, strict=True)
    }
    splits = keep(datasets.DatasetDict(parts), tmp_path)
    items = [pp.load_questions(splits, split=split).questions[0].item for split in ("dev", "test", "train")]
    assert items == ["1", "2", "3"]
    with pytest.raises(pp.PragmaprobeError, match="not just one split: it has validation, test, train"):
        pp.load_stimuli(splits)
    with pytest.raises(pp.PragmaprobeError, match="no split 'test': it has train"):
        pp.load_questions(keep(datasets.DatasetDict(train=parts["train"]), tmp_path / "other"))


def test_answers_and_captions_come_from_memory_too(tmp_path):
    for name in "ab":
        Image.new("RGB", (2, 2), "red" if name == "a" else "blue").save(tmp_path / f"{name}.png")
    captions = pd.DataFrame({"image": ["a.png", "b.png"], "caption": [["Red.", "A square."], ["Blue."]]})
    folders = ImageFolders(images=tmp_path)
    expected = load_images(str(lines(captions.to_dict("records"), tmp_path)), "train", folders).content_hash
    named = datasets.Dataset.from_pandas(captions.assign(image=[str(tmp_path / name) for name in captions["image"]]))
    with sources.holding():
        for table in (captions, named.cast_column("image", datasets.Image()), saved(named, tmp_path)):
            assert load_images(sources.source_name("train", table), "train", folders).content_hash == expected
        embedded = saved(named.cast_column("image", datasets.Image()), tmp_path / "embedded")
        with pytest.raises(pp.PragmaprobeError, match="holds the image itself; save the images as files"):
            load_images(str(embedded), "train", folders)
        answers = sources.source_name("answers", pd.DataFrame({"item": [1.0, 2.0], "answer": ["Yes", "NA"]}))
        rows = read_answer_rows(answers, ("item", "answer"))
    assert [(row.text("item"), row.text("answer")) for row in rows] == [("1", "Yes"), ("2", "NA")]


def test_a_name_says_the_role_or_label_and_not_the_content_and_lasts_for_one_call():
    one, two = pd.DataFrame(QUESTIONS), pd.DataFrame(QUESTIONS[:2])
    with sources.holding():
        names = sources.source_names("test", [one, "scenarios", two, one])
        assert names == ["test (table)", "scenarios", "test (table 2)", "test (table)"]
        assert sources.source_names("test", {"pragmega": two}) == "pragmega (table)"
        one.loc[0] = None
        assert [len(pp.load_questions(name)) for name in (names[0], names[2], "pragmega (table)")] == [3, 2, 2]
    with sources.holding():
        assert sources.source_names("test", two) == "test (table)"
    with pytest.raises(pp.PragmaprobeError, match="neither a file nor a known set"):
        pp.load_questions("test (table)")


def test_a_loaded_sample_keeps_its_groups_and_leaves_the_whole_set_its_name():
    sample = pp.load_questions("scenarios").sample(8)
    with sources.holding():
        again = pp.load_questions(sources.source_name("test", sample))
        assert (again.name, again.questions, again.credit) == ("scenarios (loaded)", sample.questions, sample.credit)
        assert len(pp.load_questions("scenarios")) == 192
    stimuli = pp.load_stimuli("speech_acts")
    by_intent = pp.load_stimuli("speech_acts", factors=["intent"])
    assert pp.load_stimuli(stimuli, factors=["intent"]).content_hash == by_intent.content_hash
    with pytest.raises(pp.PragmaprobeError, match="has no factor 'mood'"):
        pp.load_stimuli(stimuli, factors=["mood"])
    with pytest.raises(pp.PragmaprobeError, match="is a StimulusSet, and a table with 'question' and 'answer'"):
        pp.load_questions(stimuli)


def test_a_loaded_published_set_keeps_its_licence_prompts_and_human_level(published):
    whole = pp.load_questions("pragmega", data_dir=published).sample(10)
    loaded = pp.load_questions(whole)
    assert is_closed(loaded.name)
    listings = [load_listings(each, 2, default=2, data_dir=published) for each in (whole, loaded)]
    assert listings[0] == listings[1] and listings[1][0].published
    ludwig = [pp.load_questions("ludwig", split=split, data_dir=published) for split in ("test", "dev")]
    assert [len(load_human_accuracy(pp.load_questions(each))) for each in ludwig] == [600, 0]


def test_a_copy_reads_back_with_the_same_name_and_content(stimuli, tmp_path):
    frame = pd.read_csv(stimuli).assign(form=np.float32([0.1, 2, 0.1, 2]), audio=b"\xff")
    for load, option, table in (
        (pp.load_stimuli, "stimuli", frame),
        (pp.load_stimuli, "stimuli", pp.load_stimuli(frame.drop(columns="group"))),
        (pp.load_questions, "test", pd.DataFrame(PREFERENCES[:1])),
        (pp.load_questions, "test", pp.load_questions(pd.DataFrame(QUESTIONS))),
    ):
        with sources.holding():
            sources.save_copy(sources.source_name(option, table), path := tmp_path / f"copy{sources.COPY_SUFFIX}")
        assert load(path) == load(table)


def test_a_resumed_run_finds_its_file_under_the_first_spelling(stimuli):
    with relocating():
        relocate("elsewhere/s.csv", str(stimuli))
        assert len(pp.load_stimuli("elsewhere/s.csv")) == 4


def test_a_saved_dataset_with_the_name_of_a_set_is_not_passed_over_in_silence(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    datasets.Dataset.from_pandas(pd.DataFrame(QUESTIONS)).save_to_disk("scenarios")
    assert [len(pp.load_questions(name)) for name in ("scenarios", "./scenarios")] == [192, 3]
    assert "write './scenarios'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[:0], "has no rows"),
        (lambda frame: datasets.Dataset.from_pandas(frame[:0]), "has no rows"),
        (lambda frame: frame.assign(text=["a", None, "b", "c"]), r"stimuli \(table\), record 2: 'text' is empty"),
        (lambda frame: frame.assign(text=b"a"), "holds a value of the type bytes"),
        (lambda frame: frame.assign(text="a" * 100_001), "limit of 100,000 characters"),
        (lambda frame: pd.concat([frame, frame["text"]], axis=1), "the column 'text' occurs twice"),
        (lambda frame: frame.assign(Text="a"), "the column 'text' occurs twice"),
        (lambda frame: pd.DataFrame(index=range(2_000_001)), "limit of 2,000,000 rows"),
        (lambda frame: pd.DataFrame(np.zeros((1, 20_001))), "limit of 20,000 columns"),
        (lambda frame: pd.DataFrame({"text": ["a" * 2**20] * 201}, dtype=object), "limit of 200 MB"),
        (lambda frame: frame.assign(deep=[json.loads("[" * 200 + "]" * 200), 1, 2, 3]), "100 levels"),
        (lambda frame: frame["text"], "from the type Series"),
        (lambda frame: datasets.Dataset.from_pandas(frame).to_iterable_dataset(), "from the type IterableDataset"),
        (lambda frame: datasets.Dataset.from_pandas(frame).with_transform(dict), "has a transform"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_reason(change, message, stimuli):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_stimuli(change(pd.read_csv(stimuli)))


def test_a_damaged_or_swollen_file_is_refused(stimuli, tmp_path, monkeypatch):
    frame = pd.read_csv(stimuli)
    file, folder = parquet(frame, tmp_path), saved(datasets.Dataset.from_pandas(frame), tmp_path)
    for path, part in ((file, file), (folder, next(folder.glob("*.arrow")))):
        part.write_bytes(part.read_bytes()[:100])
        with pytest.raises(pp.PragmaprobeError, match=r"Cannot read .* save it again"):
            pp.load_stimuli(path)
    monkeypatch.setattr(limits.require_bytes, "__defaults__", (0.5,))
    assert parquet(frame.assign(note="a" * 2**18), tmp_path).stat().st_size < 2**19
    with pytest.raises(pp.PragmaprobeError, match="unpacked, is larger than the limit"):
        pp.load_stimuli(file)
