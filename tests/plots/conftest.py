"""Tables to draw: planted states with a known answer, and the runs that version 0.1.0 stored."""

import tarfile
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd
import pytest

import pragmaprobe as pp
from tests import planted


@pytest.fixture(scope="session")
def crossing():
    """Intent overtakes form at layer 2 in the first model, and never in the second or in the untrained one."""
    labels = planted.labels()
    states = {
        "lab/crosses": planted.states(labels, form=(6, 6, 1, 1), intent=(1, 1, 6, 6)),
        "lab/stays": planted.states(labels, form=(6, 6, 6, 6), intent=(1, 1, 1, 1), seed=1),
    }
    return pp.crossover_from_states(states, labels, untrained=planted.states(labels, form=(3, 3, 3, 3), seed=2))


@pytest.fixture(scope="session")
def probed():
    labels = planted.labels(12, frames=3)
    labels["text"] = [f"word{frame} thing{group}" for frame, group in labels[["frame", "group"]].to_numpy()]
    states = planted.states(labels, form=(3, 1), intent=(0, 3))
    return pp.probe_from_states(states, labels, untrained=planted.states(labels, form=(1, 1), seed=1))


@pytest.fixture(scope="session")
def stored():
    """Each study's tables, read as a user would read them. That version had no `surprisal`."""
    studies = defaultdict(dict)
    with tarfile.open(Path(__file__).parents[1] / "release/studies-0.1.0.tar.xz") as archive:
        for member in archive:
            if (path := PurePosixPath(member.name)).match("finished/*/tables/*.csv"):
                studies[path.parts[1]][path.stem] = pd.read_csv(archive.extractfile(member))
    means = {"model": "model", "prompt_format": "raw", "measure": "surprisal", "region": ["verb", "verb", "end", "end"]}
    means |= {"condition": ["form", "other"] * 2, "mean": [1, 2, 3, 4], "low": 0, "high": 5}
    return dict(studies) | {"surprisal": {"means": pd.DataFrame(means)}}
