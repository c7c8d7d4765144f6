"""How often each interval covers the truth, and each verdict finds what is planted or claims what is not.

    python -m benchmarks.simulation [--runs 200] [--workers 2] [--only NAME]

It fails if a 95% interval covers under 92%, or a false claim is made in over 7% of the runs. Among hundreds of
cells some miss by chance, so a design with a miss gets five times the runs, the first ones included, and those decide.
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.simulations import answers, checkpoints, people, states

LEAST_COVERAGE, MOST_FALSE = 92, 7
SECOND_LOOK = 5
STUDIES = {
    answers.question_run: (answers.DESIGNS, 5),
    answers.edit_run: (answers.DESIGNS, 5),
    answers.audit_run: (answers.DESIGNS, 5),
    states.null_run: (states.DESIGNS, 5),
    states.shift_run: (states.DESIGNS, 5),
    states.probe_run: (states.DESIGNS, 1),
    states.crossover_run: (states.DESIGNS, 1),
    checkpoints.path_run: (checkpoints.DESIGNS, 1),
    people.rating_run: (people.DESIGNS, 5),
    people.rated_layers_run: (people.DESIGNS, 1),
}
"""Each study's designs, and its multiple of --runs: the quick ones get more."""


def percentages(study: Callable[[str, int], dict[str, float]], kind: str, runs: int, mapping=map) -> pd.Series:
    """Coverage is among the runs that have an interval, and NaN if none has."""
    return 100 * pd.DataFrame(mapping(partial(study, kind), range(runs)), dtype=float).mean()


def wrong(table: pd.DataFrame) -> pd.DataFrame:
    kinds = table.index.str.partition(":").get_level_values(0).to_numpy()[:, None]
    return (table.lt(LEAST_COVERAGE) & (kinds == "covers")) | (table.gt(MOST_FALSE) & (kinds == "false"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", action="append", choices=[study.__name__ for study in STUDIES])
    options, cells, faults = parser.parse_args(), 0, 0
    with ProcessPoolExecutor(options.workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        for study, (designs, multiple) in STUDIES.items():
            if options.only and study.__name__ not in options.only:
                continue
            runs, mapping = options.runs * multiple, partial(pool.map, chunksize=10)
            table = pd.DataFrame({kind: percentages(study, kind, runs, mapping) for kind in designs})
            print(f"\n{study.__name__} (% of {runs} runs)\n{table.round(1).to_string(na_rep='-')}", flush=True)
            for kind in table.columns[wrong(table).any()]:
                table[kind] = percentages(study, kind, SECOND_LOOK * runs, mapping)
                print(f"\n{kind}, in {SECOND_LOOK * runs} runs\n{table[kind].round(1).to_string()}", flush=True)
            cells += table.filter(regex="^(covers|false)", axis=0).count().sum()
            faults += wrong(table).sum(axis=None)
    print(f"\n{cells - faults} of {cells} cells hold their level.")
    sys.exit(int(faults > 0))


if __name__ == "__main__":
    main()
