"""The tables of `compare` that set its checkpoints beside each other: by condition, by run and by step."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.intervals import proportion_interval
from pragmaprobe.analysis.tables.activations import Piece
from pragmaprobe.analysis.tables.conditions import across_seeds
from pragmaprobe.analysis.tables.dynamics import dynamics
from pragmaprobe.analysis.tables.model_contrasts import MOST_FOR_ALL_PAIRS, model_contrasts
from pragmaprobe.analysis.tables.steps import Checkpoint, by_condition, without_resamples
from pragmaprobe.data.checkpoint_names import Place
from pragmaprobe.data.tidy import WITHOUT_CONTEXT, Tables, stacked, where
from pragmaprobe.evaluation.answer_contrasts import answer_contrasts, corrected, pair_tests
from pragmaprobe.evaluation.flips import flips
from pragmaprobe.evaluation.multiple_choice import metrics
from pragmaprobe.sentences import listed

_CHECKPOINT = ["model", "run", "step", "prompt_format"]
_ACCURACIES = ("accuracy", "pair_accuracy", WITHOUT_CONTEXT)


@dataclass(frozen=True)
class Lineup:
    """Where each of a run's models stands, by the name that its parts are filed under."""

    base: str
    places: Mapping[str, Place]
    """Of all but the base."""
    conditions: Mapping[str, str]
    """By the model's name in the tables."""

    def checkpoints(self, tables: Mapping[str, Tables]) -> list[Checkpoint]:
        """Those that have `tables`, with each run's together and in the order of their steps."""
        runs = list(dict.fromkeys(place.training for place in self.places.values()))
        places = sorted(self.places.items(), key=lambda each: (runs.index(each[1].training), each[1].step or 0))
        return [
            Checkpoint(
                self.conditions[at.model], at.training, at.step, {"model": at.model, "run": at.run}, tables[name]
            )
            for name, at in places
            if name in tables
        ]

    def placed(self, table: pd.DataFrame) -> pd.DataFrame:
        """With `model`, `run` and `step` in place of a part's name."""
        places = {self.base: Place(self.base, "", None, ""), **self.places}
        columns = {
            column: table["model"].map({name: getattr(at, column) for name, at in places.items()}).astype(kind)
            for column, kind in (("model", "str"), ("run", "str"), ("step", "Int64"))
        }
        return pd.concat([pd.DataFrame(columns), table.drop(columns="model")], axis=1)

    @property
    def notes(self) -> Iterator[str]:
        every = self.checkpoints(dict.fromkeys(self.places, Tables()))
        conditions = by_condition(every)
        for name, steps in conditions.items():
            compared = [each for runs in steps.values() for each in runs]
            if left := sorted({each.step or 0 for each in every if each.condition == name and each not in compared}):
                yield f"Not every run of {name} has step {listed(list(map(str, left)))}, which the tests leave out."
        if len(conditions) > MOST_FOR_ALL_PAIRS:
            yield (
                f"With over {MOST_FOR_ALL_PAIRS} conditions, each is tested against the base and against "
                f"{next(iter(conditions))}, and against no other."
            )


def checkpoint_tables(measured: Tables, lineup: Lineup, design: Design, texts: pd.DataFrame | None) -> Tables:
    """`measured` holds each model's own tables. `texts` are those of the test questions."""
    tables = {name: lineup.placed(table) if "model" in table else table for name, table in measured.items()}
    tables = without_resamples(tables) | stacked(_paths(measured, lineup, design))
    named: Tables = {
        name: tables[name].assign(condition=tables[name]["model"].map(lineup.conditions))
        for name in ("similarity", "directions", "distance_changes", "probe_changes")
        if name in tables
    }
    if (pooled := across_seeds(named, ["condition", "step", "prompt_format", "seed"])) is not None:
        tables["conditions"] = pooled.astype({"step": "Int64"})
    if texts is not None and "answers" in measured:
        answers, is_base = tables["answers"], measured["answers"]["model"] == lineup.base
        tables["flips"] = flips(answers[~is_base], answers[is_base], _CHECKPOINT, ["prompt_format"], texts)
        tables["accuracy"] = pd.DataFrame(_accuracies(answers)).astype({"step": "Int64"})
        tables |= _last_answers(measured["answers"], lineup)
    return tables


def _by_model(tables: Tables, **view: object) -> dict[str, Tables]:
    found: dict[str, Tables] = {}
    for name, table in tables.items():
        if "model" in table:
            rows = where(table, **{column: value for column, value in view.items() if column in table})
            for model, own in rows.groupby("model", sort=False):
                found.setdefault(str(model), {})[name] = own
    return found


def _paths(measured: Tables, lineup: Lineup, design: Design) -> Iterator[Piece]:
    for view in measured["similarity"][["prompt_format", "seed"]].drop_duplicates().to_dict("records"):
        tables = _by_model(measured, **view)
        base = tables.get(lineup.base, {})
        checkpoints = [each for each in lineup.checkpoints(tables) if "similarity" in each.tables]
        if stepped := [each for each in checkpoints if each.step is not None]:
            yield "dynamics", _in_view(dynamics(base, stepped), view, 3)
        if len(found := model_contrasts(lineup.base, base, checkpoints, design, view["seed"])):
            yield "model_contrasts", _in_view(found.rename(columns={"condition": "model"}), view, 2)


def _in_view(table: pd.DataFrame, view: Mapping[object, object], place: int) -> pd.DataFrame:
    return pd.DataFrame({**table.iloc[:, :place], **view, **table.iloc[:, place:]})


def _accuracies(answers: pd.DataFrame) -> Iterator[dict[str, object]]:
    keys = [*_CHECKPOINT, "dataset"]
    for values, own in answers.groupby(keys, sort=False, dropna=False):
        for metric in (metric for metric in metrics(own) if metric.name in _ACCURACIES):
            level = asdict(proportion_interval(metric.values, metric.clusters))
            yield dict(zip(keys, values, strict=True)) | {"metric": metric.name, "n": len(metric.values)} | level


def _last_answers(answers: pd.DataFrame, lineup: Lineup) -> Tables:
    """Each condition at its last step, against the base."""
    rows, tested = [], []
    for (prompt_format, dataset), own in answers.groupby(["prompt_format", "dataset"], sort=False):
        tables = _by_model({"answers": own})
        base = tables[lineup.base]["answers"]
        tested.append(base.assign(step=None, run=""))
        for condition, steps in by_condition(lineup.checkpoints(tables)).items():
            step, runs = list(steps.items())[-1]
            key = {"model": condition, "step": step, "prompt_format": prompt_format, "versus": "base"}
            found = answer_contrasts({each.run: each.tables["answers"] for each in runs}, {None: base})
            rows += [key | {"dataset": dataset} | row for row in found]
            tested += [each.tables["answers"].assign(model=condition, step=step, run=each.run) for each in runs]
    if not rows:
        return {}
    contrasts = pd.DataFrame(rows)
    pairs = pair_tests(pd.concat(tested), ["model", "step", "prompt_format", "dataset"], "run")
    found_tables = {"contrasts": corrected(contrasts, contrasts["versus"] == "base"), **pairs}
    return {name: table.astype({"step": "Int64"}) for name, table in found_tables.items()}


def distinct_runs(places: Mapping[str, Place], weights: Mapping[str, str]) -> tuple[dict[str, Place], list[str]]:
    """Join the runs of a model that are one training under two names, as they would pass for two seeds.

    Those share a checkpoint's weights, and differ at no step. `weights` holds the hashes of the trained checkpoints.
    """
    runs: dict[tuple[str, str], dict[int | None, str]] = {}
    for name, at in sorted(places.items(), key=lambda each: not each[1].run):
        runs.setdefault((at.model, at.run), {})[at.step] = name
    kept: dict[tuple[str, str], dict[int | None, str]] = {}
    joined, notes = dict(places), []

    def is_same(own: Mapping[int | None, str], other: Mapping[int | None, str]) -> bool:
        ours, theirs = ({step: weights.get(name) for step, name in run.items()} for run in (own, other))
        agree = all(ours[step] == theirs[step] for step in ours.keys() & theirs.keys())
        return agree and bool(set(ours.values()) & set(theirs.values()) - {None})

    for (model, run), own in runs.items():
        twin = next((other for (name, _), other in kept.items() if name == model and is_same(own, other)), None)
        if twin is None:
            kept[model, run] = own
            continue
        first = joined[next(iter(twin.values()))]
        notes.append(f"Of {model}, {run or 'the first model'} has the weights of {first.run}, and counts as that run.")
        for step, name in own.items():
            del joined[name]
            if step is not None:
                # Of two copies the later stays, which may have been asked more.
                joined.pop(twin.get(step, name), None)
                twin[step], joined[name] = name, replace(first, step=step)
    # The order in which the models were given decides which is set against which.
    return {name: joined[name] for name in places if name in joined}, notes
