"""The pairs and the sentences of a study, each split into groups to fit on and groups to hold out."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.catalogue import example_source, load_questions
from pragmaprobe.data.pairs import Pair, drawn, pairs_of
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import ci_columns
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.experiments.intervene import InterveneSettings
from pragmaprobe.experiments.options import StimulusOptions
from pragmaprobe.experiments.stimuli.materials import load_materials
from pragmaprobe.interventions.effects.materials import FEWEST_PAIRS, Pairs, Sentences
from pragmaprobe.interventions.examples import oriented
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.runs.provenance import describe_data
from pragmaprobe.runs.training_questions import TrainingQuestions


def load_sentences(settings: InterveneSettings) -> Sentences:
    def halves(options: StimulusOptions) -> tuple[StimulusSet, StimulusSet, dict[str, Any]]:
        loaded = load_materials(options, settings.limit, settings.sample_seed, settings.data_dir)
        whole = loaded.stimuli
        train = whole.sample(len(whole) // 2, seed=settings.sample_seed)
        rest = replace(whole, stimuli=tuple(sorted(set(whole.stimuli) - set(train.stimuli), key=whole.stimuli.index)))
        return (
            train,
            rest,
            loaded.describe() | {"levels": [oriented(factor.levels) for factor in loaded.design.factors]},
        )

    train, held_out, facts = halves(settings)
    default = StimulusOptions()
    form, _, form_facts = (train, held_out, facts) if len(train.factors) > 1 else halves(default)
    return Sentences(train, held_out, form, {"intent": facts, "form": form_facts})


def load_pairs(source: str, settings: InterveneSettings, trained: TrainingQuestions | None = None) -> Pairs:
    """A direction may be fitted on a model's training questions, but is never tested on them."""
    test = load_questions(source, data_dir=settings.data_dir)
    require_untemplated(test)
    pairs = pairs_of(test)
    other = settings.train or example_source(source)
    if other is None or (other == source and not example_source(source)):
        fitted = {pairs[index].group for index in drawn(pairs, len(pairs) // 2, settings.sample_seed)}
        train = replace(test, name=f"half of {source}", questions=tuple(q for q in test.questions if q.group in fitted))
        test = replace(test, questions=tuple(q for q in test.questions if q.group not in fitted))
    else:
        train = load_questions(other, split="train", data_dir=settings.data_dir)
    _require_apart(train, test)
    require_untemplated(train)
    unseen = (trained or TrainingQuestions()).unseen(test, settings.limit, settings.sample_seed, whole_groups=True)
    train, test = train.sample(settings.limit, settings.sample_seed), unseen.questions
    facts = describe_data(test) | {"train": describe_data(train)}
    return Pairs(source, _enough_pairs(train), _enough_pairs(test), facts, unseen.left_out)


def read_depth_sweep(folder: Path, conditions: Collection[tuple[str, ...]]) -> pd.DataFrame:
    """The rows of the tuned arms, in any of these conditions: a model, a format and a set."""
    path, key = folder.expanduser() / "tables" / "depth.csv", ["model", "prompt_format", "dataset"]
    if not path.is_file():
        raise PragmaprobeError(f"--depth-run {folder} has no tables/depth.csv; name a finished layer-depth run.")
    table = pd.read_csv(path, dtype=dict.fromkeys(["layers", "train", *key], str))
    if missing := {*ARM, *key, "metric", "n", *ci_columns("difference")} - set(table):
        raise PragmaprobeError(f"{path} has no column {min(missing)!r}; run that layer-depth command again.")
    wanted = pd.MultiIndex.from_frame(table[key]).isin(list(conditions)) & (table["layers"] != "base")
    if not (rows := table[wanted & table["metric"].isin(["accuracy", "margin"])]).size:
        model, prompt_format, dataset = min(conditions)
        raise PragmaprobeError(
            f"--depth-run {folder} did not test {model} on {dataset} in the {prompt_format} format; name one that did."
        )
    return rows.reset_index(drop=True)


def _require_apart(train: QuestionSet, test: QuestionSet) -> None:
    fitted = {question.key for question in train.questions}
    if shared := [question.item for question in test.questions if question.key in fitted]:
        raise PragmaprobeError(
            f"{len(shared)} questions of {test.name}, such as {excerpt(shared[0])}, are also in {train.name}. Give "
            "--train and --test different groups."
        )


def _enough_pairs(questions: QuestionSet) -> list[Pair]:
    if (count := len(pairs := pairs_of(questions))) < FEWEST_PAIRS:
        raise PragmaprobeError(
            f"Fitting and testing each need {FEWEST_PAIRS} pairs, and {questions.name} gives {count}. Add pairs, or "
            "raise --limit."
        )
    return pairs
