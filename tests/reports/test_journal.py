"""Figures for a journal, and what a page gives to someone who has nothing else."""

import io
import re
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from tests import pages, planted, tiny

pytestmark = pytest.mark.drawn


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Undrawn, as a module's fixture comes before the mark takes effect."""
    folder = tmp_path_factory.mktemp("journal")
    sizes = {"max_position_embeddings": 1024}
    models = {
        "Llama-3.1-8B": tiny.save(folder / "a", **sizes),
        "Tuned": tiny.save(folder / "b", **sizes, num_hidden_layers=4),
    }
    planted.sentences(4)[["text", "form", "intent", "group"]].to_csv(folder / "items.csv", index=False)
    options = {"stimuli": folder / "items.csv", "prompt_format": "chat", **tiny.EXACT}
    pp.crossover(models, out=folder / "crossover", **options)
    pp.layer_depth(
        {"it": models["Tuned"]}, layers=["2-4", "3-4"], seed=[0, 1], limit=6, out=folder / "depth", **options
    )
    return folder


def only(monkeypatch, *names):
    """Each figure takes a second."""
    real = pp.runs.publishing.ReportSpec.page

    def page(*arguments):
        whole = real(*arguments)
        for section in whole.sections:
            vars(section)["exhibits"] = [each for each in section.exhibits if each.name in ("", *names)]
        return whole

    monkeypatch.setattr(pp.runs.publishing.ReportSpec, "page", page)


def shown(figure):
    return [" ".join(text.get_text().replace("-\n", "-").split()) for text, _ in pages.drawn_texts(figure)]


@pytest.mark.parametrize(
    ("run", "name", "width"),
    [
        ("crossover", "crossover", 7.7),
        ("crossover", "crossover", 16),
        ("depth", "accuracy", 7.7),
        ("depth", "changes", 7.7),
    ],
)
def test_a_figure_takes_the_width_and_the_font_with_nothing_colliding(finished, run, name, width, monkeypatch):
    only(monkeypatch, name)
    [before] = pp.report(finished / run).figures.values()
    result = pp.report(finished / run, width=width, font_size=8, font="STIXGeneral")
    figure, drawing = result.figures[name], (finished / run / f"figures/{name}.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", drawing)[1]) == pytest.approx(width / 2.54 * 72)
    assert b"STIXGeneral" in drawing and b"DejaVu" not in drawing
    assert {text.get_fontsize() for text, _ in pages.drawn_texts(figure)} == {8} and not pages.collisions(figure)
    assert all(axis.get_window_extent().width / figure.dpi * 2.54 > 1.8 for axis in figure.axes)
    words = [{each for each in shown(own) if re.search("[a-z]", each)} for own in (before, figure)]
    assert words[0] == words[1] and "Arm" not in words[0]


def test_labels_are_renamed_all_at_once_and_panels_left_out(finished, monkeypatch):
    only(monkeypatch, "crossover")
    flags = ["--label", "form=intent", "--label", "intent=Pragmatics", "--omit", "Untrained", "--width", "7.7"]
    assert CliRunner().invoke(app, ["report", str(finished / "crossover"), *flags]).exit_code == 0
    drawing = (finished / "crossover/figures/crossover.pdf").read_bytes()
    options = {"labels": {"form": "intent", "intent": "Pragmatics"}, "omit": "Untrained", "width": 7.7}
    figure = pp.report(finished / "crossover", **options).figures["crossover"]
    assert drawing == (finished / "crossover/figures/crossover.pdf").read_bytes()
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["intent", "Pragmatics"]
    assert len(figure.axes) == 4 and not re.search("Untrained|form", " ".join(shown(figure)))
    assert "Pragmatics − intent (cross-validated)" in shown(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0.5}, "4 to 50, in cm"),
        ({"font": "No Such Font"}, "not installed"),
        ({"labels": {"from": "Syntax"}}, "no figure shows 'from'"),
        ({"omit": ["Base"]}, "Some titles are: Llama-3.1-8B, chat"),
    ],
)
def test_what_cannot_be_drawn_is_refused(finished, options, message, monkeypatch):
    only(monkeypatch, "crossover")
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.report(finished / "crossover", **options)


@pytest.fixture(scope="module")
def browser():
    with pages.chromium() as launched:
        yield launched


def test_the_page_alone_gives_the_figure_its_numbers_and_the_command(finished, browser, tmp_path, monkeypatch):
    only(monkeypatch, "accuracy", "shift")
    result, context = (
        pp.report(finished / "depth"),
        browser.new_context(permissions=["clipboard-read", "clipboard-write"]),
    )
    tab = context.new_page()
    tab.goto(type(tmp_path)(shutil.copy(result.report, tmp_path)).as_uri())

    def saved(name):
        with tab.expect_download() as download:
            tab.locator(f'[data-file="{name}"]').first.press("Enter")
        assert download.value.suggested_filename == name
        return download.value.path().read_bytes()

    assert tab.locator("figcaption strong").all_inner_texts() == ["Figure 1.", "Figure 2."]
    assert saved("shift.pdf") == (finished / "depth/figures/shift.pdf").read_bytes()
    pd.testing.assert_frame_equal(
        pd.read_csv(io.BytesIO(saved("shift.csv"))), pd.read_csv(finished / "depth/tables/shift.csv")
    )
    assert saved("settings.toml") == (finished / "depth/settings.toml").read_bytes()
    tab.click("nav >> text=Make this run again")
    tab.click("#copy")
    tab.wait_for_selector("text=Copied.")
    assert (
        tab.evaluate("navigator.clipboard.readText()")
        == "pragmaprobe layer-depth --config settings.toml --out NEW_FOLDER"
    )
    pages.assert_readable(tab)
    context.close()
