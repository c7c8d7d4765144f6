"""Archive a finished and an interrupted run of every study, with their inputs, as one version makes them.

From the repository's root, with that version's source first on the path:

    PYTHONPATH=THAT_VERSION/src python -m tests.release.make_archive tests/release/studies-0.1.0.tar.xz

An archive is made once. `options.json` in it has each study's options, with names relative to the archive's root.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import openpyxl
import pandas as pd
import safetensors.torch
import torch

import pragmaprobe as pp
from pragmaprobe.models.generation.replies import ReplyStore
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.tuning.checkpoints import Checkpoint
from tests import tiny, tiny_vision
from tests.release.conftest import judge_script, study_function, write_texts
from tests.server import serving

_NARROW = {"hidden_size": 16, "intermediate_size": 24, "head_dim": 4, "max_position_embeddings": 2048}
_STOPS = {
    "layer-depth": (Checkpoint, "save", 1),
    "tuning-study": (Checkpoint, "save", 3),
    "tune": (Checkpoint, "save", 1),
    "refgame": (Checkpoint, "save", 1),
    "lnrs": (ReplyStore, "put", 60),
    "judge-audit": (RunFolder, "save_part", 1),
    "human-study": (RunFolder, "save_part", 1),
    "compare": (RunFolder, "save_part", 1),
    "evaluate": (ReplyStore, "put", 4),
}
"""The write after which a study is interrupted. The others stop after their second part."""


def options(judge_address):
    """`tune`'s rate and `intervene`'s shuffles are left out, so that a changed default shows."""
    stimuli, test, brief = {"stimuli": "sentences.csv"}, {"test": "test.jsonl"}, {"max_new_tokens": 3}
    cpu = {"device": "cpu", "dtype": "float32"}
    one, two = {"model": "model", **cpu}, {"model": ["model", "other"], **cpu}
    training = one | {"train": "train.jsonl", "batch_size": 6, "checkpoint_steps": 1}
    sweep = training | stimuli | test | {"learning_rate": 1e-2, "keep_weights": True}
    edits = {"layers": "2", "pairs": 2, "strength": 1, "least_gap": 1e-6, "window": 3, "tuned": "other"}
    edits["method"] = ["steer", "erase", "patch", "lens", "heads", "graft"]
    game = {"limit": 4, "pool": 3, "samples": 1, "lora": 2, "batch_size": 2, "objective": "dpo", "checkpoint_steps": 1}
    return {
        "layer-depth": sweep | brief | {"layers": ["2-3"], "judge": "judge"},
        "tuning-study": sweep | {"seed": 0, "checks": 2, "lora": 2},
        "tune": training,
        "crossover": two | stimuli | {"prompt_format": "chat"},
        "probe": one | stimuli,
        "compare": two | stimuli,
        "evaluate": two | test | brief | {"method": ["symbol", "sum", "generate"], "orders": 2},
        "prompting": one | test | stimuli | brief | {"method": ["simple", "cot"]},
        "lnrs": one | test | brief | {"limit": 4, "judge": "served", "judge_base_url": judge_address, "concurrency": 1},
        "judge-audit": {"judge": "judge", "limit": 4, "seed": [0, 1], **cpu},
        "human-study": {"answers": "answers.csv", "raters": 2, "raters_per_question": 2, "rankings": "returned"},
        "intervene": one | test | stimuli | brief | edits | {"train": "train.jsonl"},
        "refgame": {"model": "speaker", **cpu} | brief | game,
    }


def write_models():
    tiny.save("model", **_NARROW)
    tiny.save("other", **_NARROW, initializer_range=0.3)
    tiny.save_entailer("judge")
    tiny_vision.save("speaker")
    # Weights with few digits compress to under a half.
    for file in Path().glob("*/model.safetensors"):
        coarse = {name: each.bfloat16().to(each.dtype) for name, each in safetensors.torch.load_file(file).items()}
        safetensors.torch.save_file(coarse, file, {"format": "pt"})


def write_rankings(given):
    """As simulated raters, who rank the answers in the order shown."""
    pp.human_study(**given | {"rankings": None, "out": "export"})
    systems = pd.read_csv("export/tables/key.csv", keep_default_na=False)["system"].nunique()
    Path("returned").mkdir()
    for sheet in Path("export/sheets").glob("*.xlsx"):
        book = openpyxl.load_workbook(sheet)
        for place, row in enumerate(book.active.iter_rows(min_row=3)):
            row[4].value = place % systems + 1
        book.save(f"returned/{sheet.name}")
    shutil.rmtree("export")


def interrupt(study, given):
    owner, name, last = _STOPS.get(study, (RunFolder, "save_part", 2))
    real, calls = getattr(owner, name), count(1)

    def stopping(*arguments):
        real(*arguments)
        if next(calls) == last:
            raise KeyboardInterrupt

    with mock.patch.object(owner, name, stopping), suppress(KeyboardInterrupt):
        study_function(study)(**given, out=f"interrupted/{study}")
        raise AssertionError(f"{study} ended before it was interrupted")


def pack(archive):
    """Pages are drawn again. A base's path, which is saved as an absolute one, becomes relative."""
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for file in sorted(filter(Path.is_file, Path().rglob("*"))):
            if file.name in ("report.html", ".lock") or file.parent.name == "figures":
                continue
            content = file.read_bytes()
            if file.suffix in (".json", ".md"):
                file.write_bytes(content := content.replace(f"{Path.cwd()}/".encode(), b""))
            assert str(Path.cwd()).encode() not in content, file
            entry = tarfile.TarInfo(file.as_posix())
            entry.size = len(content)
            with file.open("rb") as opened:
                tar.addfile(entry, opened)


def main(archive):
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as os.environ["PRAGMAPROBE_CACHE"],
        chdir(folder),
        serving(judge_script) as server,
        mock.patch("pragmaprobe.runs.publishing.remembered", lambda key, draw: {}),
    ):
        studies = options(server.url)
        Path("options.json").write_text(json.dumps(studies, indent=2))
        write_models()
        write_texts(Path())
        write_rankings(studies["human-study"])
        for study, given in studies.items():
            interrupt(study, given)
            study_function(study)(**given, out=f"finished/{study}")
        pack(archive)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
