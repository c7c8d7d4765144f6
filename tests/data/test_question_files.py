import datetime
import json

import openpyxl
import pytest

import pragmaprobe as pp
from pragmaprobe.data.questions import Question

HEADER = ["context", "question", "option_a", "option_b", "option_c", "answer"]
ROWS = [
    ['Zoë shivers, and says: "Brr".', "What does she want?", "Soup", "NA", "A shut window; now", "C"],
    ["Two lines\nof context", "How many?", "007", "None", "", "A"],
]
EXPECTED = (
    Question("1", "What does she want?", ("Soup", "NA", "A shut window; now"), 2, ROWS[0][0]),
    Question("2", "How many?", ("007", "None"), 0, ROWS[1][0]),
)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, separator=","):
    return "".join(separator.join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in rows)


def read(tmp_path, text, name="questions.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pp.load_questions(tmp_path / name).questions


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", delimited([HEADER, *ROWS])),
        ("tabs.tsv", delimited([HEADER, *ROWS], "\t")),
        ("semicolons.CSV", "sep=;\n" + delimited([HEADER, *ROWS], ";")),
        ("windows.csv", "\ufeff" + delimited([HEADER, *ROWS]).replace("\n", "\r\n")),
        ("spaced.csv", delimited([HEADER, *ROWS], ", ")),
        ("title.csv", "My questions, draft 2\n\n" + delimited([HEADER, ROWS[0], [""] * 6, [], ROWS[1]])),
        ("capitals.csv", delimited([[f" {name.replace('_', ' ').title()}" for name in HEADER], *ROWS])),
        ("reversed.csv", delimited([row[::-1] for row in (HEADER, *ROWS)])),
        ("indexed.csv", delimited([["", *HEADER], ["0", *ROWS[0]], ["1", *ROWS[1]]])),
        ("letters.csv", delimited([["context", "question", "A", "B", "C", "answer"], *ROWS])),
        ("pasted.csv", delimited([HEADER, *ROWS]).replace("does she", "does\N{NO-BREAK SPACE}she")),
        ("list.json", json.dumps(RECORDS, indent=2)),
        ("wrapped.json", json.dumps({"questions": RECORDS})),
        ("lines.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, text):
    assert read(tmp_path, text, name) == EXPECTED


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Items")
    for row in (["Pilot"], [], HEADER, ROWS[0], [], ROWS[1]):
        sheet.append(row)
    book.save(tmp_path / "questions.xlsx")
    assert pp.load_questions(tmp_path / "questions.xlsx").questions == EXPECTED
    book.copy_worksheet(sheet)
    book.save(tmp_path / "questions.xlsx")
    with pytest.raises(pp.PragmaprobeError, match="each hold a table"):
        pp.load_questions(tmp_path / "questions.xlsx")


@pytest.mark.parametrize(
    ("columns", "answers", "golds"),
    [
        ("a,b,c", ["Soup", " tea "], [0, 1]),
        ("a,b,c", ["b", "(C)"], [1, 2]),
        ("a,b,c", ["Milk", "a)"], [2, 0]),
        ("a,b,c", ["1", "3"], [0, 2]),
        ("a,b,c", ["0", "1"], [0, 1]),
        ("option1,option2,option3", ["1", "2.0"], [0, 1]),
        ("option_0,option_1,option_2", ["1", "2"], [1, 2]),
        ("answerA,answerB,answerC", ["C", "B"], [2, 1]),
    ],
)
def test_an_answer_is_a_text_a_letter_or_a_number(tmp_path, columns, answers, golds):
    text = f"question,{columns},answer\n" + "".join(f"Why?,Soup,Tea,Milk,{answer}\n" for answer in answers)
    assert [question.gold for question in read(tmp_path, text)] == golds


def test_letter_case_and_spacing_make_no_new_phenomenon_or_group(tmp_path):
    rows = ["Why?,x,y,A,Dry irony,G1", "How?,x,y,A,dry  IRONY,g1", "Who?,x,y,A,Deceit,g2"]
    questions = read(tmp_path, "\n".join(["question,a,b,answer,phenomenon,group", *rows]))
    assert [(each.phenomenon, each.group) for each in questions] == [("Dry irony", "G1")] * 2 + [("Deceit", "g2")]


def test_the_nineteenth_option_is_an_option(tmp_path):
    letters = "abcdefghijklmnopqrst"
    rows = [
        ["question", *(f"option_{each}" for each in letters), "answer"],
        ["Why?", *(f"no {x}" for x in letters), "S"],
    ]
    [question] = read(tmp_path, delimited(rows))
    assert (len(question.options), question.options[question.gold]) == (20, "no s")


def test_a_list_of_types_serves_option_columns_too(tmp_path):
    [question] = read(
        tmp_path, "question,option_01,option_02,option_03,option_types,answer\nWhy?,x,y,,literal|implied,2"
    )
    assert (question.option_types, question.gold) == (("literal", "implied"), 1)


def test_an_empty_option_keeps_the_letters_of_the_others(tmp_path):
    [question] = read(tmp_path, "question,a,b,c,answer\nWhy?,Soup,,Milk,C\n")
    assert question.options[question.gold] == "Milk"


@pytest.mark.parametrize("cell", ['["Soup", "Tea"]', "['Soup', 'Tea']", "Soup | Tea"])
def test_options_and_their_types_can_be_lists(tmp_path, cell):
    rows = [["question", "options", "option_types", "answer", "group"], ["Why?", cell, "Literal|implied", "Tea", "g"]]
    [question] = read(tmp_path, delimited(rows))
    assert (question.options, question.gold_type, question.group) == (("Soup", "Tea"), "implied", "g")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "", "is empty"),
        ("q.xlsx", "", "is empty"),
        ("q.csv", "question,a,b,answer\n", "has no rows"),
        ("q.json", "[]", "has no rows"),
        ("q.csv", "question,a,b\nWhy?,x,y\n", "no column 'answer'"),
        ("q.jsonl", '{"options": ["x", "y"], "answer": "x"}', "no column 'question'"),
        ("q.csv", "question,answer\nWhy?,x\n", "row 2: it needs two different options"),
        ("q.csv", "question,a,b,answer\nWhy?,x,y,x\nHow?,x,y,Soup\n", "row 3: the answer 'Soup' is not among"),
        ("q.csv", "question,a,b,answer\nWhy?,x,y,C\n", "not among the options"),
        ("q.csv", "question,a,b,c,answer\nWhy?,x,y,z,1\n", "counted from 1 or a number counted from 0"),
        ("q.csv", "question,a,b,answer\nWhy?,x,y,0\nHow?,x,y,2\n", "counted from 1 or a number counted from 0"),
        ("q.csv", "question,a,b,answer\nWho?,B,A,A\n", "the option's text or the option's label"),
        ("q.csv", "question,a,b,answer\nWell, why?,x,y,x\n", "row 2: it has more cells"),
        ("q.csv", 'question,a,b,answer\n"Why?,x,y,x\nHow?,x,y,x\n', "row 2: a quotation mark"),
        ("q.csv", "question,a,A,answer\nWhy?,x,y,x\n", "occurs twice"),
        ("q.csv", "id,question,a,b,answer\n1,Why?,x,y,x\n1,How?,x,y,x\n", "id '1' occurs twice"),
        ("q.csv", "question,a,b,answer\n,x,y,x\n", "question is empty"),
        ("q.csv", "question,option_1,option_2,answer\nWhy?,x,y,1\nHow?,x,y,0", "row 3.*from 1 to 2.*add 1 to each"),
        ("q.json", '{"question": "Why \\ud83d", "options": "x|y", "answer": "x"}', "record 1: 'question' holds half"),
        ("q.jsonl", '{"question": "Why?"}\n{"question": }', "line 2"),
        ("q.json", "[" * 100_000, "nested deeper"),
        ("q.xlsx", "question,answer", "not an Excel workbook"),
        ("q.csv", "question,a,b,answer,answer_1\nWhy?,x,y,A,B\n", "could be the columns like 'answer_1' or 'a'"),
        ("q.csv", "question,options,answer\nWhy?,\"['x' 'y', 'z']\",z\n", "'options' is not a list"),
        ("q.docx", "question", "save it as one of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_or_ambiguous_file_is_named_on_one_line(tmp_path, name, text, message):
    with pytest.raises(pp.PragmaprobeError, match=message) as refusal:
        read(tmp_path, text, name)
    assert name in str(refusal.value) and "\n" not in str(refusal.value)


def test_types_follow_their_keys_and_an_unused_column_is_named(tmp_path, capsys):
    record = {"question": "Why?", "options": {"A": "x", "B": "y"}, "answer": "A", "story": "Once."}
    [question] = read(tmp_path, json.dumps(record | {"option_types": {"B": "implied", "A": "literal"}}), "q.json")
    assert question.gold_type == "literal"
    assert "not using the columns 'story'." in capsys.readouterr().err


def test_a_workbooks_cells_read_as_they_are_shown_or_are_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "questions.xlsx"
    for row in (HEADER, ["A story.", "How much?", 0.5, 2.0, None, "A"], [None, "Why?", "x", "y", None, "B"]):
        book.active.append(row)
    book.active["C2"].number_format = "0%"
    book.active.merge_cells("A2:A3")
    book.save(path)
    first, second = pp.load_questions(path).questions
    assert (first.options, second.context) == (("50%", "2"), "A story.")
    for value, message in (("=1+1", "a formula with no result"), (datetime.date(2025, 1, 2), "a date")):
        book.active["E3"] = value
        book.save(path)
        with pytest.raises(pp.PragmaprobeError, match=f"row 3: 'option_c' holds {message}"):
            pp.load_questions(path)
