"""`crossover`, `probe` and `compare` on tiny models."""

import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest

import pragmaprobe as pp
from pragmaprobe.runs import models as specs
from tests import pages, planted, tiny

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SENTENCES = planted.sentences(8)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """A base with no template, and a model that differs from it in its second block."""
    folder = tmp_path_factory.mktemp("models")
    network = tiny.network()
    network.save_pretrained(folder / "base")
    tiny.tokenizer(template=None).save_pretrained(folder / "base")
    network.model.layers[1].mlp.down_proj.weight.data *= 2
    network.save_pretrained(folder / "tuned")
    tiny.tokenizer().save_pretrained(folder / "tuned")
    SENTENCES.to_excel(folder / "my_sentences.xlsx", index=False)
    models = [str(folder / "base"), str(folder / "tuned")]
    return {"model": models, "stimuli": folder / "my_sentences.xlsx", **tiny.EXACT}


@pytest.fixture(scope="module")
def unbroken(options, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        return pp.crossover(**options, out=tmp_path_factory.mktemp("run"))


def plain_states(folder, prompt_format):
    """[item, layer, width], a sentence at a time. The last layer is after the final norm."""
    network, tokenizer = pp.load_model(folder, **tiny.EXACT).network, tiny.tokenizer()

    def ids(text):
        if prompt_format == "chat":
            turn = [{"role": "user", "content": text}]
            return tokenizer.apply_chat_template(turn, add_generation_prompt=True).input_ids
        return tokenizer(text.rstrip(".?") if prompt_format == "bare" else text).input_ids

    return np.array([tiny.plain_states(network, ids(text))[-1] for text in SENTENCES["text"]], dtype=float)


def intent_distance(layer):
    requests = (SENTENCES["intent"] == "request").to_numpy()
    return np.linalg.norm(layer[requests].mean(0) - layer[~requests].mean(0))


@pytest.mark.parametrize("prompt_format", ["chat", "raw", "bare"])
def test_each_formats_distances_equal_those_of_a_plain_forward_pass(unbroken, options, prompt_format):
    view = f"space == 'full' and factor == 'intent' and prompt_format == '{prompt_format}'"
    rows = unbroken.tables["distances"].query(view)
    for model in options["model"]:
        expected = [intent_distance(layer) for layer in plain_states(model, prompt_format).swapaxes(0, 1)]
        tiny.assert_close(rows.loc[rows["model"] == model, "distance"][:-1], expected[:-1])


def test_the_last_layer_can_be_read_after_the_final_norm(options, tmp_path):
    tuned = options["model"][1]
    result = pp.crossover(**options | {"model": tuned}, prompt_format="raw", final_norm=True, out=tmp_path)
    found = result.tables["distances"].query("space == 'full' and factor == 'intent'")["distance"].iloc[-1]
    tiny.assert_close(found, intent_distance(plain_states(tuned, "raw")[:, -1]))


def test_the_page_opens_with_the_crossover_and_names_what_was_skipped(unbroken):
    pages.assert_presentable(unbroken)
    page = unbroken.page.html
    assert next(iter(unbroken.figures)) == "crossover"
    assert unbroken.page.sections[1].title == "The paper's test: the last layer"
    for said in (
        "uses the template of",
        "Skipped: resampling tasks",
        "Undefined in base (chat)",
        "last token of every prompt",
    ):
        assert said in pages.words(page)
    assert [text for _, text in pages.slider(page)["rows"]] == SENTENCES["text"].tolist()
    assert set(unbroken.tables["baseline_distances"]["baseline"]) == {"bag of words", "untrained"}
    assert {file.stem for file in unbroken.report.parent.glob("tables/*.csv")} == set(unbroken.tables)


@pytest.mark.drawn
def test_hidden_texts_are_in_no_file_of_the_run(unbroken, options, tmp_path):
    def holding(folder):
        return [str(name) for name, content in pages.files(folder).items() if b"the salt" in content]

    pp.crossover(**options, prompt_format="raw", hide_texts=True, out=tmp_path)
    assert holding(unbroken.report.parent) == ["page.json"] and holding(tmp_path) == []


def test_a_run_that_gains_formats_equals_one_that_had_them_all(unbroken, options, tmp_path):
    pp.crossover(**options, prompt_format="chat", out=tmp_path)
    finished = {part: part.stat().st_mtime_ns for part in tmp_path.glob("parts/*")}
    pp.crossover(**options, out=tmp_path)
    assert finished == {part: part.stat().st_mtime_ns for part in finished}
    assert pages.files(tmp_path, "tables/*") == pages.files(unbroken.report.parent, "tables/*")


@pytest.mark.parametrize(
    ("study", "change", "message"),
    [
        (pp.crossover, {"final_norm": True}, "final_norm"),
        (pp.crossover, {"stimuli": "speech_acts", "limit": 8}, "limit"),
        (pp.crossover, {"factor": ["intent", "form"]}, "factors"),
        (pp.crossover, {"dtype": "bfloat16"}, "dtype"),
        (pp.probe, {}, "study"),
    ],
)
def test_a_conflicting_run_is_refused_and_nothing_is_overwritten(unbroken, options, study, change, message):
    before = pages.files(unbroken.report.parent)
    with pytest.raises(pp.PragmaprobeError, match=message):
        study(**options | change, out=unbroken.report.parent)
    assert pages.files(unbroken.report.parent) == before


def test_a_run_keeps_its_base(unbroken, options):
    with pytest.raises(pp.PragmaprobeError, match="Name it as the first --model"):
        pp.crossover(**options | {"model": options["model"][::-1]}, out=unbroken.report.parent)


@pytest.mark.drawn
def test_a_users_words_stay_text_in_the_page_the_figures_and_the_tables(options, tmp_path):
    attack = "</script><script>alert(1)</script>"
    table = pd.DataFrame(
        {
            "text": SENTENCES["text"] + attack,
            "context": "他说",
            "$x_$": SENTENCES["form"].map({"declarative": "=1+1", "interrogative": "<b>$\\no$"}),
            "intent": SENTENCES["intent"],
        }
    )
    table.to_csv(tmp_path / "own.csv", index=False)
    own = options | {"stimuli": tmp_path / "own.csv", "factor": ["$x_$", "intent"], "prompt_format": "chat"}
    for study in (pp.probe, pp.compare, pp.crossover):
        page = study(**own, out=tmp_path / study.__name__).page.html
        assert "<b>$" not in page and attack not in page
    assert pages.slider(page)["rows"][0][1] == f"他说\n{table['text'][0]}"
    assert not pd.read_csv(tmp_path / "crossover/tables/cells.csv")["second"].str.startswith("=").any()


def test_probing_a_model_equals_probing_its_saved_states(options, tmp_path):
    tuned, stimuli = options["model"][1], pp.load_stimuli(options["stimuli"])
    result = pp.probe(**options | {"model": tuned}, out=tmp_path / "run")
    pp.capture(pp.load_model(tuned, **tiny.EXACT), stimuli.texts).save(tmp_path / "states.safetensors")
    again = pp.probe_from_states(pp.load_states(tmp_path / "states.safetensors"), stimuli)
    for name in ("probes", "selectivity", "code_lengths", "cues"):
        own = result.tables[name].query("region == 'last'").drop(columns="region")
        pd.testing.assert_frame_equal(own, again.tables[name], check_dtype=False, atol=1e-3)
    assert set(result.tables["probes"].query("factor == 'intent'")["split"]) == {
        *("group", "task", "frame"),
        *("across form=declarative", "across form=interrogative"),
    }
    assert set(result.tables["advantages"]["baseline"]) == {"bag of words", "untrained"}
    pages.assert_presentable(result)


def test_compare_takes_checkpoints_adapters_and_other_models_with_one_in_memory(options, tmp_path, monkeypatch):
    base, tuned = options["model"]
    lora = peft.LoraConfig(target_modules=["v_proj"], layers_to_transform=[2], init_lora_weights=False)
    peft.get_peft_model(pp.load_model(base, **tiny.EXACT).network, lora).save_pretrained(tmp_path / "adapter")
    models = [base, tuned, str(tmp_path / "adapter"), tiny.save(tmp_path / "other", "gpt2", n_layer=2)]
    loaded, real = [], specs.load_model

    def alone(*arguments, **others):
        if others.get("device") == "meta":
            return real(*arguments, **others)
        gc.collect()
        assert not any(network() for network in loaded)
        model = real(*arguments, **others)
        loaded.append(weakref.ref(model.network))
        return model

    monkeypatch.setattr(specs, "load_model", alone)
    result = pp.compare(**options | {"model": models}, out=tmp_path / "run")
    shifts = result.tables["similarity"].groupby("model")["shift"].agg(list)
    before, after = (plain_states(model, "chat")[:, 2] for model in (base, tuned))
    expected = np.mean(np.linalg.norm(after - before, axis=1) / np.linalg.norm(before, axis=1))
    assert len(loaded) == 4 and shifts[tuned][:3] == [0, 0, pytest.approx(expected, rel=1e-4)]
    assert np.sign(shifts[models[2]]).tolist() == [0, 0, 0, 1] and np.isnan(shifts[models[3]]).all()
    assert set(result.tables["caveats"]["model"]) == {models[3]}
    assert result.tables["noise_floor"]["shift"].between(1e-8, 1e-5).all()
    pages.assert_presentable(result)


def test_in_bfloat16_the_noise_floor_is_of_the_size_of_the_rounding_error(options, tmp_path):
    result = pp.compare(**options | {"dtype": "bfloat16"}, out=tmp_path)
    exact, rounded = (
        pp.capture(pp.load_model(options["model"][1], device=tiny.DEVICE, dtype=dtype), list(SENTENCES["text"])).values
        for dtype in ("float32", "bfloat16")
    )
    error = np.mean(np.linalg.norm(rounded - exact, axis=-1) / np.linalg.norm(exact, axis=-1), axis=0)
    floor = result.tables["noise_floor"]["shift"]
    assert (error / floor).between(0.1, 10).all() and result.tables["similarity"]["shift"][:2].eq(0).all()


def test_a_dry_run_needs_no_weights(options, tmp_path):
    folder = tiny.save(tmp_path / "model")
    (Path(folder) / "model.safetensors").unlink()
    workload = pp.crossover(**options | {"model": folder}, dry_run=True, out=tmp_path / "run").tables["workload"]
    assert workload[["prompt_formats", "layers"]].to_numpy().tolist() == [["chat raw bare", 4]]
    assert not (tmp_path / "run").exists()


def test_the_record_names_the_data_the_models_and_the_lent_template(unbroken, options):
    record = json.loads((unbroken.report.parent / "run.json").read_text())
    assert record["data"]["hash"] == pp.load_stimuli(options["stimuli"]).content_hash
    assert list(record["models"]) == options["model"]
    assert record["template_lenders"] == {options["model"][0]: options["model"][1]}
