"""Regions, ratings and the other columns of a stimulus file."""

from importlib.resources import files

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.data.ratings import mean_ratings
from pragmaprobe.data.regions import find_regions
from pragmaprobe.data.row_columns import row_columns

EXAMPLE = files("pragmaprobe.data") / "bundled/irony"


def around(stimuli, name):
    """Each prompt, with its region in angle brackets."""
    [region] = find_regions(stimuli, [name])
    return [f"{text[:a]}<{text[a:b]}>{text[b:]}" for text, (a, b) in zip(stimuli.texts, region.spans, strict=True)]


@pytest.mark.parametrize(
    ("context", "text", "words", "expected"),
    [
        ("", "Then the man said he left.", "he", "Then the man said <he> left."),
        ("It was cold.", "How nice!", "COLD", "It was <cold>.\nHow nice!"),
        ("A b.", "It’s  so nice", "it's so", "A b.\n<It’s  so> nice"),
        ("", "nice, [[nice]] work", "nice", "nice, <nice> work"),
        ("", "I can't, but you can, 'can't' you", "can", "I can't, but you <can>, 'can't' you"),
        ("", "l'[[homme]] dort", "homme", "l'<homme> dort"),
        ("", "今天真是好天气。", "好天气", "今天真是<好天气>。"),
        ("", "он тонкий, Он", "тонкий", "он <тонкий>, Он"),
        ("", "किताब कि बात", "कि", "किताब <कि> बात"),
        ("", "It costs $5 (a+b)", "(a+b)", "It costs $5 <(a+b)>"),
    ],
)
def test_a_region_is_whole_words_in_any_script(context, text, words, expected):
    stimuli = pp.load_stimuli(pd.DataFrame([{"context": context, "text": text, "Critical word": words}]))
    assert around(stimuli, "Critical word") == [expected]


def test_every_row_with_a_bad_region_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("Title\ntext,word\nthe cat,he\nso so good,so\nfine,fine\nfine too,\nthen,hen\n")
    with pytest.raises(pp.PragmaprobeError) as fault:
        find_regions(pp.load_stimuli(tmp_path / "a.csv"), ["word"])
    for part in ("row 3 and row 7, the region 'word' is missing", "row 4, the region 'word' occurs more", "row 6"):
        assert part in str(fault.value)


@pytest.mark.parametrize("separator", ["\n", " ", "", " -- "])
def test_built_in_regions_follow_the_separator(separator):
    rows = pd.DataFrame({"context": ["A [[b]].", "A b."], "text": ["C d!", "[[ C ]] d!"]})
    stimuli = pp.load_stimuli(rows, context_separator=separator)
    assert around(stimuli, "marked") == [f"A <b>.{separator}C d!", f"A b.{separator}<C>  d!"]
    assert [around(stimuli, name)[0] for name in ("context", "text", "last")] == [
        each.replace("|", separator) for each in ("<A b.>|C d!", "A b.|<C d!>", "A b.|C <d!>")
    ]


def test_a_region_keeps_its_words_without_the_final_punctuation():
    stimuli = pp.load_stimuli(pd.DataFrame([{"context": "A.", "text": 'He said "[[so nice!"]]'}]))
    [(start, stop)] = find_regions(stimuli, ["marked"])[0].bare(stimuli).spans
    assert stimuli.stimuli[0].prompt(bare=True)[start:stop] == 'so nice"'


def test_without_a_text_the_regions_are_the_text():
    rows = pd.DataFrame({"R1": ["the dog", "今天"], "R2": ["the dog", "很好"], "End": [".", "。"]})
    stimuli = pp.load_stimuli(rows, regions=["R1", "R2", "End"])
    assert around(stimuli, "R2") == ["the dog <the dog>.", "今天<很好>。"]


@pytest.mark.parametrize("regions", [["Word"], ["Word", "Next"]])
def test_a_sentence_under_another_name_is_not_passed_over_for_its_regions(regions):
    rows = pd.DataFrame({"Sentence": ["It is cold here."], "Word": ["cold"], "Next": ["here"]})
    with pytest.raises(pp.PragmaprobeError, match=r"no column 'text'.*--column text="):
        pp.load_stimuli(rows, regions=regions)


def test_rows_that_rate_different_words_of_one_sentence_stay_apart():
    rows = pd.DataFrame({"text": "It is cold.", "target": ["is", "cold", "Is"], "time": [1, 2, 5]})
    stimuli = pp.load_stimuli(rows, regions="target", ratings="time")
    assert around(stimuli, "target") == ["It <is> cold.", "It is <cold>."]
    assert mean_ratings(stimuli, "time").tolist() == [3, 2]


def test_a_context_of_chat_messages_makes_the_text_the_next_turn():
    asked = [{"role": "user", "content": "Coming [[tonight]]?"}]
    rows = pd.DataFrame(
        {"context": [asked, [*asked, {"role": "assistant", "content": "No."}]], "text": ["I work.", "Oh."]}
    )
    stimuli = pp.load_stimuli(rows)
    assert [text.turns[-1] for text in stimuli.texts] == [("assistant", "I work."), ("user", "Oh.")]
    assert around(stimuli, "marked")[1] == "Coming <tonight>?\nNo.\nOh."


def rated(cells):
    rows = pd.DataFrame({"text": [f"Row {number}" for number in range(len(cells))], "Mean rating": cells})
    return mean_ratings(pp.load_stimuli(rows, ratings="Mean rating"), "mean rating")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.5, None, 3], [1.5, np.nan, 3]),
        (["1,5", "NA", "−2", "3,125"], [1.5, np.nan, -2, 3.125]),
        (["45%", "100 %"], [0.45, 1]),
        (["5|6|7", [1, 2], "[3, 4.0]", 1e-5], [6, 1.5, 3.5, 1e-5]),
    ],
)
def test_ratings_are_read_as_people_write_them(cells, expected):
    np.testing.assert_allclose(rated(cells), expected)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["3", "high"], "record 2: the rating 'mean_rating' is 'high'"),
        (["1,250", "980"], "decimals or thousands"),
        (["1,5", "2.5"], "decimals or thousands"),
        (["45%", "50"], "on only some rows"),
        (["1e999"], "give a number"),
        ([None, ""], "empty on every row"),
    ],
)
def test_a_rating_that_could_be_misread_is_refused(cells, cause):
    with pytest.raises(pp.PragmaprobeError, match=cause):
        rated(cells)


def test_a_workbooks_rating_is_not_rounded_as_shown_and_a_date_stops_nothing(tmp_path, capsys):
    book = openpyxl.Workbook()
    for row in (("Text", "Rating", "Written"), ("a", 3.456, pd.Timestamp(2020, 1, 1)), ("b", 1234.5, None)):
        book.active.append(row)
    book.active["B2"].number_format = book.active["B3"].number_format = "#,##0"
    book.save(tmp_path / "a.xlsx")
    assert mean_ratings(pp.load_stimuli(tmp_path / "a.xlsx", ratings="Rating"), "rating").tolist() == [3.456, 1234.5]
    assert "not using the column 'written'" in capsys.readouterr().err


def test_a_row_for_each_participant_becomes_one_with_its_responses():
    rows = [
        (f"s{text}", f"Text {text}", person, 10 * text + person, person, "x") for person in (1, 3) for text in (1, 2)
    ]
    table = pd.DataFrame(rows, columns=["id", "text", "Participant", "rating", "Trial", "List"])
    stimuli = pp.load_stimuli(table, ratings="rating")
    assert stimuli.stimuli[1].responses == {"rating": (("1", 21), ("3", 23))}
    assert row_columns(stimuli).to_dict("list") == {"rating": [12, 22], "list": ["x", "x"]}


def test_an_items_number_may_be_typed_in_either_width():
    rows = pd.DataFrame({"text": list("abcd"), "Item": ["12", "１２", "3", "3"]})
    assert pp.load_stimuli(rows).groups == ["12", "12", "3", "3"]


def test_other_columns_keep_what_they_say():
    rows = pd.DataFrame({"text": ["a", "b"], "code": ["007", "8"], "v": ["1.1", "1.10"], "n": ["2.50", ""]})
    columns = row_columns(pp.load_stimuli(rows))
    assert columns["code"].tolist() == ["007", "8"] and columns["v"].tolist() == ["1.1", "1.10"]
    np.testing.assert_array_equal(columns["n"], [2.5, np.nan])


def test_the_example_is_the_same_in_both_files_and_has_no_ratings():
    book, text = (pp.load_stimuli(EXAMPLE / f"irony.{kind}", factors=["Irony", "Format"]) for kind in ("xlsx", "csv"))
    assert book.stimuli == text.stimuli and len(book) == 4 * len(set(book.groups)) == 192
    assert list(book.stimuli[0].columns) == ["item", "valence", "critical_word", "spillover"]
    assert len(find_regions(book, ["Critical word", "Spillover"])) == 2
