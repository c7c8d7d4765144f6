import pandas as pd
import pytest

from pragmaprobe.data import catalogue, stimulus_catalogue
from pragmaprobe.data.licences import is_closed
from pragmaprobe.reports.texts import Hiding

REPLIES = pd.DataFrame({"dataset": ["PragMega:test", "ludwig", "mine.csv"], "reply": ["a", "b", "c"], "choice": 1})


def shown(table, **record):
    return Hiding.of(record).table("replies", table).get("reply", pd.Series([])).tolist()


def test_only_the_sets_with_an_open_licence_are_open():
    """A new set must be placed on one side."""
    names = {*catalogue._SETS, *stimulus_catalogue._PUBLISHED, "coco:val", "photos/captions_val2017.json"}
    assert {name for name in names if not is_closed(name)} == {"scenarios", "social_iqa", "ludwig"}
    assert not any(map(is_closed, ["direct.csv", "pub/questions.csv", "scenes", "speech_acts"]))


@pytest.mark.parametrize(
    ("record", "replies"),
    [
        ({}, ["[hidden]", "b", "c"]),
        ({"hide_texts": False}, ["[hidden]", "b", "c"]),
        ({"hide_texts": True}, []),
        ({"texts": "hidden"}, []),
        ({"hide_texts": True, "texts": "shown"}, ["a", "b", "c"]),
    ],
)
def test_a_choice_holds_for_all_sets_and_the_licence_decides_without_one(record, replies):
    assert shown(REPLIES, **record) == replies


def test_replies_that_may_quote_a_closed_sets_examples_are_hidden():
    data = {"mine.csv": {"name": "mine.csv", "hash": "1", "examples": {"name": "pragmega", "hash": "2"}}}
    assert shown(REPLIES, data=data) == ["[hidden]", "b", "[hidden]"]


@pytest.mark.parametrize("name", ["gains", "pairs"])
def test_a_users_own_study_hides_the_usual_columns_of_texts_in_any_table(name):
    table = pd.DataFrame([{"item": "a", "text": "So.", "question": "Why?", "utterance": "Hm.", "gold": 1}])
    assert list(Hiding.of({"texts": "hidden", "code_hash": "0"}).table(name, table)) == ["item", "gold"]
