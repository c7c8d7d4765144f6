"""Set our interchanges against the figures that CausalGym (Arora, Jurafsky and Potts 2024) gives for pythia-160m.

python benchmarks/causalgym.py TEMPLATES.json [TASK ...] [--method METHOD ...] [--test-items 50]

The file is data/templates/syntaxgym.json of github.com/aryamanarora/causalgym. The published figures are from a third
party's transcription of the paper's appendix.
"""

import argparse
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from speed import show

import pragmaprobe as pp
from pragmaprobe.data.crossed import crossed_items
from pragmaprobe.data.regions import find_regions
from pragmaprobe.interventions.interchange.das import Search, Training, das
from pragmaprobe.interventions.interchange.fitting import fitted
from pragmaprobe.interventions.interchange.rows import tokenized_rows
from pragmaprobe.interventions.interchange.runner import Runner, Site, Trial, states_at
from pragmaprobe.models.engine.recording import record
from pragmaprobe.models.prompts import Prompter

METHODS = ("whole", "mean", "probe", "das")
PUBLISHED = {"filler_gap_obj": (4.09, 4.07, 4.09, 10.14), "npi_any_subj-relc": (2.74, 2.57, 2.57, 8.09)}
TRAIN = 200
"""Items, each of which gives a pair in both directions."""


def items_of(task: dict, count: int) -> tuple[pd.DataFrame, list[str]]:
    """Distinct items, with a column for each slot of the template and for each run of fixed words."""
    pieces = [piece.strip() for piece in re.split(r"(\{\w+\})", task["templates"][0]) if piece.strip()]
    regions, generator = [f"region_{index}" for index in range(len(pieces))], np.random.default_rng(0)
    others = {name: words for name, words in task["variables"].items() if name != task["label"]}
    fillings: dict[tuple, None] = {}
    while len(fillings) < count:
        fillings[tuple(generator.choice(words) for words in others.values())] = None
    rows = []
    for item, filling in enumerate(fillings):
        for kind, [word] in task["variables"][task["label"]].items():
            slots = dict(zip(others, filling, strict=True)) | {task["label"]: word}
            answer = " " * task["result_prepend_space"] + task["labels"][kind][0]
            words = {region: piece.format(**slots) for region, piece in zip(regions, pieces, strict=True)}
            rows.append({"item": item, "kind": kind, "answer": answer, **words})
    return pd.DataFrame(rows), regions


def scores(model: pp.Model, task: dict, methods: list[str], test_items: int) -> np.ndarray:
    """For each method, the largest log odds over the regions, averaged over the layers."""
    table, regions = items_of(task, TRAIN + test_items)
    stimuli, layers = pp.load_stimuli(table, factors="kind", regions=regions), range(1, model.depth + 1)
    halves = [replace(stimuli, stimuli=own) for own in (stimuli.stimuli[: 2 * TRAIN], stimuli.stimuli[2 * TRAIN :])]
    crossed = [crossed_items(half, "kind") for half in halves]
    train_rows, test_rows = (
        tokenized_rows(Prompter(model, "raw"), own, own.question, find_regions(own.stimuli, regions), bos=True)
        for own in crossed
    )
    recording = record(model, train_rows.items + test_rows.items, layers)
    train, test = (Runner(model, recording, own, np.zeros(len(own), dtype=int)) for own in crossed)
    found = []
    for layer in layers:
        sites = [Site(region, layer) for region in regions if train.can_matter(Site(region, layer), train_rows)]
        searches = [Search(site.region, train_rows, np.arange(2 * TRAIN)) for site in sites]
        searched, odds = das(train, layer, searches, Training()) if "das" in methods else [None] * len(sites), []
        for site, subspace in zip(sites, searched, strict=True):
            states = states_at(recording, train_rows, site)
            bases = {each: [fitted(each, states, train.crossed, slice(None), 0)] for each in ("mean", "probe")}
            trials = [Trial(test_rows, (bases | {"das": [subspace]}).get(method)) for method in methods]
            odds.append(np.mean(test.patched(site, trials) - test.margins(test_rows), axis=1))
        found.append(np.max(odds, axis=0))
    return np.mean(found, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--test-items", type=int, default=50)
    options = parser.parse_args()
    tasks, model = json.loads(options.templates.read_text()), pp.load_model("EleutherAI/pythia-160m", dtype="float32")
    show("Task", *options.method)
    show(*["---"] * (1 + len(options.method)))
    for name in options.tasks:
        published = [PUBLISHED[name][METHODS.index(method)] for method in options.method]
        both = zip(scores(model, tasks[name], options.method, options.test_items), published, strict=True)
        show(name, *(f"{ours:.2f} ({theirs:.2f}, {ours / theirs - 1:+.0%})" for ours, theirs in both))


if __name__ == "__main__":
    main()
