"""Every linear probe that the probe study fits on `speech_acts`: all layers, splits, folds and control labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import pragmaprobe as pp
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.probing import fit_all
from pragmaprobe.analysis.tables.probes import direct_acts, tasks
from races.timing import Peer, Race


def probes(model: pp.Model) -> Iterator[Race]:
    stimuli = pp.load_stimuli("speech_acts")
    design = crossed(stimuli.labels, stimuli.factors)
    # In a chat, all sentences have the same state at layer 0, and there is nothing to fit.
    states = pp.capture(model, stimuli.texts, layers=range(1, model.depth + 1)).values
    work = list(tasks(design, 0, direct_acts(design, None)).values())

    def ours() -> np.ndarray:
        return np.array([fitted.hits(states) for fitted in fit_all("linear", states, work, design.cells)])

    def loop(cores: int) -> np.ndarray:
        layers = states.swapaxes(0, 1)
        return np.stack(Parallel(cores)(delayed(scikit_learn_hits)(layer, work, design.cells) for layer in layers), -1)

    fits, cores = model.depth * sum(len(folds) for _, folds in work), torch.get_num_threads()
    peers = [
        Peer("a scikit-learn loop", 10, partial(loop, 1)),
        Peer(f"the same loop, in {cores} processes", 10, partial(loop, cores)),
    ]
    yield Race(
        f"Probes, {fits:,} fits",
        ours,
        peers,
        lambda own, other: np.nanmean(np.abs(own - other)),
        (0.005, 0.005),
        runs_model=False,
    )


def scikit_learn_hits(layer: np.ndarray, work: Sequence[Any], cells: np.ndarray) -> np.ndarray:
    """At scikit-learn's own, looser, tolerance. Fits this small are fastest with one thread in each process."""
    hits = np.full((len(work), len(layer)), np.nan)
    for own, (labels, folds) in zip(hits, work, strict=True):
        for fold in folds:
            scaler, shares = StandardScaler(), 1 / np.bincount(cells[fold.train])[cells[fold.train]]
            rows = scaler.fit_transform(layer[fold.train])
            probe = LogisticRegression(max_iter=2000).fit(rows, labels[fold.train], shares / shares.mean())
            own[fold.test] = probe.predict(scaler.transform(layer[fold.test])) == labels[fold.test]
    return hits
