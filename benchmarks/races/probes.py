"""Every linear probe that the probe study fits on `speech_acts`: all layers, splits, folds and control labels."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import pragmaprobe as pp
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.probing import fit_all
from pragmaprobe.experiments.probe.measures import direct_acts, tasks
from races.timing import Peer, Race


def probes(model: pp.Model) -> Iterator[Race]:
    stimuli = pp.load_stimuli("speech_acts")
    design = crossed(stimuli.labels, stimuli.factors)
    # In a chat, all sentences have the same state at layer 0, and there is nothing to fit.
    states = pp.capture(model, stimuli.texts, layers=range(1, model.depth + 1)).values
    work = list(tasks(design, 0, direct_acts(design, None)).values())

    def ours() -> np.ndarray:
        return np.array([fitted.hits(states) for fitted in fit_all("linear", states, work, design.cells)])

    @threadpool_limits.wrap(1, "blas")
    def loop() -> np.ndarray:
        """At scikit-learn's own, looser, tolerance. Fits this small are fastest in one thread."""
        hits = np.full((len(work), *states.shape[:2]), np.nan)
        for index, layer in enumerate(states.swapaxes(0, 1)):
            for own, (labels, folds) in zip(hits, work, strict=True):
                for fold in folds:
                    scaler, cells = StandardScaler(), design.cells[fold.train]
                    shares = 1 / np.bincount(cells)[cells]
                    rows = scaler.fit_transform(layer[fold.train])
                    probe = LogisticRegression(max_iter=2000).fit(rows, labels[fold.train], shares / shares.mean())
                    own[fold.test, index] = probe.predict(scaler.transform(layer[fold.test])) == labels[fold.test]
        return hits

    fits = model.depth * sum(len(folds) for _, folds in work)
    peers = [Peer("a scikit-learn loop", 10, loop)]
    yield Race(f"Probes, {fits:,} fits", ours, peers, lambda own, theirs: np.nanmean(np.abs(own - theirs)), 0.005)
