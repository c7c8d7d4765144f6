"""The methods of the studies that tune."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import WITHOUT_CONTEXT, rows_of, where
from pragmaprobe.findings.methods.answers import judging, left_out
from pragmaprobe.findings.methods.draft import Draft, count, quoted, span
from pragmaprobe.findings.methods.references import SETS
from pragmaprobe.findings.methods.states import changes_inside, paths
from pragmaprobe.sentences import listed

_OPTIMIZERS = {"adamw": "AdamW without weight decay", "rmsprop": "RMSprop"}


def sweep_methods(run: Draft) -> Iterator[str]:
    yield (
        f"Following {run.authors('wu2024')}, we tuned copies of {run.models(with_precision=False)}, and compared each "
        "with the untuned base."
    )
    yield from _training(run)
    yield from _search(run, "accuracy on dev questions that are in neither the training nor the test set")
    tests = [
        f"{count(each['questions'], 'question')} of {run.data(each)}" for each in run.record["data"]["test"].values()
    ]
    yield f"We tested on {listed(tests)}, and left every test question out of training. {run.sampled()} {left_out(run)}"
    yield "All tests ran in float32."
    yield from answer_tests(run)
    if len(rivals := run.tables["contrasts"].query("versus != 'base'")):
        other = (
            "DPO was compared with SFT" if "sft" in set(rivals["versus"]) else "Ranges were compared with the largest"
        )
        yield f"{other} in the same way, under a correction of its own."
    if "audit" in run.tables:
        yield f"Each model also answered freely and greedily, in up to {run.record['max_new_tokens']} tokens."
        yield from judging(run)
    yield from _retention(run)
    stimuli = run.record["data"]["stimuli"]
    yield (
        f"Hidden states were read at the last prompt token, on {count(stimuli['sentences'], 'sentence')} of "
        f"{run.data(stimuli)}."
    )
    yield from changes_inside(run)
    yield from paths(run)
    yield run.verdicts()


def tune_methods(run: Draft) -> Iterator[str]:
    yield f"We tuned {run.models(with_precision=False)}."
    yield from _training(run)
    yield run.sampled()


def answer_tests(run: Draft) -> Iterator[str]:
    """How a tuned model's answers are set against its base's."""
    tests = run.tables["contrasts"]
    yield "An answer counts as right if the gold option has the highest mean log-probability per token."
    if WITHOUT_CONTEXT in set(tests["metric"]):
        yield "As a control, the options were also scored with no context or question before them."
    yield (
        "Changes in accuracy are paired by question, with 95% intervals from a jackknife over groups of related "
        "questions, and an exact sign-flip test that is corrected for all comparisons with the base "
        f"{run.cite('holm1979')}."
    )
    if tests["seeds"].max() > 1:
        yield (
            "Seeds were averaged by question, and an effect also needs its interval over seeds and questions to "
            "exclude zero."
        )
    else:
        yield "With one seed, the intervals do not cover the variation between training runs."


def game_methods(run: Draft) -> Iterator[str]:
    record, settings, recall = run.record, run.settings, run.tables["recall"]
    [train], [test] = (record["data"][role].values() for role in ("train", "test"))
    yield (
        f"In the referential game of {run.authors('wu2024')}, a speaker captions an image, and a listener must find "
        f"that image among distractors. The speaker was {run.models(with_precision=False)}, with its image encoder "
        "frozen."
    )
    pairing = "The best was preferred, and a random lower one rejected."
    if settings.get("pairing", "paper") != "paper":
        pairing = (
            "A higher-scored one, usually the best, was preferred to a lower one of about its length. Images whose "
            f"pair would show by its length were left out: {run.tables['data']['told_by_length'].sum()}."
        )
    yield (
        f"For each training image of {run.data(train)}, the listener {quoted(record['pairs_chosen_by'])} scored the "
        f"captions. {pairing}"
    )
    yield from _recipes(run, "image")
    yield from _search(run, "recall at 1 on dev images")
    yield (
        f"Each speaker captioned {count(test['images'], 'unseen image')} of {run.data(test)} greedily, from the "
        f"instruction {quoted(settings['instruction'])}, in up to {settings['max_new_tokens']} tokens. Each image lay "
        f"in a pool of {span(recall['pool'])}, with random distractors and with the nearest ones. The listeners were "
        f"{listed([_listener(name, record['listeners'][name]['kind']) for name in recall['listener'].unique()])}."
    )
    if "rerank" in set(recall["speaker"]):
        yield (
            f"As a further baseline, the base drew {count(settings['samples'], 'caption')}, and the first listener "
            "chose one."
        )
    yield (
        "We report recall, and the rate at which one speaker's caption scores higher than another's, with ties as a "
        f"half. Intervals are at 95% over images, and the tests of win rates are corrected {run.cite('holm1979')}."
    )
    yield run.verdicts()


def _listener(name: str, kind: str) -> str:
    ways = {
        "exact": "a rule that knows what is true of each scene",
        "likelihood": "the caption's likelihood under each image",
    }
    return f"{quoted(name)} ({ways.get(kind, 'the similarity of caption and image in CLIP')})"


def _training(run: Draft) -> Iterator[str]:
    arms = run.tables["arms"]
    trains = [
        f"{span(where(arms, train=name)['questions'])} questions of {run.data(facts)}"
        for name, facts in run.record["data"]["train"].items()
        if name in set(arms["train"])
    ]
    yield f"Training used {listed(trains)}{', each apart' if len(trains) > 1 else ''}, given {run.formats('arms')}."
    if most := arms["dropped_too_long"].max():
        yield f"Before that count, up to {count(most, 'question')} had been dropped for length."
    if (arms["objective"] != "sft").any():
        yield "Each question's gold answer was preferred to each of its other options."
    yield from _recipes(run, "question")


def _recipes(run: Draft, unit: str) -> Iterator[str]:
    for (objective, rank), arms in run.tables["arms"].groupby(["objective", "lora"], sort=False):
        recipe = run.record["recipes"][f"{objective} with LoRA of rank {rank}" if rank else objective]
        if objective == "sft":
            method = "Supervised fine-tuning (SFT)"
        else:
            name = (
                "Direct preference optimisation, or DPO"
                if objective == "dpo"
                else f"TRL's {quoted(objective)} variant of DPO"
            )
            smoothing = f" and label smoothing {recipe['label_smoothing']:g}" if recipe["label_smoothing"] else ""
            method = f"{name} {run.cite('rafailov2023')}, with beta {recipe['beta']:g}{smoothing},"
        seeds = sorted(arms["seed"].unique())
        yield (
            f"{method} trained {_scope(run, arms, recipe['lora_alpha'] or 2 * rank)}. It ran for "
            f"{count(recipe['epochs'], 'epoch')} ({span(arms['steps'])} steps of {count(recipe['batch_size'], unit)}) "
            f"under {_OPTIMIZERS[recipe['optimizer']]}, at a learning rate of {span(arms['learning_rate'], 'g')}, with "
            f"{span(arms['warmup_steps'])} steps of warm-up, a {recipe['schedule']} schedule, gradients clipped at "
            f"{recipe['max_grad_norm']:g}, and seed{'s' if len(seeds) > 1 else ''} {listed(list(map(str, seeds)))}."
        )
    for dtype, quantized in dict.fromkeys(
        (each["dtype"], each.get("quantized")) for each in run.record["models"].values()
    ):
        arithmetic = "in float32" if dtype == "float32" else f"in mixed precision ({dtype})"
        frozen = f", with the frozen weights quantised to {quantized}" if quantized else ""
        yield f"Training ran {arithmetic}{frozen}."


def _scope(run: Draft, arms: pd.DataFrame, alpha: float) -> str:
    rank, ranges = arms["lora"].iloc[0], [each for each in arms["layers"].unique() if each != "all"]
    places = ["all layers" if rank else "all weights"] if "all" in set(arms["layers"]) else []
    places += [f"blocks {listed(ranges)} (counted from 1 at the input)"] if ranges else []
    place = ", and ".join(places) + (", each in a copy of its own" if arms["layers"].nunique() > 1 else "")
    return f"LoRA adapters {run.cite('hu2022lora')} of rank {rank} and alpha {alpha:g} in {place}" if rank else place


def _search(run: Draft, criterion: str) -> Iterator[str]:
    arms, search = run.tables["arms"], rows_of(run.tables, "search")
    for objective, rank in arms[["objective", "lora"]].drop_duplicates().itertuples(index=False):
        method = objective.upper() + (f" with LoRA of rank {rank}" if rank else "")
        if len(search) and len(own := where(search, objective=objective, lora=rank)):
            rates = listed([f"{each:g}" for each in sorted(own["learning_rate"].unique())])
            yield f"The rate of {method} was chosen among {rates}, by {criterion}."
        elif len(search) or arms["objective"].nunique() > 1:
            yield f"The rate of {method} was not searched."


def _retention(run: Draft) -> Iterator[str]:
    if "retention" in run.tables:
        tasks = [
            f"{SETS[name][0]} ({run.cite(SETS[name][1])[1:-1]}; {count(facts['items'], 'item')}, {facts['shots']}-shot)"
            for name, facts in run.record["retention"].items()
        ]
        yield f"General ability was tested with the prompts of lm-eval {run.cite('gao2024')}, on {listed(tasks)}."
