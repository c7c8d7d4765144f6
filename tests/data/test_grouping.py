"""Designs whose items are known, read from files that do not name them."""

from collections import Counter

import pandas as pd
import pytest

import pragmaprobe as pp

# Each gives the context and the text of an item's four versions.
DESIGNS = {
    "one text after four contexts": lambda i, v: (f"Story {i}, version {v}.", f"Text {i}."),
    "four texts after one context": lambda i, v: (f"Story {i}.", f"Text {i}, version {v}."),
    "two texts after two contexts": lambda i, v: (f"Story {i}, {v // 2}.", f"Text {i}, {v % 2}."),
    "four contexts for all items": lambda i, v: (f"Story {v}.", f"Text {i}."),
    "four texts for all items": lambda i, v: (f"Story {i}.", f"Text {v}."),
    "one neutral context for all": lambda i, v: (f"Story {i}, {v}." if v else "Listen.", f"Text {i}."),
    "one neutral text for all": lambda i, v: (f"Story {i}.", f"Text {i}, {v}." if v else "Fine."),
    "contexts from a pool": lambda i, v: (f"Story {(i + v) % 24}.", f"Text {i}."),
    "no context in one version": lambda i, v: (f"Story {i}, {v}." if v else "", f"Text {i}."),
    "repeats": lambda i, v: ("", f"Text {i}."),
}


def table(design):
    rows = [(*design(item, version), version // 2, version % 2, item) for item in range(24) for version in range(4)]
    return pd.DataFrame(rows, columns=["context", "text", "form", "intent", "Item"])


def stimuli(tmp_path, rows):
    rows.to_csv(tmp_path / "s.csv", index=False)
    return pp.load_stimuli(tmp_path / "s.csv")


def questions(tmp_path, rows, text="utterance"):
    asked = rows.drop(columns=["form", "intent"]).assign(question="Why?", a="x", b="y", answer="A")
    asked.assign(**{text: asked.pop("text")}).to_csv(tmp_path / "q.csv", index=False)
    return pp.load_questions(tmp_path / "q.csv")


def codes(names):
    return pd.Series(list(names)).factorize()[0].tolist()


@pytest.mark.parametrize("design", DESIGNS)
def test_the_items_are_found_without_their_column(tmp_path, design):
    rows = table(DESIGNS[design])
    items = rows.pop("Item").tolist()
    loaded = stimuli(tmp_path, rows)
    assert codes(loaded.groups) == items
    assert list(Counter(loaded.sample(limit=9).groups).values()) == [4, 4]
    for text in ("utterance", "question"):
        assert codes(questions(tmp_path, rows, text).clusters.values()) == items


@pytest.mark.parametrize(
    "design",
    [
        lambda i, v: (f"Story {v}.", f"Text {i}, {v}."),
        lambda i, v: (f"Story {i}, {v}.", "Well?"),
        lambda i, v: ("Listen.", f"Text {i}, {v}."),
    ],
)
def test_stock_wording_joins_no_rows_and_the_column_item_does(tmp_path, design):
    rows = table(design)
    for own, expected in ((rows, rows["Item"].tolist()), (rows.drop(columns="Item"), list(range(96)))):
        assert codes(stimuli(tmp_path, own).groups) == expected
        assert codes(questions(tmp_path, own).clusters.values()) == expected


def test_group_outranks_item_and_an_item_for_each_row_hides_no_shared_text(tmp_path):
    rows = table(DESIGNS["one text after four contexts"])
    for own, count in ((rows.assign(group=rows["Item"] // 2), 12), (rows.assign(Item=range(96)), 24)):
        assert len(set(stimuli(tmp_path, own).groups)) == count
        assert len(set(questions(tmp_path, own).clusters.values())) == count


def test_groups_that_repeat_a_row_are_one(tmp_path):
    rows = table(lambda i, v: ("", f"Text {i}, {v}." if i > 1 or v else "Fine.")).rename(columns={"Item": "group"})
    assert len(set(stimuli(tmp_path, rows).groups)) == len(set(questions(tmp_path, rows).clusters.values())) == 23


def test_an_export_by_participant_has_a_cluster_for_each_question(tmp_path, capsys):
    rows = ["Why?,x,y,A", "How?,x,y,B", "why? ,y,x,B", "How?,x,y,A"] * 10
    (tmp_path / "q.csv").write_text("\n".join(["question,a,b,answer", *rows]))
    assert codes(pp.load_questions(tmp_path / "q.csv").clusters.values()) == [0, 1] * 20
    assert "40 questions count as 2 independent groups" in capsys.readouterr().err


def test_one_instruction_over_different_options_is_no_repeat(tmp_path):
    rows = [f"Which is ironic?,x{number},y{number},A" for number in range(6)]
    (tmp_path / "q.csv").write_text("\n".join(["question,a,b,answer", *rows]))
    assert len(set(pp.load_questions(tmp_path / "q.csv").clusters.values())) == 6


def test_found_groups_leave_the_hash_that_run_folders_hold(tmp_path):
    rows = table(DESIGNS["one text after four contexts"])
    hashes = [read(tmp_path, rows).content_hash[:12] for read in (stimuli, questions)]
    assert hashes == ["199a0067b052", "6bcae5510ab9"]
    assert [pp.load_stimuli().content_hash[:12], pp.load_questions("scenarios").sample(24).content_hash[:12]] == [
        "61bcf280503c",
        "7907f4a54e0b",
    ]
