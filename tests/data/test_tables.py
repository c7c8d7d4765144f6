"""A file is read as its owner sees it, and nothing is dropped in silence."""

import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font

import pragmaprobe as pp
from pragmaprobe.data.readers.answer_files import read_answer_rows
from pragmaprobe.data.readers.caption_files import read_captions
from pragmaprobe.data.readers.delimited import read_grid
from pragmaprobe.data.readers.limits import read_text
from pragmaprobe.data.readers.number_formats import shown

HEADER = "text,form,intent\n"
TABS = HEADER.replace(",", "\t")


@pytest.fixture
def file(tmp_path):
    def write(content, name="s.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "form", "intent", "group"], ["One", "a", "b", 1], ["Two", "a", "b", 2]):
        book.active.append(row)

    def load():
        book.save(tmp_path / "s.xlsx")
        return pp.load_stimuli(tmp_path / "s.xlsx")

    return book, load


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        *[
            (text, "cp1252", "WINDOWS-1252")
            for text in ("café", "£5", "naïve", "½ cup", "Não está aí?", "Perché è così?", "It\u2019s €5…", "Größe")
        ],
        ("Czy możesz zamknąć okno? Proszę.", "cp1250", "WINDOWS-1250"),
        ("窓を閉めてくれますか。寒いですね。", "cp932", "SHIFT_JIS"),
        ("寒い café", "utf-16", "UTF-16"),
        ("é", "utf-8", ""),
        ("Ã©", "utf-8-sig", ""),
    ],
)
def test_any_encoding_is_read_and_all_but_utf8_are_named(file, capsys, text, encoding, named):
    assert pp.load_stimuli(file(f"{TABS}{text}\ta\tb\r\n".encode(encoding), "s.txt")).texts == [text]
    notices = capsys.readouterr().err
    assert f"read as {named}" in notices if named else not notices


@pytest.mark.parametrize(("text", "encoding"), [("窓を閉めてくれますか。寒いですね。", "cp932"), ("£5 café", "cp1252")])
def test_the_encoding_is_told_from_one_row_at_the_end_of_a_long_file(file, text, encoding):
    content = "It is cold in here.\n" * 20_000 + text
    assert read_text(file(content.encode(encoding), "long.txt")) == content


@pytest.mark.parametrize(
    "content", ["It\u2019s café\n".encode() + "café\n".encode("cp1252"), rb"{\rtf1 Be brief.}", b"PK\3\4\24\0\0\0"]
)
def test_mixed_encodings_and_documents_are_no_text(file, content):
    with pytest.raises(pp.PragmaprobeError, match="not plain text in one encoding"):
        read_text(file(content, "prompt.txt"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('ab ",;\t\n', max_size=6), min_size=3, max_size=3), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_what_pandas_writes_is_read_back_or_refused_as_ambiguous(rows, separator, quote_all):
    text = pd.DataFrame(rows, columns=list("xyz")).to_csv(index=False, sep=separator, quoting=int(quote_all))
    try:
        assert read_grid("s", text, separator, 1)[0][1:] == rows
    except pp.PragmaprobeError as error:
        assert "takes in other cells" in str(error) and not quote_all


@pytest.mark.parametrize(
    ("header", "texts"),
    [
        (HEADER, ['"Great" service', 'A 5" nail', '"Yes" or "no"']),
        (TABS, ['"Great" service', '"Great."', 'She said "no"']),
        (TABS, ['"It opens', "and never closes"]),
    ],
)
def test_typed_quotation_marks_are_text(file, header, texts):
    rows = [header[4].join((text, "a", "b")) for text in texts]
    assert pp.load_stimuli(file(header + "\n".join(rows))).texts == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABS + '"One\ta\tb\nTwo\ta\tb\nThree"\ta\tb\nFour\ta\tb\n', "row 2: a quotation opens here"),
        (HEADER + '"One,a,b\nTwo,a,b\nThree",a,b\n', "row 2: a quotation opens here"),
        (TABS + '"She said \\"no\\""\ta\tb\n', "row 2: a quotation mark is unbalanced"),
        ("text,form,intent,note\nOne,a,b,\nWell, two,a,b,\nThree,a,b,\n", "row 3: it has more cells"),
        ("text,form,intent,note\n" + "Well, one,a,b,\n" * 3, "row 2: it has more cells"),
        ("text,form,intent,note,\nWell, one,a,b,,\n", "row 2: it has more cells"),
        ("text,form,intent,note\nOne,a,b\nWell, two,a,b\n", "row 3: a comma in a text"),
        ("text,form,intent,note\nWell, one,a,b\nTwo,a,b,\n", "row 2: a comma in a text"),
        ("text,form,intent,note\nWell, one,a,b\nTwo,a,b,seen\n", "row 2: a comma in a text"),
        ("text,form,intent,note\nWell, one,a,b\n", "row 2: a comma in a text"),
        ("text;form;intent;note\nOne;a;b;\nWell; two;a;b\n", "row 3: a semicolon in a text"),
        (HEADER + "#NAME?,a,b\n", "row 2: 'text' holds a spreadsheet's error"),
        (HEADER + "It is [[cold,a,b\n", r"row 2: 'text' has a \[\["),
    ],
)
def test_what_would_shift_or_swallow_cells_is_refused_with_its_row(file, content, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_stimuli(file(content))


@pytest.mark.parametrize("row", ["One, a,b,x", "One, c, d, x", "One, c ,d,x", '"One", c,d,x'])
def test_a_space_before_a_label_cuts_no_sentence(file, row):
    assert pp.load_stimuli(file(f"text,form,intent,note\n{row}\nTwo,a,b,y\n")).texts == ["One", "Two"]


@pytest.mark.parametrize("rows", ["a, One,b,x\na,Two,b,x\na,Three,b,x", "a, One,b,x\nc, Two,b,x\nd, Three,b,x"])
def test_a_space_after_a_label_or_before_every_text_cuts_no_sentence(file, rows):
    assert pp.load_stimuli(file(f"form,text,intent,note\n{rows}")).texts == ["One", "Two", "Three"]


def test_the_numbers_that_rs_write_table_gives_its_rows_move_no_cell(file):
    content = '"text"\t"form"\t"intent"\t"context"\n' + "".join(f'"{n}"\t"{n}!"\t"a"\t"b"\tNA\n' for n in "123")
    assert pp.load_stimuli(file(content, "s.tsv")).texts == ["1!", "2!", "3!"]


def test_a_comma_in_a_prompt_cannot_make_the_good_answer_the_rejected_one(file):
    with pytest.raises(pp.PragmaprobeError, match="row 2: it has more cells than the header"):
        pp.load_questions(file("prompt,chosen,rejected,note\nWell, is it?,Good.,Bad.,\n"))


def test_rs_bare_na_is_missing_and_its_quoted_one_is_text(file):
    rows = ['"","context","question","a","b","c","answer","group"', '"1",NA,"Why?","NA","y",NA,"A",NA']
    [question] = pp.load_questions(file("\n".join(rows))).questions
    assert (question.text, question.options, question.group) == ("Why?", ("NA", "y"), "")


def test_a_file_that_quotes_only_where_it_must_has_missing_values_if_a_context_is_na(file):
    def options(context):
        content = f'context,question,a,b,c,answer\n{context},Why?,"NA",y,NA,B\n'
        return [(question.context, question.options) for question in pp.load_questions(file(content)).questions]

    assert options("NA") == [("", ("NA", "y"))] and options("So.") == [("So.", ("NA", "y", "NA"))]


@pytest.mark.parametrize(
    "second",
    [
        "\ufeffprompt,chosen,rejected\nHow?,So.,No.",
        '\ufeff"Prompt","Chosen","Rejected"\nHow?,So.,No.',
        "prompt,rejected,chosen\nHow?,No.,So.",
        "prompt,chosen,rejected,source,score,split\nHow?,So.,No.,web,1,train",
        "id,prompt,chosen,rejected\n7,How?,So.,No.",
    ],
)
def test_joined_files_are_each_read_under_their_own_header(file, second):
    questions = pp.load_questions(file(f"\ufeffprompt,chosen,rejected\nWhy?,Yes.,No.\n{second}")).questions
    assert [(q.text, q.options) for q in questions] == [("Why?", ("Yes.", "No.")), ("How?", ("So.", "No."))]


def test_options_named_like_columns_are_no_header(file):
    assert len(pp.load_questions(file("question,a,b,answer\nWhich is it?,question,answer,B\n"))) == 1


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("text,,form,intent\nOne,Story.,a,b\n", "no header: column 2"),
        ("Zero,a,b\n" + HEADER + "One,a,b\n", "rows above the header, row 2"),
        ("My stimuli\n" + HEADER + "One,a,b\n", ""),
        (HEADER + "One,NA,b\n", "row 2: NA is read as a text"),
        (HEADER + "One,Irony,b\nTwo,Irony.,b\n", "'Irony' and 'Irony.' count as different"),
        (HEADER + "One,Irony,b\nTwo,\uff29rony,b\n", "count as different"),
        (HEADER + "One,Irony,b\nTwo,Irony\u200b,b\n", "count as different"),
        (HEADER + "One,1,b\nTwo,1.0,b\n", "'1' and '1.0' count as different"),
        (HEADER + "One, a,b\nTwo,a,b\n", ""),
        (HEADER + "One,1.1,?\nTwo,11,.\n", ""),
    ],
)
def test_what_is_passed_over_or_looks_like_a_slip_is_named(file, capsys, content, notice):
    pp.load_stimuli(file(content))
    said = capsys.readouterr().err
    assert notice in said if notice else not said


def test_an_accent_that_is_stored_apart_gives_the_same_text_and_finds_its_image(file, tmp_path):
    assert pp.load_stimuli(file(HEADER + "Cafe\u0301?,a,b\n")).texts == ["Caf\u00e9?"]
    (tmp_path / "e\u0301").mkdir()
    image = file(b"", "e\u0301/e\u0301.jpg")
    [found] = read_captions(file("image,caption\ne\u0301/e\u0301.jpg,A cat.\n", "captions.csv"))
    assert found.source == image


def test_marks_never_reach_a_model(file):
    marked = pp.load_stimuli(file("context,text,form,intent\n[[Mo]] says:,It is [[cold]] [in] [[here]].,a,b"))
    assert marked.texts == ["Mo says:\nIt is cold [in] here."]


RECORDS = {"1_60": {"text": "One", "form": "a", "intent": "b"}, "1_70": {"text": "Two", "form": "a", "intent": "b"}}
TABLE = pd.DataFrame(list(RECORDS.values()))


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps({"version": 2, "data": RECORDS}),
        TABLE.to_json(),
        json.dumps(TABLE.to_dict("list")),
        "\ufeff".join(json.dumps([record]) for record in RECORDS.values()),
    ],
)
def test_every_usual_layout_of_json_is_read(file, content):
    assert pp.load_stimuli(file(content, "s.json")).texts == ["One", "Two"]


def test_a_dialogue_corpus_keeps_its_ids_its_turns_and_its_numbers(file):
    record = '{"utterance": "Great.", "context": ["Hi.", "It broke."], "sarcasm": true, "group": %s}'
    path = file(f'{{"1_60": {record % "1.1"}, "1_70": {record % "1.10"}}}', "s.json")
    first, second = pp.load_stimuli(path, factors="sarcasm").stimuli
    assert (first.item, first.prompt(), first.group, second.group) == ("1_60", "Hi.\nIt broke.\nGreat.", "1.1", "1.10")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "One", "text": "Two", "form": "a", "intent": "b"}', "the key 'text' occurs twice"),
        (json.dumps({"train": list(RECORDS.values()), "test": list(RECORDS.values())}), "each hold records"),
        (json.dumps(RECORDS).replace("text", "line"), "no column 'text'.*line"),
    ],
)
def test_json_that_would_lose_something_is_refused(file, content, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_stimuli(file(content, "s.json"))


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (5, '"$"#,##0_);\\("$"#,##0\\)', "$5"),
        (-1234.5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "($1,235)"),
        (5, "[$£-809]#,##0.00", "£5.00"),
        (5, '#,##0\\ "€"', "5 €"),
        (5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$5.00"),
        (1 / 3, "# ?/?", "1/3"),
        (2.5, "#\\ ?/4", "2 2/4"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (-0.125, "0.0%", "-12.5%"),
        (0.1 + 0.2, "General", "0.3"),
        (100, "@", "100"),
        (5, "0.00E+00", None),
        (5, "[>1]0;0.0", None),
        (5551234, "000-0000", None),
    ],
)
def test_a_number_reads_as_its_cell_shows_it(value, number_format, text):
    assert shown(value, number_format) == text


def test_a_workbook_reads_as_shown_and_names_what_is_not(workbook, capsys):
    book, load = workbook
    sheet = book.active
    sheet["A2"], sheet["D2"], sheet["D3"] = "One_x000D_\nmore", 1.1, 1.1
    sheet["D3"].number_format = "0.00"
    sheet["Z1048576"].font = Font(bold=True)
    sheet.row_dimensions[3].hidden = True
    sheet.column_dimensions["D"].hidden = True
    book.create_sheet("More").append(["Three", "a", "b"])
    stimuli, said = load(), capsys.readouterr().err
    assert (stimuli.texts, stimuli.groups) == (["One\nmore", "Two"], ["1.1", "1.10"])
    assert "and not 'More'" in said and "hidden rows are read too: 1, from row 3" in said
    assert "hidden columns are read too: column 4" in said
    sheet["D3"].number_format = "0.0E+00"
    with pytest.raises(pp.PragmaprobeError, match="row 3: 'group' holds a number in the format"):
        load()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"item": 1, "answer": "Yes."}\n{"item": 2, "response": "No."}', "record 2.*'response'"),
        ("a.jsonl", '{"item": 1, "answer": null}', "record 1: 'answer' is missing"),
        ("a.csv", "item,response\n1,Yes.", "no column 'answer'.*response"),
        ("a.csv", "item,answer,response\n1,,Yes.", "empty in every row.*'response'"),
    ],
)
def test_an_answer_under_another_name_is_never_judged_as_empty(file, name, content, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        read_answer_rows(file(content, name), ("item", "answer"))


def test_unused_columns_and_empty_answers_are_named(file, capsys):
    read_answer_rows(file("item,answer,response\n1,Yes.,\n2,,No."), ("item", "answer"))
    said = capsys.readouterr().err
    assert "not using the columns 'response'" in said and "Empty answers: 1 of 2" in said


@pytest.mark.parametrize(
    ("files", "caption", "message"), [(["a.jpg", "b.jpg"], "A cat.", "two images"), (["a.jpg"], "\ud83d", "half")]
)
def test_coco_loses_no_image_and_passes_on_no_half_character(file, files, caption, message):
    images = [{"id": 1, "file_name": name} for name in files]
    content = json.dumps({"images": images, "annotations": [{"image_id": 1, "caption": caption}]})
    with pytest.raises(pp.PragmaprobeError, match=message):
        read_captions(file(content, "captions.json"))
