"""methods.md, references.bib, and the example on the page."""

import json
import re
from pathlib import Path

import pytest

import pragmaprobe as pp
from pragmaprobe.findings import methods
from pragmaprobe.findings.methods.draft import Draft, quoted
from pragmaprobe.findings.methods.references import MODELS, SETS, authors_and_year, entries
from pragmaprobe.reports.page import Page, Section
from pragmaprobe.sentences import paragraphs
from tests import pages, tiny


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("methods") / "model", max_position_embeddings=2048)


def test_every_work_that_can_be_cited_has_an_entry_and_every_entry_can_be_cited():
    source = "".join(file.read_text() for file in Path(methods.__file__).parent.glob("*.py"))
    named = set(re.findall(r"\b[a-z]+(?:19|20)\d\d[a-z]*\b", source)) | {"pragmaprobe"}
    assert named == set(entries()) >= {*MODELS.values(), *" ".join(keys for _, keys in SETS.values()).split()}
    assert all(re.fullmatch(r"[A-Za-z .]+ \d{4}", " ".join(authors_and_year(key))) for key in entries())


def test_the_methods_give_the_recipe_that_was_used_and_cite_only_what_they_name(model, tmp_path):
    recipe = {"objective": "sft", "lora": 2, "layers": "2-3", "learning_rate": 3e-3, "batch_size": 4, "epochs": 2}
    pp.tune(model, limit=8, seed=7, out=tmp_path, **recipe, **tiny.EXACT)
    text = (tmp_path / "methods.md").read_text()
    for words in (
        "8 questions of pragmaprobe's model-written and model-labelled set `scenarios`",
        "(SFT) trained LoRA adapters (Hu et al., 2022) of rank 2 and alpha 4 in blocks 2-3",
        "2 epochs (4 steps of 4 questions)",
        "learning rate of 0.003",
        "seed 7",
    ):
        assert words in text
    cited = re.findall(r"(?m)^@\w+\{(\w+),", (tmp_path / "references.bib").read_text())
    assert cited == ["hu2022lora", "pragmaprobe", "vonwerra2020", "wolf2020"] and "DPO" not in text


def test_edited_methods_and_a_users_own_references_are_kept_when_the_study_runs_again(model, tmp_path):
    options = {"limit": 4, "method": "sum", "out": tmp_path, **tiny.EXACT}
    pp.evaluate(model, **options)
    written = (tmp_path / "methods.md").read_text()
    pp.evaluate(model, **options)
    assert not list(tmp_path.glob("*-edited-*"))
    (tmp_path / "methods.md").write_text("my words")
    # As in a run from before there were references.
    (tmp_path / "references.bib").write_text("my works")
    record = json.loads((tmp_path / "run.json").read_text())
    del record["exported"]["references.bib"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    pp.evaluate(model, **options)
    assert (tmp_path / "methods.md").read_text() == written
    assert sorted(pages.files(tmp_path, "*-edited-*").values()) == [b"my words", b"my works"]


def test_a_published_model_is_cited_by_its_source_and_an_adapter_or_a_file_of_a_like_name_is_not():
    models = {
        "small": {"revision": "abcdef123", "dtype": "float32"},
        "gpt2": {"revision": "abcdef123", "dtype": "float32"},
    }
    sources = {"small": "HuggingFaceTB/SmolLM2-135M@abcdef123", "gpt2": "gpt2@abcdef123+~/adapter"}
    draft = Draft({}, {"models": models, "sources": sources}, 0.05)
    assert draft.models() == (
        "`small` (`HuggingFaceTB/SmolLM2-135M`; Ben Allal et al., 2025; revision abcdef1) and `gpt2`, run in float32"
    )
    assert draft.data({"name": "ludwig", "credit": ""}) == "`ludwig`" and list(draft.cited) == ["allal2025"]
    assert list(draft.without_source) == ["gpt2", "ludwig"]


def test_a_users_word_cannot_end_its_code_span():
    assert quoted("a`<b>``\n# c") == "``` a`<b>`` # c ```"


def test_the_example_is_the_prompt_in_the_models_own_template_and_is_hidden_with_the_texts(model, tmp_path):
    result = pp.evaluate(model, limit=4, method="sum", system="Think.", out=tmp_path, **tiny.EXACT)
    (_, prompt), (_, gold), _ = result.page.example
    [question] = [each for each in pp.load_questions("scenarios").questions if each.text in prompt]
    messages = [{"role": "system", "content": "Think."}, {"role": "user", "content": question.text}]
    tokenizer = pp.load_model(model).tokenizer
    assert prompt == tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert gold == question.options[question.gold] and question.context in pages.words(result.page.html)
    hidden = pp.report(tmp_path, hide_texts=True)
    assert gold not in hidden.page.html + (tmp_path / "page.json").read_text()


def test_a_set_with_no_open_licence_gives_no_example(model, published, tmp_path):
    result = pp.evaluate(model, test="pragmega", limit=4, method="sum", data_dir=published, out=tmp_path, **tiny.EXACT)
    assert not result.page.example and json.loads((tmp_path / "page.json").read_text())["facts"]["example"] is None
    assert "PRAGMEGA (Hu et al., 2023)" in (tmp_path / "methods.md").read_text()


def test_a_findings_paragraphs_stay_apart_on_the_page_and_stay_text():
    finding = paragraphs(["One.", "", "Two."], [""], ["<b>Three</b>."])
    assert "<p>One. Two.</p>\n<p>&lt;b&gt;Three&lt;/b&gt;.</p>" in Page("Title", finding, [], "Headline.").html


def test_a_term_is_explained_once_and_just_after_its_first_use():
    text = pages.words(Page("Title", "DPO and a probe.", [Section("More", points=["DPO, gold"])], "DPO helped.").html)
    parts = ["DPO helped.", "Direct preference", "a probe.", "A simple classifier", "DPO, gold", "mark as right"]
    assert sorted(parts, key=text.index) == parts and text.count("Direct preference") == 1
