"""A small seeded sample of `benchmarks/simulation.py`, whose limits are too tight for so few runs."""

import pandas as pd
import pytest
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from benchmarks.simulation import percentages, wrong
from benchmarks.simulations import answers, checkpoints, people, states

SAMPLES = [
    *((answers.question_run, design, 60) for design in answers.DESIGNS),
    (answers.edit_run, "heavy tails", 40),
    (answers.audit_run, "equal groups", 100),
    *(
        (study, design, 30)
        for study in (states.null_run, states.shift_run)
        for design in ("unequal groups", "few groups")
    ),
    (states.probe_run, "repeated rows", 15),
    (states.probe_run, "heavy tails", 15),
    (states.crossover_run, "unequal groups", 12),
    (states.crossover_run, "heavy tails", 15),
    (checkpoints.path_run, "seeds differ in one way", 10),
    (people.rating_run, "equal groups", 40),
    (people.rated_layers_run, "few groups", 20),
]


@pytest.mark.parametrize(("study", "design", "runs"), SAMPLES, ids=lambda value: getattr(value, "__name__", value))
def test_intervals_cover_and_false_claims_are_rare(study, design, runs):
    with threadpool_limits(1):
        found = percentages(study, design, runs)
    unlucky = 100 * binom.ppf(0.999, runs, 0.05) / runs
    errors = pd.concat([100 - found.filter(regex="^covers"), found.filter(regex="^false")]).dropna()
    assert len(errors) and errors[errors > unlucky + 1e-9].empty
    assert found.filter(regex="^finds: a (planted|good)").gt(50).all()


def test_the_sweep_fails_on_a_narrow_interval_or_too_many_false_claims():
    table = pd.DataFrame([[91, 92], [8, 7], [0, 100]], index=["covers: a", "false: b", "finds: c"])
    assert wrong(table).to_numpy().tolist() == [[True, False], [True, False], [False, False]]
