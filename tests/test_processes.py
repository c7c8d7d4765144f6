"""Two real processes on the CPU, started as a user would start them."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import pragmaprobe as pp
from tests import tiny
from tests.models.test_compact import published

# A batch of 3 leaves the processes unequal shares, and the last batch leaves one of them nothing.
STUDIES = """
import pragmaprobe as pp
from pragmaprobe.models import batching

def run(model, out):
    batching.CPU_BUDGET = batching.TILED_BUDGET = 64
    options = {"model": model, "limit": 10, "device": "cpu"}
    recipe = {"batch_size": 3, "learning_rate": 1e-3}
    pp.tune(**options, **recipe, checkpoint_steps=2, out=f"{out}/dpo")
    sparing = {"lora": 2, "micro_batch_size": 1, "activation_checkpointing": True}
    pp.tune(**options, **recipe, **sparing, objective="sft", out=f"{out}/sft")
    pp.tune(**options, **recipe, objective="ipo", layers="2", out=f"{out}/ipo")
    answering = {"limit": 12, "free_answers": True, "max_new_tokens": 2}
    pp.layer_depth(**options | answering, **recipe, layers="2-3", out=f"{out}/depth")
"""
LAUNCHED = """
import json, os, sys
from pragmaprobe import storage
from pragmaprobe.models.engine import engine
from pragmaprobe.runs import publishing

publishing.remembered = lambda key, draw: {}
model, out = sys.argv[1:]
seen = {"batches": 0, "writes": 0}
def count(name, real):
    def counted(first, *rest):
        seen[name] += name == "batches" or str(first).startswith(out)
        return real(first, *rest)
    return counted
storage.replacing = count("writes", storage.replacing)
del os.environ["ACCELERATE_USE_FSDP"]
run(model, out)
forward, engine.forward = engine.forward, count("batches", engine.forward)
with pp.across_processes("cpu"):
    loaded = pp.load_model(model, device="cpu")
    seen["states"] = pp.capture(loaded, TEXTS, prompt_format="raw", cache=False).values.tolist()
    try:
        pp.capture(loaded, ["Rank " + os.environ["RANK"]])
    except pp.PragmaprobeError as error:
        seen["refusal"] = str(error)
engine.forward = forward

# accelerate keeps FSDP for GPUs, though torch can shard on CPUs.
from accelerate.state import AcceleratorState, DistributedType
from pragmaprobe.tuning import checkpoints, training

start, save = AcceleratorState.__init__, checkpoints.Checkpoint.save
def start_sharded(self, *arguments, fsdp_plugin=None, **options):
    start(self, *arguments, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin:
        self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
def save_and_stop_once(self, optimizer, weights, curve):
    save(self, optimizer, weights, curve)
    seen.setdefault("saved", []).append([len(curve), *{type(each).__name__ for each in weights.values()}])
    if len(seen["saved"]) == 1:
        raise InterruptedError
AcceleratorState.__init__, checkpoints.Checkpoint.save = start_sharded, save_and_stop_once
os.environ["ACCELERATE_USE_FSDP"], training.asks_for_fsdp = "true", lambda: False
try:
    run(model, f"{out}-sharded")
except InterruptedError:
    run(model, f"{out}-sharded")
json.dump(seen, open(f"{out}-{os.environ['RANK']}.json", "w"))
"""
LAUNCH_FILES = Path(__file__).parents[1] / "experiments/launch"
TEXTS = [f"{number} is cold in here, and could you shut the window?" for number in range(30)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    model = published(folder / "model", max_position_embeddings=1024)
    (folder / "script.py").write_text(f"{STUDIES}\nTEXTS = {TEXTS!r}\n{LAUNCHED}")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["-m", "accelerate.commands.launch", "--config_file", LAUNCH_FILES / "fsdp.yaml"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PRAGMAPROBE_CACHE": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, *launch, folder / "script.py", model, folder / "two"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(folder / "other-cache"))
        patch.setattr("pragmaprobe.models.batching.CPU_BUDGET", 64)
        patch.setattr("pragmaprobe.models.batching.TILED_BUDGET", 64)
        exec(STUDIES, names := {})
        names["run"](model, folder / "one")
    return folder


@pytest.fixture(params=["two", "two-sharded"], ids=["DDP", "FSDP"])
def sides(folder, request):
    return folder / "one", folder / request.param


def assert_same_table(sides, name):
    pd.testing.assert_frame_equal(*(pd.read_csv(side / name) for side in sides), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("run", ["dpo", "sft", "ipo"])
def test_two_processes_equal_one_at_the_same_global_batch(sides, run):
    assert_same_table(sides, f"{run}/tables/training.csv")
    one, two = (load_file(next((side / run).glob("model/*.safetensors"))) for side in sides)
    torch.testing.assert_close(one, two, atol=1e-4, rtol=0)


@pytest.mark.parametrize("table", ["depth", "shift", "similarity", "free_answers"])
def test_a_sweep_in_two_processes_equals_one_in_one(sides, table):
    assert_same_table(sides, f"depth/tables/{table}.csv")


def test_the_sharded_runs_held_shards_and_the_first_resumed_from_its_checkpoint(folder):
    steps, kinds = zip(*json.loads((folder / "two-0.json").read_text())["saved"], strict=True)
    assert steps[:2] == (2, 4) and set(kinds) == {"DTensor"}


def test_capture_is_split_and_only_the_first_process_writes(folder):
    first, second = (json.loads((folder / f"two-{rank}.json").read_text()) for rank in (0, 1))
    assert first["writes"] > 0 == second["writes"]
    assert second["batches"] > 1 and first["batches"] - second["batches"] in (0, 1)
    alone = pp.capture(pp.load_model(folder / "model", device="cpu"), TEXTS, prompt_format="raw").values
    for seen in (first, second):
        tiny.assert_close(seen["states"], alone)
        assert "different inputs" in seen["refusal"]
