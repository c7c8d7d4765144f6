"""The pages with controls, as people use them in a real browser."""

import pandas as pd
import pytest

from pragmaprobe.reports.page import Browser, Exhibit, Page, Section
from pragmaprobe.reports.ranking_sheets import sheet_makers
from tests.pages import chromium

KEY = pd.DataFrame(
    [(f"rater-{r}", f"r{r}{n}{a}", n, f"Why {n}?", f"Because {a}.") for r in (1, 2) for n in (1, 2) for a in "ab"],
    columns=["rater", "code", "number", "question", "answer"],
)
NO_STORAGE = "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('', 'SecurityError'); } })"
FULL_STORAGE = "Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def phone(browser):
    context, errors = browser.new_context(viewport={"width": 390, "height": 700}, has_touch=True), []
    context.on("weberror", errors.append)
    yield context
    context.close()
    assert not errors


def opened(context, path):
    tab = context.new_page()
    tab.goto(path.as_uri())
    return tab


def export(folder):
    for name, make in sheet_makers(KEY).items():
        if name.endswith(".html"):
            (folder / name).write_bytes(make())


def rank(tab, **ranks):
    for code, value in ranks.items():
        tab.select_option(f"[name={code}]", str(value))


def ranks(tab):
    return tab.eval_on_selector_all("select", "all => all.map(each => each.value || '_').join('')")


def saved(tab):
    with tab.expect_download() as download:
        tab.click("#save")
    return download.value.suggested_filename, download.value.path().read_text()


def leave_and_return(tab):
    tab.goto("data:text/html,elsewhere")
    tab.go_back()


def test_ranks_are_one_raters_the_same_in_every_tab_and_last_until_they_are_cleared(phone, tmp_path):
    export(tmp_path)
    tab = opened(phone, tmp_path / "rank.html")
    tab.click("text=rater-1.html")
    other = opened(phone, tmp_path / "rater-1.html")
    rank(tab, r11a=1, r11b=2)
    other.wait_for_selector("fieldset.done")
    rank(other, r12a=2, r12b=1)
    tab.wait_for_selector("text=All questions are ranked")
    assert saved(tab) == ("rater-1.csv", "code,rank\nr11a,1\nr11b,2\nr12a,2\nr12b,1\n")

    other.goto((tmp_path / "rater-2.html").as_uri())
    assert "rater-2" in other.inner_text("h1") and ranks(other) == "____" and other.is_hidden("#warning")
    rank(other, r21a=2)
    leave_and_return(tab)
    assert ranks(tab) == "1221" and tab.is_enabled("#save")
    for answer, left in (("dismiss", "1221"), ("accept", "____")):
        tab.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
        tab.click("#clear")
        tab.reload()
        assert ranks(tab) == left
    other.reload()
    assert ranks(other) == "2___"

    export(tmp_path)
    other.reload()
    assert ranks(other) == "____"


@pytest.mark.parametrize("refusal", [NO_STORAGE, FULL_STORAGE], ids=["blocked", "full"])
def test_without_storage_the_page_warns_and_keeps_the_ranks_while_its_tab_lasts(phone, tmp_path, refusal):
    export(tmp_path)
    phone.add_init_script(refusal)
    tab, dialogs = opened(phone, tmp_path / "rater-1.html"), []
    tab.on("dialog", lambda dialog: dialogs.append(dialog.type) or dialog.accept())
    assert tab.is_visible("#warning")
    tab.click("h1")
    rank(tab, r11a=2, r11b=1)
    tab.reload()
    leave_and_return(tab)
    assert "beforeunload" in dialogs and saved(tab)[1] == "code,rank\nr11a,2\nr11b,1\nr12a,\nr12b,\n"


def report(folder, content):
    filler = Section("Filler", points=["text"] * 40)
    (folder / "report.html").write_text(Page("", "", [Section("Shown", [Exhibit("", content)]), filler]).html)
    return folder / "report.html"


def test_the_scatter_shows_what_its_controls_say_and_a_tapped_sentence_stays_by_its_dot(phone, tmp_path):
    places = {"chat": [500, 0, 500, 1000, 0, 500], "raw": [500, 800, 500, 400, 1000, 0]}
    content = {
        "cells": [{"name": "wish", "marker": "o", "colour": "#000"}],
        "rows": [(0, "One."), (0, "Two."), (0, "Three.")],
        "layers": [1, 2, 3],
        "planes": [{"model": "m", "format": name, "layers": {2: own, 3: own[::-1]}} for name, own in places.items()],
    }
    tab = opened(phone, report(tmp_path, content))
    tab.select_option("#format", "raw")
    tab.fill("#layer", "1")
    drawn = tab.inner_html("#planes > div:visible")
    for step in (leave_and_return, type(tab).reload):
        step(tab)
        assert (tab.input_value("#format"), tab.inner_text("#shown")) == ("raw", "2")
        assert (
            tab.inner_text("#planes").strip() == "m, raw, layer 2" and tab.inner_html("#planes > div:visible") == drawn
        )

    def centre(shape):
        box = shape.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    dots, touch = tab.locator("#planes path:visible"), phone.new_cdp_session(tab)
    tab.touchscreen.tap(*centre(dots.nth(0)))
    x, y = centre(dots.nth(1))
    for kind, points in (("Start", [y]), ("Move", [y - 40]), ("Move", [y - 80]), ("End", [])):
        touched = [{"x": x, "y": height} for height in points]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touched})
    tab.wait_for_function("scrollY > 0")
    assert tab.inner_text("#sentence") == "wish: One."
    dot, ring, sentence = tab.evaluate(
        """() => { const plane = document.getElementById("sentence").parentNode;
        return ["path", ".ring", "#sentence"].map(each => plane.querySelector(each).getBoundingClientRect()); }"""
    )
    assert ring["left"] < dot["left"] < dot["right"] < ring["right"] and ring["top"] < dot["top"] < ring["bottom"]
    assert 0 < sentence["top"] - dot["bottom"] < 20 and sentence["left"] < dot["left"] < sentence["right"]


def test_a_sentence_is_pinned_by_keyboard_and_followed_through_layers_and_models(browser, tmp_path):
    layers = {2: [500, 0, 500, 1000, 0, 500], 3: [0, 0, 1000, 1000, 200, 300]}
    content = {
        "cells": [{"name": "wish", "marker": "o", "colour": "#000"}],
        "rows": [(0, "One."), (0, "Two."), (0, "Three.")],
        "layers": [2, 3],
        "planes": [{"model": name, "format": "chat", "layers": layers} for name in ("base", "tuned")],
    }
    tab = opened(browser, report(tmp_path, content))

    def rings():
        return tab.eval_on_selector_all(".ring", "all => all.map(ring => ring.getAttribute('transform'))")

    tab.focus("#pinned")
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        tab.keyboard.press(key)
    assert tab.inner_text("#sentence") == "wish: Two." and rings() == ["translate(1030,30)"] * 2
    tab.keyboard.press("ArrowDown")
    tab.locator("#planes path").first.hover()
    assert tab.inner_text("#shown") == "2" and rings() == ["translate(530,30)"] * 2
    tab.reload()
    assert tab.inner_text("#sentence") == "wish: Two."
    tab.locator("#planes svg").first.press("Escape")
    assert tab.is_hidden("#sentence")
    tab.locator("#planes path").nth(2).hover()
    assert tab.inner_text("#sentence") == "wish: Three."
    tab.close()


def test_a_rater_is_told_what_is_wrong_is_asked_before_saving_it_and_is_welcomed_back(phone, tmp_path):
    export(tmp_path)
    tab, asked = opened(phone, tmp_path / "rater-1.html"), []
    tab.set_viewport_size({"width": 390, "height": 400})
    assert tab.is_hidden("#kept")
    rank(tab, r11a=1, r11b=1, r12a=2)
    assert "Rank 1 is given more than once" in tab.inner_text("fieldset >> nth=0")
    tab.on("download", lambda download: asked.append("saved"))
    tab.once("dialog", lambda dialog: asked.append(dialog.message) or dialog.dismiss())
    tab.click("#save")
    rank(tab, r11b=2)
    tab.click("#next")
    assert tab.evaluate("document.activeElement.name") == "r12b"
    [message] = asked
    assert "Question 1 has rank 1 more than once.\nQuestion 2 has 1 answer with no rank." in message
    tab.focus("#clear")
    for _ in range(4):
        tab.keyboard.press("Tab")
        box = tab.locator(":focus").bounding_box()
        assert min(box["width"], box["height"]) >= 44
        assert 0 <= box["y"] <= tab.locator("footer").bounding_box()["y"] - box["height"]
    tab.reload()
    assert "kept the 3 ranks" in tab.inner_text("#kept")


def test_the_list_of_answers_is_that_of_the_search_box_after_going_back(phone, tmp_path):
    questions = [{"name": name, "question": "Why?", "gold": "So.", "answers": []} for name in ("irony", "hint")]
    tab = opened(phone, report(tmp_path, Browser(questions)))
    tab.fill("#find", "hint")
    leave_and_return(tab)
    assert (tab.input_value("#find"), tab.inner_text("#count")) == ("hint", "1 question")
    assert tab.locator("summary:visible").all_inner_texts() == ["hint"]


def test_ranks_outlast_a_reload_at_which_the_browser_has_lost_its_storage(phone, tmp_path):
    export(tmp_path)
    tab = opened(phone, tmp_path / "rater-1.html")
    rank(tab, r11a=1, r11b=2)
    tab.add_init_script("localStorage.clear()")
    tab.reload()
    assert ranks(tab) == "12__"
