"""Time the linear probes of `probe`'s defaults at a 7B model's shape, by our solver and by scikit-learn.

OMP_NUM_THREADS=1 python benchmarks/probe_solver.py [--model NAME]

A random linear map widens a small model's states, and keeps their correlations. Three layers stand for all.
"""

import time

import numpy as np
from pragmaprobe.experiments.probe.measures import direct_acts, tasks
from races.probes import scikit_learn_hits
from speed import chosen_model, model_options

import pragmaprobe as pp
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.probing import fit_all
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.random_init import random_init

WIDTH = 4096
BLOCKS = 32
"""Of the 33 layers, the first has nothing to fit: in a chat, all sentences have the same state there."""


def main() -> None:
    trained, stimuli = chosen_model(model_options(__doc__).parse_args()), pp.load_stimuli()
    design = crossed(stimuli.labels, stimuli.factors)
    work = list(tasks(design, 0, direct_acts(design, None)).values())
    layers = [trained.depth * sixth // 6 for sixth in (1, 3, 5)]
    print(f"{sum(len(folds) for _, folds in work)} fits a layer. CPU seconds for {BLOCKS} layers of width {WIDTH:,}:")
    untrained = random_init(trained, Placement(trained.device, trained.dtype), 0)
    for name, model in {"model": trained, "untrained": untrained}.items():
        narrow = pp.capture(model, stimuli.texts, layers=layers).values
        states = narrow @ np.random.default_rng(0).standard_normal((narrow.shape[2], WIDTH), dtype=np.float32)
        start = time.process_time()
        ours = np.array([fitted.hits(states) for fitted in fit_all("linear", states, work, design.cells)])
        middle = time.process_time()
        theirs = np.stack([scikit_learn_hits(layer, work, design.cells) for layer in states.swapaxes(0, 1)], -1)
        own, other = np.diff([start, middle, time.process_time()]) * BLOCKS / len(layers)
        differing = np.nanmean(np.abs(ours - theirs))
        print(f"{name}: ours {own:.0f}, scikit-learn {other:.0f}; {differing:.2%} of the predictions differ")


if __name__ == "__main__":
    main()
