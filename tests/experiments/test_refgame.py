import json
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.data.tidy import where
from pragmaprobe.experiments.refgame import RefgameSettings
from pragmaprobe.experiments.tuned.refgame_jobs import Game
from pragmaprobe.experiments.tuned.refgame_search import Search
from pragmaprobe.findings.refgame import game_finding
from pragmaprobe.runs.settings_file import read_settings
from tests import pages, tiny, tiny_vision

SMALL = {"limit": 6, "pool": 3, "max_new_tokens": 4, "samples": 2, "lora": 2, "batch_size": 3, "learning_rate": 0.05}
SMALL |= tiny.EXACT


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return tiny_vision.save(tmp_path_factory.mktemp("speaker"))


@pytest.fixture(scope="module")
def whole(speaker, tmp_path_factory):
    """The result, and how many images the encoder was shown."""
    embeddings = transformers.models.clip.modeling_clip.CLIPVisionEmbeddings
    # A hook would count too, but a model with hooks is not cached.
    counted = mock.patch.object(embeddings, "forward", autospec=True, side_effect=embeddings.forward)
    with pytest.MonkeyPatch.context() as patch, counted as forward:
        patch.setenv("PRAGMAPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        result = pp.refgame_study(speaker, out=tmp_path_factory.mktemp("run"), **SMALL)
    return result, sum(len(call.args[1]) for call in forward.call_args_list)


@pytest.fixture
def photos(tmp_path):
    rows = []
    for number, scene in enumerate(tiny_vision.scenes(15)):
        scene.load().save(tmp_path / f"{number}.png")
        rows += [(f"{number}.png", f"</script><b>{number}"), (f"{number}.png", f"={number}+1 <image>")]
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(tmp_path / "captions.csv", index=False)
    return tmp_path


def test_the_encoder_sees_each_image_once_for_training_speaking_and_listening(whole):
    assert whole[1] == 12


def test_the_page_shows_every_round_and_says_who_listens(whole):
    result, _ = whole
    pages.assert_presentable(result)
    recall, text = result.tables["recall"], pages.words(result.page.html)
    assert recall["speaker"].unique().tolist() == ["base", "rerank", "SFT", "DPO"] and len(recall) == 16
    assert recall[["k", "pool", "n"]].drop_duplicates().to_numpy().tolist() == [[1, 3, 6]]
    assert len(result.tables["wins"]) == 2 * 2 * 6
    assert "listener speaker, which is the speaker's own base model" in result.finding
    assert "listener exact, which chose the pairs" in result.finding
    assert result.finding.count("(with this listener's help)") == 1
    assert text.count("among nearest distractors") == 6 and result.page.html.count('role="img"') == 2 * 6 * 3
    assert set(result.tables["pairs"]["image"]).isdisjoint(result.tables["trials"]["image"])
    assert result.tables["pairs"]["chosen_score"].eq(0).all()


def test_an_interrupted_run_that_gains_a_listener_equals_an_unbroken_one(whole, speaker, tmp_path, monkeypatch):
    def stop(self, advance, seed):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Game, "rerank", stop)
        pp.refgame_study(speaker, out=tmp_path, listener="exact", **SMALL)
    assert len(pd.read_csv(tmp_path / "tables/pairs.csv")) == 6
    monkeypatch.setattr("pragmaprobe.tuning.arm.train", None)
    assert "No other listener" in pp.refgame_study(speaker, out=tmp_path, listener="exact", **SMALL).finding
    for name, table in pp.refgame_study(speaker, out=tmp_path, **SMALL).tables.items():
        pd.testing.assert_frame_equal(table, whole[0].tables[name], atol=1e-4)
    [base] = (file for file in tmp_path.glob("parts/*") if "noise_floor" in file.read_text())
    base.unlink()
    assert pp.refgame_study(speaker, out=tmp_path, **SMALL).finding == whole[0].finding
    with pytest.raises(pp.PragmaprobeError, match="pairs_chosen_by"):
        pp.refgame_study(speaker, out=tmp_path, listener="speaker", **SMALL)


def test_tuning_leaves_the_encoder_bit_identical_and_the_layers_below_a_range_unmoved(speaker, tmp_path):
    options = SMALL | {"lora": [0, 2], "layers": ["all", "3-3"], "objective": "dpo", "samples": 0, "listener": "exact"}
    result = pp.refgame_study(speaker, out=tmp_path, keep_weights=True, **options)
    base = pp.load_model(speaker, **tiny.EXACT).network.state_dict()
    folders = list(tmp_path.glob("weights/*"))
    assert len(folders) == 4
    for folder in folders:
        tuned = pp.load_model(folder, **tiny.EXACT).network.state_dict()
        changed = [name for name in base if not torch.equal(base[name], tuned[name])]
        assert changed and all("language_model" in name or "lm_head" in name for name in changed)
        assert all(".layers.2." in name for name in changed) == ("3-3" in folder.name)
        assert transformers.AutoProcessor.from_pretrained(folder).image_processor
    saved = load_file(tmp_path / "weights/dpo-lora0-all-seed0/model.safetensors")
    original = {name: each for name, each in load_file(Path(speaker) / "model.safetensors").items() if "vision" in name}
    assert original and all(torch.equal(saved[name], weight) for name, weight in original.items())
    for name in ("DPO full 3-3", "DPO LoRA 2 3-3"):
        rows = where(result.tables["similarity"], speaker=name)
        assert (rows["shift"] > 0).tolist() == [False, False, False, True]
        assert rows["cka"].iloc[1] == pytest.approx(1) and rows["cka"].iloc[3] < 1


def test_a_users_folder_is_split_and_its_captions_stay_text(speaker, photos, tmp_path_factory):
    other, out = tiny_vision.save(tmp_path_factory.mktemp("other"), "idefics3"), photos / "run"
    options = SMALL | {"limit": None, "train": photos, "listener": [other, speaker], "objective": "sft", "out": out}
    result = pp.refgame_study(speaker, **options)
    assert result.tables["data"]["used"].tolist() == [12, 3] and "Skipped: nearest" in result.page.html
    assert (
        f"{other}, which chose the pairs" in result.finding and f"{speaker}, which is the speaker's" in result.finding
    )
    assert "<b>" not in result.page.html and "</script><b>" in pages.words(result.page.html)
    assert ",'=" in (out / "tables/pairs.csv").read_text()
    hidden = pp.refgame_study(speaker, hide_texts=True, **options)
    assert "image/jpeg" not in hidden.page.html and "caption" not in hidden.tables["captions"]
    assert not any(b"script" in content for content in pages.files(out, "tables/*").values())


def test_copies_and_images_with_one_caption_are_counted_and_left_out(speaker, photos):
    rows = [(f"{number}.png", caption, "train" if number < 6 else "test") for number in range(9) for caption in "xy"]
    pd.DataFrame(rows[1:], columns=["image", "caption", "split"]).to_csv(photos / "captions.csv", index=False)
    (photos / "1.png").write_bytes((photos / "8.png").read_bytes())
    tables = pp.refgame_study(speaker, train=f"{photos}:train", listener="speaker", dry_run=True).tables
    assert tables["data"][["under_two_captions", "copies", "used"]].to_numpy().tolist() == [
        [1, 1, 2],
        [0, 0, 3],
        [0, 0, 2],
    ]
    assert tables["workload"][["objective", "steps"]].to_numpy().tolist() == [["sft", 1], ["dpo", 1]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train", "."], "pip install '.[vision]'"),
        (["--train", ".", "--listener", "exact"], "knows only the drawn scenes"),
        (["--train", "broken.csv"], "gone.png is missing"),
        (["--train", "coco"], "coco/annotations/captions_train2017.json"),
        (["--pool", "33"], "A pool of 33 needs as many test images"),
        (["--layers", "2-9"], "its blocks are 1-3"),
        (["--objective", "ipo"], "--objective cannot be 'ipo'"),
        (["--max-length", "9"], "raise --max-length"),
        (["--listener", "text"], "text is no image-text model"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_ends_on_one_line_before_any_work(speaker, photos, monkeypatch, flags, message):
    monkeypatch.chdir(photos)
    monkeypatch.setattr("pragmaprobe.refgame.clip_listener.find_spec", lambda name: None)
    Path("broken.csv").write_text(Path("captions.csv").read_text().replace("\n3.png", "\ngone.png"))
    tiny.save("text")
    result = CliRunner().invoke(app, ["refgame", "--model", speaker, "--out", "run", *flags])
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1 and message in line and not Path("run").exists()


def test_the_papers_recipe_has_its_rates():
    settings = RefgameSettings(**read_settings(Path(__file__).parents[2] / "experiments/wu/refgame.toml")[0].options)
    assert (settings.learning_rate, settings.batch_size, settings.optimizer) == (1e-7, 16, "adamw")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    stock = transformers.get_cosine_schedule_with_warmup(optimizer, 30, 1000).lr_lambdas[0]
    for step in (30, 200, 515, 999):
        assert settings.rate_factor(step, 1000) == pytest.approx(stock(step))


def test_the_finding_gives_the_farther_end_of_a_lopsided_interval(whole):
    tables = whole[0].tables
    perfect = tables["recall"].assign(recall=1.0, low=0.93, high=1.0)
    record = json.loads((whole[0].report.parent / "run.json").read_text())
    assert "uncertain by up to 7 points" in game_finding(tables | {"recall": perfect}, record)


def test_both_objectives_get_the_same_search_on_images_that_are_neither_trained_nor_tested(speaker, tmp_path):
    options = SMALL | {"learning_rate": None, "search_rate": [1e-3, 0.1], "samples": 0, "listener": "speaker"}
    with mock.patch.object(Search, "_played", autospec=True, side_effect=Search._played) as played:
        result = pp.refgame_study(speaker, out=tmp_path, **options)
        pp.refgame_study(speaker, out=tmp_path, **options, seed=1)
    tables, dev = result.tables, {image.item for image in played.call_args.args[0].hearing.images}
    assert played.call_count == 4 and len(dev) == 6
    assert not dev & {*tables["pairs"]["image"], *tables["captions"]["image"]}
    for name, trials in tables["search"].groupby("speaker"):
        best = trials.sort_values(["accuracy", "margin"]).iloc[-1]
        assert trials["learning_rate"].tolist() == [1e-3, 0.1] and trials["margin"].is_unique and best["chosen"]
        assert where(tables["arms"], speaker=name)["learning_rate"].item() == best["learning_rate"]
    assert "The search on 6 dev images" in result.finding and "search" in result.figures


def test_pairs_that_length_always_gives_away_are_refused_unless_they_are_asked_for(speaker, tmp_path):
    options = SMALL | {"samples": 0, "listener": "exact", "objective": "dpo", "out": tmp_path}
    two_captions = mock.patch("pragmaprobe.refgame.pairs.offered_captions", lambda image: image.captions[::4])
    with two_captions, pytest.raises(pp.PragmaprobeError, match="--pairing paper"):
        pp.refgame_study(speaker, **options)
    assert "the longer in 6 of 6 pairs" in pp.refgame_study(speaker, pairing="paper", **options).finding
