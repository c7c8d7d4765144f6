import csv
from collections import Counter

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.data.stimuli import Stimulus
from tests import planted

CLEAN = (
    'text,form,intent,group\n"Well, shut it.",declarative,request,1\nN\'est-ce pas froid ?,interrogative,assertive,1\n'
)


def load(tmp_path, content, name="s.csv", **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return pp.load_stimuli(tmp_path / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy sentences\n\nText;FORM;Intent;Group\nWell, shut it.;Declarative; Request ;1\n;;;\n"
        "N'est-ce pas froid ?;INTERROGATIVE;assertive;1\n",
        CLEAN.replace("\n", "\r\n"),
    ],
)
def test_a_file_as_people_save_it_equals_a_clean_one(tmp_path, content):
    assert load(tmp_path, content).stimuli == load(tmp_path, CLEAN).stimuli


def test_every_kind_of_file_gives_the_same_stimuli(tmp_path):
    table = planted.sentences()
    table.to_csv(tmp_path / "s.csv", index=False)
    table.to_csv(tmp_path / "s.tsv", sep="\t", index=False, quoting=csv.QUOTE_ALL)
    table.to_excel(tmp_path / "s.xlsx", index=False, startrow=2)
    table.to_json(tmp_path / "s.json", orient="records")
    table.to_json(tmp_path / "s.jsonl", orient="records", lines=True)
    [stimuli] = {pp.load_stimuli(path).stimuli for path in tmp_path.glob("s.*")}
    assert stimuli[5] == Stimulus(
        "6", table["text"][5], ("declarative", "request"), "", "1", "0", str(table["frame"][5])
    )


def test_a_file_may_have_no_factors_unless_its_study_needs_them(tmp_path):
    (tmp_path / "s.csv").write_text("text,mood\nHi,a\n")
    assert pp.load_stimuli(tmp_path / "s.csv").factors == ()
    with pytest.raises(pp.PragmaprobeError, match=r"no column 'form' and 'intent'.*--factor"):
        pp.crossover(stimuli=tmp_path / "s.csv", dry_run=True)


def test_own_factors_and_a_context_in_any_language(tmp_path):
    stimuli = load(tmp_path, "Context,Text,Speech Level\n寒い部屋で。,窓を閉めて。,丁寧\n", factors="Speech Level")
    assert stimuli.texts == ["寒い部屋で。\n窓を閉めて。"]
    assert stimuli.labels.to_dict("list") == {"speech level": ["丁寧"], "group": ["1"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,form,intent\nHi,a,\n", "row 2: 'intent' is empty"),
        ("text,form,intent,group\nHi,a,b,1\nHo,a,b,\n", "row 3: 'group' is empty"),
        ("id,text,form,intent\n7,Hi,a,b\n7,Ho,a,b\n", "row 3: the id '7' occurs twice"),
    ],
)
def test_a_faulty_file_is_refused_with_its_row(tmp_path, content, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("Is it cold?!", "Is it cold"),
        ("Fait-il froid ?", "Fait-il froid"),
        ("She said 'go.'", "She said 'go'"),
        ("Dr. Lee, wait…", "Dr. Lee, wait"),
        ("寒いですか\N{FULLWIDTH QUESTION MARK}", "寒いですか"),
        ("هل الجو بارد؟", "هل الجو بارد"),
        ("?", "?"),
    ],
)
def test_bare_text_loses_its_final_punctuation_in_any_script(text, bare):
    assert Stimulus("1", text, (), context="Why?").prompt(bare=True) == f"Why?\n{bare}"


def test_without_groups_a_repeated_sentence_cannot_be_in_training_and_in_testing(tmp_path):
    assert load(tmp_path, "text,form,intent\nOh.,a,b\nNo.,a,b\noh?,c,b\n").groups == ["1", "2", "1"]


def test_a_sample_takes_whole_groups_from_every_task():
    whole = pp.load_stimuli()
    sample = whole.sample(limit=43)
    assert Counter(Counter(sample.groups).values()) == {4: 10} and sample.labels["task"].nunique() == 10
    assert sample == whole.sample(per_cell=10) != whole.sample(per_cell=10, seed=1)
    with pytest.raises(pp.PragmaprobeError, match="raise --limit"):
        whole.sample(limit=3)


def test_a_cap_leaves_a_small_cell_whole(tmp_path):
    table = planted.unbalanced([30, 2, 9, 5])
    table.assign(text=pd.RangeIndex(46).astype(str)).to_csv(tmp_path / "s.csv", index=False)
    labels = pp.load_stimuli(tmp_path / "s.csv").sample(per_cell=5).labels
    assert labels.groupby(["form", "intent"]).size().tolist() == [5, 2, 5, 5]
