"""Which rater ranks which answers, in which order."""

from collections import Counter
from pathlib import Path

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.readers.answer_files import arm_of_each, number_of, read_answer_rows, text_of
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.progress import say
from pragmaprobe.storage import digest

GOLD = "gold"
ITEM = ["dataset", "item"]
SHEET_QUESTION = ["rater", "number"]
MOST_ANSWERS = 10


def read_candidates(source: Path, models: list[str], limit: int, seed: int) -> pd.DataFrame:
    """Each system's answer, and the gold, for at most `limit` of the questions that all systems answer."""
    columns = [*ARM, *ITEM, "cluster", "phenomenon", "question", "gold", "answer"]
    rows, read = [], read_answer_rows(source, ("item", "model", "question", "gold", "answer"))
    for row, arm in zip(read, arm_of_each(read), strict=True):
        if empty := [column for column in ("item", "model", "question", "gold") if not row.text(column)]:
            raise row.fault(f"{empty[0]!r} is empty; fill it in")
        draw = number_of(row, "seed"), number_of(row, "sample")
        rows.append(
            {column: text_of(row, column) for column in columns} | {"arm": arm, "draw": draw, "place": row.place}
        )
    answers = _first_draws(_chosen(pd.DataFrame(rows), models, source))
    systems = answers["system"].nunique()
    for faulty, fault in (
        (answers.duplicated([*ITEM, "system"]), "this model has already answered this item; remove one"),
        (
            answers.duplicated(ITEM) & ~answers.duplicated([*ITEM, "question", "gold"]),
            "this item has another question or gold in an earlier row; mend one",
        ),
        (answers["system"].str.lower() == GOLD, "the gold is added by itself; remove or rename the model 'gold'"),
    ):
        if faulty.any():
            raise PragmaprobeError(f"{answers.loc[faulty, 'place'].iloc[0]}: {fault}.")
    if systems >= MOST_ANSWERS:
        raise PragmaprobeError(
            f"Raters rank at most {MOST_ANSWERS} answers, and {source} gives {systems + 1}; use --model."
        )
    whole = answers[answers.groupby(ITEM)["system"].transform("size") == systems]
    if whole.empty:
        raise PragmaprobeError(f"No question in {source} is answered by all its models; choose some with --model.")
    if len(whole) < len(answers):
        say(f"Answers left out, as not all models answer their questions: {len(answers) - len(whole)}.")
    return _with_golds(_sample(whole, limit, seed))


def assign(candidates: pd.DataFrame, raters: int, per_question: int, seed: int) -> pd.DataFrame:
    """The key: a row for each answer on each sheet. Each question goes to the raters who have the fewest so far."""
    if per_question > raters:
        raise PragmaprobeError(f"--raters-per-question {per_question} needs as many raters; raise --raters.")
    names = [f"rater-{number:0{len(str(raters))}}" for number in range(1, raters + 1)]
    salt, load, rows = digest([seed, candidates.to_dict("list")]), Counter[str](), []
    for item, answers in candidates.groupby(ITEM, sort=False):
        for rater in sorted(names, key=lambda name: (load[name], digest([salt, item, name])))[:per_question]:
            load[rater] += 1
            # The letter keeps a spreadsheet from reading a code as a number.
            codes = ["r" + digest([salt, rater, item, system])[:12] for system in answers["system"]]
            rows.append(answers.assign(rater=rater, code=codes, turn=digest([salt, rater, item])))
    key = pd.concat(rows).sort_values(["rater", "turn", "code"], ignore_index=True)
    key["number"] = key.groupby("rater")["turn"].transform(lambda turns: pd.factorize(turns)[0] + 1)
    key["position"] = key.groupby(["rater", "number"]).cumcount() + 1
    return key[["code", "rater", "number", "position", *candidates.columns]]


def _chosen(answers: pd.DataFrame, models: list[str], source: Path) -> pd.DataFrame:
    """A system is a model, with its format and its arm where the file has several."""
    varying = [name for name in ("prompt_format", "arm") if answers.groupby("model")[name].nunique().max() > 1]
    answers = answers.assign(system=[", ".join(filter(None, row)) for row in answers[["model", *varying]].to_numpy()])
    for name in models:
        if name not in {*answers["model"], *answers["system"]}:
            raise PragmaprobeError(f"{source} has no model {name!r}; it has {'; '.join(answers['system'].unique())}.")
    return answers[answers["model"].isin(models) | answers["system"].isin(models)] if models else answers


def _first_draws(answers: pd.DataFrame) -> pd.DataFrame:
    first = answers.groupby("system")["draw"].agg(min)
    kept = answers[answers["draw"] == answers["system"].map(first)]
    if len(kept) < len(answers):
        say("Only each model's lowest seed and sample is ranked.")
    return kept


def _sample(answers: pd.DataFrame, limit: int, seed: int) -> pd.DataFrame:
    names = answers["dataset"] + "\n" + answers["item"]
    chosen = []
    for _, rows in answers.groupby("dataset", sort=False):
        chosen += list(in_turn(dict(zip(names[rows.index], rows["phenomenon"], strict=True)), seed))[:limit]
    return answers[names.isin(chosen)]


def _with_golds(answers: pd.DataFrame) -> pd.DataFrame:
    golds = answers.drop_duplicates(ITEM)
    golds = golds.assign(system=GOLD, answer=golds["gold"], **dict.fromkeys(ARM, ""))
    both = pd.concat([golds, answers], ignore_index=True)
    both["cluster"] = both["cluster"].where(both["cluster"] != "", both["item"])
    return both[["system", *ARM, *ITEM, "cluster", "question", "answer"]]
