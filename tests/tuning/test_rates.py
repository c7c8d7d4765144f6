import json

import pytest
import transformers
from trl import DPOConfig, SFTConfig

import pragmaprobe as pp
from pragmaprobe.experiments.tune import TuneSettings
from pragmaprobe.experiments.tuned.recipes import pin_recipes, rates_of
from pragmaprobe.experiments.tuning_study import TuningStudySettings
from pragmaprobe.runs.folder import RunFolder, open_run
from pragmaprobe.runs.settings import gather
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.arms import Scope
from pragmaprobe.tuning.rates import default_rate
from tests import tiny

DPO = Arm("scenarios", "dpo", Scope(), 0)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Llama-2-7B's shape, without weights."""
    folder = tmp_path_factory.mktemp("large")
    transformers.LlamaConfig().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return pp.load_model(folder, device="meta")


def test_the_default_falls_from_ours_to_trls_and_is_higher_for_lora():
    sizes = [10**5, 134_515_008, 361_821_120, 1_711_376_384, 6_738_415_616, 70 * 10**9]
    for objective, config in (("dpo", DPOConfig), ("ipo", DPOConfig), ("sft", SFTConfig)):
        full, lora = ([default_rate(size, objective, each) for size in sizes] for each in (False, True))
        assert (
            full[:2] == [1e-4] * 2 and full[4:] == [config.learning_rate] * 2 and full[1] > full[2] > full[3] > full[4]
        )
        assert lora[4] == pytest.approx(10 * config.learning_rate) and all(map(float.__gt__, lora, full))


def test_each_model_of_a_run_has_its_own_rate_and_search(large, tmp_path):
    models = {"small": tiny.model(max_position_embeddings=1024), "large": large.name}
    options = {"limit": 8, "layers": "3", "dry_run": True, "out": tmp_path, "device": "cpu"}
    assert pp.layer_depth(models, **options).tables["workload"]["learning_rate"].tolist() == [1e-4, 1e-6]
    assert rates_of({}, TuningStudySettings(), "small", models["small"], DPO) == [1e-5, 3e-5, 1e-4, 3e-4]
    assert rates_of({}, TuningStudySettings(), "large", large, DPO) == [1e-7, 3e-7, 1e-6, 3e-6]
    assert rates_of({}, TuneSettings(learning_rate=1e-4), "large", large, DPO) == [1e-4]
    assert rates_of({}, TuneSettings(recipe="paper"), "large", large, DPO) == [5e-7]


def test_a_run_in_format_1_keeps_its_defaults_and_a_model_that_joins_it_gets_its_own(large, tmp_path):
    recipe = TuneSettings(max_length=512).described()
    record = {"format_version": 1, "models": {"old": {}}, "recipes": {"dpo": recipe}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    RunFolder(tmp_path, record).save_part({"model": "old"}, {})
    settings = gather(TuneSettings, "tune", {"out": tmp_path})[0]
    with open_run(tmp_path) as run:
        for name in ("old", "new", "old"):
            pin_recipes(run, settings, name, large, [DPO])
        assert run.record["recipes"]["dpo"] == recipe | {"learning_rate": {"old": 1e-4, "new": 1e-6}}
        with pytest.raises(pp.PragmaprobeError, match=r"learning_rate is 0\.0001 there"):
            pin_recipes(run, settings.model_copy(update={"learning_rate": 1e-6}), "old", large, [DPO])
