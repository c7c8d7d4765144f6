"""The manual's examples and the notebook, run as written. Only models, layer numbers and amounts of data are small."""

import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.reports.page import Page
from pragmaprobe.reports.terms import TERMS
from pragmaprobe.runs.settings import gather
from tests import mechanism, planted, tiny, tiny_vision
from tests.server import serving

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r"(?ms)^```(sh|python)\n(.*?)^```")
COMMAND = re.compile(r"(?m)^(?:pragmaprobe |python -m pragmaprobe\.experiments\.)(.*)")
ADDRESS = re.compile(r"https?://\S+/v1")
SMALL = {"limit": 8, "train_limit": 4, "max_new_tokens": 2, "seed": 0, "checks": 1, "search_rate": 1e-4}
SMALL |= {
    "retention": [],
    "shuffles": 2,
    "pairs": 2,
    "strength": 1,
    "samples": 1,
    "layers": "2",
    "orders": 1,
    "pool": 2,
}
SMALL |= {"length_tokenizer": "words", "device": tiny.DEVICE}


def small(settings, options):
    own = {name: value for name, value in SMALL.items() if name in settings.model_fields}
    if "site" in settings.model_fields:
        del own["pool"]
    if "irony" in str(options.get("stimuli")) or "scalar:" in str(options.get("stimuli")):
        own["limit"] = 24
    if "swap" in settings.model_fields:
        own |= {"das_steps": 1, "limit": 24}
    if options.get("listener"):
        # OpenCLIP has a test and an environment of its own.
        own["listener"] = "speaker"
    if "states" in settings.model_fields:
        own |= {"method": ["simple", "cot"], "per_cell": 3}
    return options | own


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder takes the place of a hub name."""
    folder = tmp_path_factory.mktemp("manual")
    for size in ("135M", "135M-Instruct", "360M", "360M-Instruct"):
        sizes = {"num_hidden_layers": 2, "max_position_embeddings": 2048, "initializer_range": len(size) / 100}
        tiny.save(folder / f"HuggingFaceTB/SmolLM2-{size}", **sizes)
    tiny.save(folder / "openai-community/gpt2", "gpt2")
    tiny.save(folder / "base", num_hidden_layers=2, max_position_embeddings=2048)
    for number, run in enumerate(("dpo-0", "dpo-1", "sft-0", "sft-1"), 1):
        sizes = {"num_hidden_layers": 2, "max_position_embeddings": 2048, "initializer_range": number / 100}
        tiny.save(folder / f"out/{run}/checkpoint-5", **sizes)
    for run in ("dpo", "sft"):
        shutil.copytree(folder / f"out/{run}-0/checkpoint-5", folder / f"out/{run}/model")
    tiny.save(folder / "google/flan-t5-base", "t5")
    tiny.save_entailer(folder / "facebook/bart-large-mnli")
    tiny_vision.save(folder / "HuggingFaceTB/SmolVLM-256M-Instruct")
    shutil.copytree(ROOT / "experiments", folder / "experiments")
    planted.sentences().to_excel(folder / "my_sentences.xlsx", index=False)
    own_names = {"text": "Sentence", "group": "Set", "intent": "Condition"}
    planted.sentences()[list(own_names)].rename(columns=own_names).to_csv(folder / "items.csv", index=False)
    items = mechanism.crossed(6).rename(columns={"cue": "question", "sign": "reply"})
    items.to_csv(folder / "my_items.csv", index=False)
    (folder / "my_photos").mkdir()
    for number, scene in enumerate(tiny_vision.scenes(10)):
        scene.load().save(folder / f"my_photos/{number}.png")
    rows = [(f"{number}.png", caption) for number in range(10) for caption in ("It is cold.", "Yes.")]
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(folder / "my_photos/captions.csv", index=False)
    return folder


@pytest.fixture
def enter(folder, tmp_path, monkeypatch, request):
    monkeypatch.setattr(
        "pragmaprobe.runs.study.gather",
        lambda kind, study, given, filed: gather(kind, study, small(kind, given), filed),
    )

    def folder_for(examples):
        if re.search("social_iqa|pragmega|scalar:", examples):
            monkeypatch.setenv("PRAGMAPROBE_DATA", str(request.getfixturevalue("published")))
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)

    return folder_for


def fill_sheets():
    """As simulated raters, who rank the answers in the order shown."""
    Path("returned").mkdir()
    for sheet in Path("runs/human/sheets").glob("*.xlsx"):
        book = openpyxl.load_workbook(sheet)
        for place, row in enumerate(book.active.iter_rows(min_row=3)):
            row[4].value = place % 2 + 1
        book.save(f"returned/{sheet.name}")


def examples_of(path):
    blocks = BLOCK.findall(path.read_text(encoding="utf-8").replace("\\\n", ""))
    return [(kind, each) for kind, text in blocks for each in ([text] if kind == "python" else COMMAND.findall(text))]


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if examples_of(path)])
def test_a_pages_examples_run(page, enter, monkeypatch):
    examples, names = examples_of(PAGES[page]), {"__name__": "manual"}
    enter(" ".join(text for _, text in examples))
    if page == "trace.md":
        # A random model has no effect, and would leave no direction to load.
        monkeypatch.setattr("pragmaprobe.experiments.edits.trace_patches.has_effect", lambda *args: True)
    with serving(lambda request: "7 5\n[Answer] 1") as server:
        for kind, text in examples:
            if kind == "python":
                exec(re.sub(r"layer=\d+", "layer=1", text), names)
                continue
            command, *flags = shlex.split(ADDRESS.sub(server.url, text), comments=True)
            if "returned/" in flags:
                fill_sheets()
            result = CliRunner().invoke(app, [command.replace("_", "-"), *flags], catch_exceptions=False)
            assert result.exit_code == 0, f"{text}: {result.stderr}"


def test_the_notebook_runs(enter):
    cells = json.loads((ROOT / "docs/tour.ipynb").read_text(encoding="utf-8"))["cells"]
    source, names = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {}
    enter(source)
    exec(source, names)
    assert set(names["tuning"].tables["arms"]["objective"]) == {"sft", "dpo"}


def test_every_link_leads_somewhere():
    for page in (*PAGES.values(), ROOT / "CHANGELOG.md", ROOT / "artifacts/README.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page.name


def test_the_api_page_names_every_public_name():
    assert set(pp.__all__) <= set(re.findall(r"`(\w+)", PAGES["python.md"].read_text(encoding="utf-8")))


def test_the_glossary_says_what_the_pages_say_and_the_site_lists_every_page():
    glossary, index = (PAGES[name].read_text(encoding="utf-8") for name in ("glossary.md", "index.md"))
    assert dict(re.findall(r"(?m)^\| (.+) \| (.+\.) \|$", glossary)) == TERMS
    assert {path.stem for path in ROOT.glob("docs/*.md")} - set(index.split()) == {"index"}


@pytest.mark.parametrize("name", [path.parent.name for path in sorted(ROOT.glob("artifacts/*/run.json"))])
def test_a_run_of_the_gallery_is_drawn_again_and_names_no_folder(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Page, "files", lambda page: {})
    folder = shutil.copytree(ROOT / "artifacts" / name, tmp_path / name)
    page = pp.report(folder).page
    assert page.checks and {path.stem for path in folder.glob("figures/*.png")} <= set(page.figures)
    assert not re.search(r'"[~/]', (folder / "run.json").read_text(encoding="utf-8"))


def test_the_gallery_is_small_and_each_result_has_its_settings():
    assert sum(path.stat().st_size for path in ROOT.glob("artifacts/**/*.*")) < 10e6
    assert all((ROOT / f"experiments/{path.parent.name}.toml").exists() for path in ROOT.glob("artifacts/*/run.json"))
