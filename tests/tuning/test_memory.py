"""Plans for the papers' shape, which need no weights, and runs that are cut to fit."""

import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

import pragmaprobe as pp
from pragmaprobe.models import budget, checkpoint
from pragmaprobe.models.engine import engine
from pragmaprobe.tuning import training
from tests import tiny
from tests.models.test_compact import published
from tests.shapes import LLAMA_8B


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A folder with no weights. The tokenizer is a real one, since the memory follows from the texts' lengths."""
    folder = tmp_path_factory.mktemp("llama")
    transformers.AutoConfig.for_model(**LLAMA_8B).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder)
    return str(folder)


def planned(study, model, **options):
    return study(model, **{"dry_run": True, "device": "cuda"} | options).tables["workload"]


@pytest.mark.parametrize(
    ("options", "weights", "memory"),
    [({"lora": 16, "quantize": "4bit"}, 6, 8), ({"lora": 16}, 16, 18), ({"recipe": "paper", "layers": "9-32"}, 68, 80)],
    ids=str,
)
def test_the_main_job_on_an_8b_model_fits_the_card(llama, options, weights, memory):
    plan = planned(pp.layer_depth, llama, memory=memory, **options)
    assert plan["fits"].all() and plan["peak_memory_gb"].between(weights, memory).all()
    assert not planned(pp.layer_depth, llama, memory=weights, **options)["fits"].any()


@pytest.mark.parametrize("study", [pp.crossover, pp.probe, pp.trace])
def test_the_studies_of_states_fit_18_gb_even_in_float32(llama, study):
    options = {"limit": 32} if study is pp.trace else {}
    plan = planned(study, llama, memory=18, dtype="float32", **options).dropna(subset="peak_memory_gb")
    assert plan["fits"].all() and plan["peak_memory_gb"].between(16.06, 18).all()


def test_a_cpu_s_peak_counts_the_states_of_a_model_and_of_its_base(llama):
    def peaks(device, per_cell):
        options = {"device": device, "memory": 99, "prompt_format": "chat", "per_cell": per_cell}
        return planned(pp.crossover, [f"base={llama}", f"tuned={llama}"], **options)["peak_memory_gb"]

    states = 4 * (4 * 80) * 33 * 4096 / 1e9
    assert list(peaks("cpu", 100) - peaks("cpu", 20)) == pytest.approx([2 * states] * 2, abs=0.011)
    assert peaks("cuda", 100).equals(peaks("cuda", 20))


def test_a_patching_study_s_peak_counts_the_keys_that_a_pass_goes_on_from(llama):
    options = {"limit": 32, "memory": 80, "dtype": "float32"}
    tracing, reading = (planned(study, llama, **options)["peak_memory_gb"].max() for study in (pp.trace, pp.evaluate))
    assert tracing - reading == pytest.approx(4 * (4 * 2048) * (2 * 32 * 1024) / 1e9, abs=0.011)


def test_more_memory_buys_larger_passes_and_what_is_given_stays(llama):
    def chosen(**options):
        [row] = planned(pp.tune, llama, lora=16, **options).to_dict("records")
        return row["micro_batch_size"], row["activation_checkpointing"], row["fits"]

    assert chosen(memory=80) == (8, False, True)
    assert chosen(memory=21)[0] < 8 and chosen(memory=21)[1:] == (False, True)
    assert chosen(memory=18)[1:] == (True, True)
    assert chosen(memory=21, micro_batch_size=8) == (8, True, True)
    assert chosen(memory=18, activation_checkpointing=False) == (1, False, False)


@pytest.mark.skipif(tiny.DEVICE == "cuda", reason="needs a machine with no GPU")
def test_a_device_that_is_not_here_is_planned_for_and_cannot_be_run_on(llama, tmp_path, capsys):
    plan = planned(pp.tune, llama, lora=16)
    assert plan["fits"].isna().all() and plan["peak_memory_gb"].max() < 18 and "--memory" in capsys.readouterr().err
    with pytest.raises(pp.PragmaprobeError, match="'cuda' is not available"):
        pp.tune(llama, lora=16, device="cuda", out=tmp_path)


def test_a_run_that_cannot_fit_is_refused_before_loading_with_options_that_do(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "read_weights", lambda *_, **__: pytest.fail("weights were read"))
    options = {"device": "cpu", "memory": 12, "limit": 8}
    with pytest.raises(pp.PragmaprobeError, match=r"needs about .* has 12.0. .*: --lora 16 --quantize 8bit") as refusal:
        pp.layer_depth(llama, out=tmp_path, **options)
    assert "--lora 16 (" not in str(refusal.value)
    assert planned(pp.layer_depth, llama, lora=16, quantize="8bit", **options)["fits"].all()
    with pytest.raises(pp.PragmaprobeError, match=r"would fit: --quantize 8bit \(.*; --quantize 4bit"):
        pp.crossover(llama, out=tmp_path, device="cpu", memory=12)


def test_little_memory_changes_the_passes_and_no_result(tmp_path, monkeypatch):
    name, seen, rows = published(tmp_path / "model", max_position_embeddings=2048), [], []
    for program in ("CPU_PROGRAM", "GPU_PROGRAM"):
        monkeypatch.setattr(budget, program, 0)
    train, forward = training._train, engine.forward
    monkeypatch.setattr(training, "_train", lambda *given: seen.append(given[3]) or train(*given))
    monkeypatch.setattr(engine, "forward", lambda *given: rows.append(given[2].size) or forward(*given))
    options = {"layers": "1-3", "limit": 12, "per_cell": 8, "keep_weights": True, **tiny.EXACT}
    roomy, longest = pp.layer_depth(name, out=tmp_path / "roomy", **options), max(rows)
    rows.clear()
    cramped = pp.layer_depth(name, memory=0.003, out=tmp_path / "cramped", **options)
    assert (seen[0].micro_batch_size, seen[0].activation_checkpointing) == (8, False)
    assert seen[1].activation_checkpointing and max(rows) < longest
    for table in ("training", "depth", "shift"):
        pd.testing.assert_frame_equal(cramped.tables[table], roomy.tables[table], atol=1e-3, rtol=1e-3)
    weights = (load_file(next(tmp_path.glob(f"{run}/weights/*/*.safetensors"))) for run in ("roomy", "cramped"))
    torch.testing.assert_close(*weights, atol=2e-5, rtol=0)
    # A finished run needs room for the model alone.
    pp.layer_depth(name, memory=0.0008, out=tmp_path / "roomy", **options)
    with pytest.raises(pp.PragmaprobeError, match="Tuning"):
        pp.layer_depth(name, memory=0.0008, seed=1, out=tmp_path / "roomy", **options)
