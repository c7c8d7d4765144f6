"""What users' programs and stored files rely on. promised.json and the archives can grow, and never change."""

import inspect
import json
import pkgutil
import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import typer.main
from safetensors import safe_open

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.tuning.checkpoints import Checkpoint
from tests import pages, tiny

HERE = Path(__file__).parent
PROMISED = json.loads((HERE / "promised.json").read_text())
STORED_RUN = {"limit": 4, "layers": "2", "batch_size": 2, "learning_rate": 1e-2, "device": "cpu", "out": "layer-depth"}


def arguments(thing):
    """Those that may come by position, and after the star those that must be named. `=` marks one with a default."""
    words = []
    for each in inspect.signature(thing).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if not each.name.startswith("_") and each.kind != each.VAR_KEYWORD:
            words.append(each.name + "=" * (each.default is not each.empty))
    return " ".join(words)


def flags(command):
    own = typer.main.get_command(app).commands[command].params
    return [flag for each in own for flag in (*each.opts, *each.secondary_opts)]


@pytest.mark.parametrize(("name", "promised"), PROMISED["calls"].items())
def test_a_promised_call_still_works(name, promised):
    (ordered, named), (own_ordered, own_named) = (
        [part.split() for part in text.partition("*")[::2]] for text in (promised, arguments(attrgetter(name)(pp)))
    )
    assert own_ordered[: len(ordered)] == ordered and set(named) <= {*own_ordered, *own_named}
    assert all(word.endswith("=") for word in {*own_ordered, *own_named} - {*ordered, *named})


@pytest.mark.parametrize(("name", "promised"), PROMISED["attributes"].items())
def test_a_promised_class_keeps_its_attributes(name, promised):
    kind = attrgetter(name)(pp)
    assert set(promised.split()) <= {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}


@pytest.mark.parametrize(("command", "promised"), PROMISED["flags"].items())
def test_a_promised_flag_is_still_there(command, promised):
    assert set(promised.split()) <= set(flags(command))


def test_every_public_name_and_command_is_promised():
    promised = {*PROMISED["calls"], *PROMISED["attributes"]}
    assert set(pp.__all__) == {name.partition(".")[0] for name in promised}
    assert {f"stats.{name}" for name in pp.stats.__all__} <= promised
    assert {f"plots.{name}" for name in pp.plots.__all__} <= promised
    assert set(typer.main.get_command(app).commands) == set(PROMISED["flags"])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A tiny model with its states and a direction; a sweep that was stopped in its second seed; and a judged run."""
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_stored_states_directions_and_tuned_layers_open(stored):
    model, states = pp.load_model("model", **tiny.EXACT), pp.load_states("states.safetensors")
    assert (states.texts, states.layers, states.prompt_format) == (("It is cold.", "NA"), (0, 1, 2), "chat")
    tiny.assert_close(states.values, pp.capture(model, states.texts).values)
    direction = pp.load_direction("direction.safetensors")
    with pp.steer(model, direction, layer=1, strength=1):
        moved = pp.capture(model, states.texts).values[:, 1] - states.values[:, 1]
    tiny.assert_close(moved[0], direction.vectors[1] * direction.spreads[1])
    [arm] = stored.glob("layer-depth/weights/*")
    change = np.abs(pp.capture(pp.load_model(arm, **tiny.EXACT), states.texts).values - states.values).max((0, 2))
    assert change[1] < 1e-4 and change[2] > 1e-2


def test_a_stored_run_is_drawn_and_goes_on_from_its_checkpoint(stored, monkeypatch):
    before = pp.report("layer-depth")
    pages.assert_presentable(before)
    saved, real = [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda *args: saved.append(len(args[-1])) or real(*args))
    after = pp.layer_depth("model", seed=[0, 1], checkpoint_steps=1, **STORED_RUN).tables
    assert saved == [2] and after["training"]["step"].tolist() == [1, 2, 1, 2]
    for name in ("depth", "shift", "similarity"):
        stored_values = before.tables[name].filter(regex="^(?!.*(low|high)$)")
        assert after[name].query("seed == 0")[list(stored_values)].to_csv(index=False) == stored_values.to_csv(
            index=False
        )


def test_stored_replies_are_judged_without_asking_again(stored, monkeypatch):
    expected = pages.files(stored / "lnrs", "tables/*")
    for part in stored.glob("lnrs/parts/*"):
        if "judge" in json.loads(part.read_text())["key"]:
            part.unlink()
    monkeypatch.setattr(Endpoint, "_ask", lambda *args: pytest.fail("a stored reply was asked for again"))
    address = json.loads((stored / "lnrs/run.json").read_text())["judges"]["fair"]["base_url"]
    assert pp.lnrs_study(judge="fair", judge_base_url=address, out="lnrs").tables["lnrs"]["rs"].item() == 10 / 16
    assert pages.files(stored / "lnrs", "tables/*verdicts.csv").items() <= expected.items()


@pytest.mark.parametrize(
    ("pattern", "opening"),
    [
        ("states.safetensors", pp.load_states),
        ("direction.safetensors", pp.load_direction),
        ("layer-depth/checkpoints/*", lambda path: pp.layer_depth("model", seed=1, **STORED_RUN)),
        ("layer-depth/weights/*/tuned_layers.json", lambda path: pp.load_model(path.parent)),
        ("lnrs/run.json", lambda path: pp.report(path.parent)),
    ],
    ids=["states", "direction", "checkpoint", "tuned layers", "run"],
)
def test_a_newer_format_is_refused_by_name(stored, pattern, opening):
    [path] = stored.glob(pattern)
    if path.suffix == ".json":
        path.write_text('{"format_version": 99}')
    else:
        with safe_open(path, "numpy") as file:
            facts = {key: "99" if key == "format" else '{"format_version": 99}' for key in file.metadata()}
        safetensors.numpy.save_file({"new": np.zeros(1)}, path, facts)
    with pytest.raises(pp.PragmaprobeError, match=r"(?i)format 99\b.*upgrade"):
        opening(path)


def test_the_one_documented_path_inside_the_package_still_leads_somewhere():
    assert callable(pkgutil.resolve_name("pragmaprobe.models.batching.tree_obstacle"))
