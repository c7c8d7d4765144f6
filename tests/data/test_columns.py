"""A table is read under its own column names."""

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.data.readers.answer_files import read_answer_rows
from pragmaprobe.data.readers.caption_files import read_captions
from pragmaprobe.data.readers.columns import renaming

OURS = pd.DataFrame({"text": ["Cold.", "Shut it."], "form": ["a", "b"], "intent": ["c", "d"], "group": ["x", "x"]})
THEIRS = OURS.rename(columns={"text": "Target Sentence", "form": "a=b", "group": "Set"})
COLUMN = {"text": "target sentence", "Form": "a=b", "group": "Set"}
QUESTIONS = pd.DataFrame({"question": ["Why?"], "option_a": ["Cold."], "option_b": ["Wet."], "answer": ["B"]})
WRITERS = {
    "csv": lambda table, path: path.write_text("A title\n" + table.to_csv(index=False, sep=";")),
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_any_file_gives_the_set_that_our_names_would(suffix, tmp_path):
    WRITERS[suffix](THEIRS, path := tmp_path / f"s.{suffix}")
    for column in (COLUMN, [f"{ours}={theirs}" for ours, theirs in COLUMN.items()]):
        assert pp.load_stimuli(path, column=column).stimuli == pp.load_stimuli(OURS).stimuli


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (OURS.rename(columns={"form": "intent", "intent": "form"}), {"form": "intent", "intent": "form"}),
        (OURS.set_axis(range(4), axis=1), {"text": 0, "form": 1, "intent": 2, "group": 3}),
        (OURS.assign(Sentence=OURS["text"], text="?"), ["text=Sentence", "unused=text"]),
        (OURS.rename(columns={"form": "context"}), "form=context"),
        (OURS, "text=text"),
    ],
)
def test_columns_can_be_swapped_numbered_and_set_aside(table, column):
    assert pp.load_stimuli(table, column=column).stimuli == pp.load_stimuli(OURS).stimuli


def test_one_of_our_columns_under_another_name_is_noted_and_can_serve_as_both(capsys):
    table = OURS.rename(columns={"group": "context"})
    assert pp.load_stimuli(table, column="group=context").texts[0] == "Cold."
    assert "add --column context=context" in capsys.readouterr().err
    both = pp.load_stimuli(table, column=["group=context", "context=context"])
    assert (both.texts[0], both.groups[0], capsys.readouterr().err) == ("x\nCold.", "x", "")


def test_preferences_answers_and_captions_take_it_too(tmp_path):
    table = pd.DataFrame({"question": ["Why?"], "answer": ["Cold."], "wrong": ["Wet."]})
    [question] = pp.load_questions(table, column=["prompt=question", "chosen=answer", "rejected=wrong"]).questions
    assert (question.question, question.options) == ("Why?", ("Cold.", "Wet."))
    (path := tmp_path / "t.csv").write_text("Key,Words\na.png,Red.\n")
    with renaming(["item=Key", "answer=Words", "image=Key", "caption=Words"]):
        assert read_answer_rows(path, ("item", "answer"))[0].cells == {"item": "a.png", "answer": "Red."}
        assert read_captions(path)[0].captions == ("Red.",)


def test_among_several_sources_a_pair_applies_to_the_own_tables_that_have_it():
    spoken = QUESTIONS.assign(utterance="Brr.")
    expected, bundled = pp.load_questions(spoken).questions, pp.load_stimuli("speech_acts")
    with renaming(["question=Stem", "question=Q", "text=utterance", "context=frame"]):
        for name in ("Stem", "Q", "question"):
            assert pp.load_questions(spoken.rename(columns={"question": name})).questions == expected
        assert pp.load_stimuli("speech_acts") == bundled
        assert pp.load_stimuli(OURS.rename(columns={"text": "utterance"}).assign(frame="So:")).texts[0] == "So:\nCold."


@pytest.mark.parametrize(
    ("source", "column", "message"),
    [
        (THEIRS, None, "no column 'text'.* give --column text=NAME"),
        (THEIRS, COLUMN | {"text": "Sentence"}, "text=Sentence: there is no column 'sentence'; .* has .*target_sent"),
        (THEIRS, COLUMN | {"group": "Sets"}, "group=Sets: there is no column 'sets'; .* has .*set"),
        (THEIRS, ["txt=Target Sentence", "form=a=b"], "'txt' is not one of our columns; stimuli have text, context"),
        (THEIRS, COLUMN | {"grp": "Set"}, "'grp' is not one of our columns"),
        (THEIRS, ["Target Sentence=text", "form=a=b"], "our name first: text=target_sentence"),
        (THEIRS.assign(text="?"), COLUMN, "both 'text' and 'target_sentence' would be 'text'; .* unused=text"),
        (THEIRS.assign(s="?"), COLUMN | {"group": ["Set", "s"]}, "both 'set' and 's' would be 'group'; give only one"),
        (OURS, "context=text", "no column 'text' left after --column context=text"),
        ("speech_acts", "context=frame", "not for bundled, published or loaded sets"),
        (OURS, "text", "takes OURS=THEIRS"),
        (OURS, "text=", "takes OURS=THEIRS"),
        (OURS, [("text", "a")], "takes OURS=THEIRS"),
    ],
)
def test_a_pair_that_does_not_fit_is_refused_with_the_reason(source, column, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_stimuli(source, column=column)


def test_questions_without_our_option_columns_are_pointed_to_the_flag():
    table = QUESTIONS.rename(columns={"option_a": "Literal", "option_b": "Implied"})
    with pytest.raises(pp.PragmaprobeError, match="--column option_a=NAME"):
        pp.load_questions(table)
    named = pp.load_questions(table, column={"option_a": "Literal", "option_b": "Implied"})
    assert named.questions == pp.load_questions(QUESTIONS).questions


SCALES = "scalar/cross-scale/human_data/"
PUBLIC = [
    (SCALES + "vt16.csv", "boundedness", "text=neutral_scalar_construction id=scale_id", 43),
    (SCALES + "g18.csv", "polarity", "text=scalar_construction", 70),
    (SCALES + "pvt21.csv", "bounded", "text=combo_sentence", 50),
    (SCALES + "rx22_processed_exp1.csv", "response", "text=scalar_construction", 2400),
    ("imppres/implicature/quantifiers.jsonl", "gold_label_prag", "context=sentence1 text=sentence2", 1200),
    ("imppres/presupposition/only_presupposition.jsonl", "gold_label", "context=sentence1 text=sentence2", 1900),
    ("multiprageval/test_suite.csv", "type", "text=korean", 300),
    ("ludwig/human_eval/human_eval - 151-300.csv", "ground_truth", "context=Utterance text=Response", 150),
]


@pytest.mark.parametrize(("file", "factor", "column", "rows"), PUBLIC)
def test_a_public_set_loads_under_its_authors_names(file, factor, column, rows, published):
    if not (path := published / file).is_file():
        pytest.skip(f"needs {file}")
    options = {"factors": [factor], "column": column.split()}
    stimuli = pp.load_stimuli(path, **options)
    frame = pd.read_json(path, lines=True) if path.suffix == ".jsonl" else pd.read_csv(path)
    theirs = dict(pair.split("=") for pair in column.split())["text"]
    assert len(stimuli) == rows
    assert [each.text.split() for each in stimuli.stimuli] == frame[theirs].str.split().tolist()
    assert pp.load_stimuli(frame, **options).content_hash == stimuli.content_hash
