"""The checks of the studies that tune, and of `compare`."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, FROM_CONTEXT, NO_EFFECT, Tables, rows_of, where
from pragmaprobe.findings.checks.answers import audit_checks
from pragmaprobe.findings.checks.outcomes import Check, holds, shown, tested, tested_by_layer
from pragmaprobe.findings.context import points
from pragmaprobe.findings.headlines.phrases import effects
from pragmaprobe.findings.headlines.tuning import SAME_ARM, fair_wins, main_lead_changes, main_probe_changes
from pragmaprobe.findings.training import ended_in_warmup, rising_loss

_CEILING, _LONGER = 0.95, 0.2


def depth_checks(tables: Tables) -> Iterator[Check]:
    yield _training(tables)
    yield from _gains(tables)
    tests = where(tables["contrasts"], metric="accuracy")
    if len(rivals := tests[tests["versus"] != "base"]):
        yield tested("The smaller ranges differ in accuracy from the largest.", rivals, "comparisons", None)
    yield _seeds(where(tables["contrasts"], versus="base"))
    ranges = tables["arms"].drop_duplicates(["model", "objective", "lora", "layers"])
    if ranges["layers"].nunique() > 1:
        claim = "Ranges of equal size were compared, to tell a range's place from its size."
        is_matched = ranges.duplicated(["model", "objective", "lora", "trainable_parameters"]).any()
        yield Check(claim, "passed") if is_matched else Check(claim, "not run", "Add such ranges with --window.")
    yield from audit_checks(tables)


def tuning_checks(tables: Tables) -> Iterator[Check]:
    yield _training(tables)
    yield _search(tables)
    yield from _gains(tables)
    if len(rivals := where(tables["contrasts"], metric="accuracy", objective="dpo", versus="sft")):
        check = tested("DPO is more accurate than SFT, as in the paper.", rivals, "comparisons")
        yield check._replace(detail=f"The difference is {points(rivals.iloc[0])}.") if len(rivals) == 1 else check
    yield _seeds(where(tables["contrasts"], versus="base"))
    yield _retention(tables)
    yield from audit_checks(tables)


def tune_checks(tables: Tables) -> Iterator[Check]:
    yield _training(tables)
    yield Check("The tuned model does better on unseen questions.", "not run", "Test it with evaluate or compare.")


def compare_checks(tables: Tables) -> Iterator[Check]:
    if len(rows_of(tables, "contrasts")):
        yield from _gains(tables)
    else:
        yield Check("The models answer differently.", "not run", "No questions were asked; add --test.")
    for claim, changes in (
        ("The distances changed: {} differs from the base's, in some model.", main_lead_changes(tables)),
        ("A probe reads {} better or worse than in the base, in some model.", main_probe_changes(tables)),
    ):
        if len(changes):
            check = tested_by_layer(claim.format(changes["factor"].iloc[0]), changes, None)
            caveat = " This is not corrected for the number of models." if changes["layer"].duplicated().any() else ""
            yield check._replace(detail=check.detail + caveat)
    tests = rows_of(tables, "model_contrasts")
    if len(tests) and len(rivals := tests[tests["against"].isin(tests["model"])]):
        check = tested("The tuned conditions differ from each other in some measure.", rivals, "tests", None)
        yield check._replace(outcome="passed") if check.outcome == "in part" else check
    if len(tests):
        yield _seeds(tests.assign(seeds=tests["runs"]))


def game_checks(tables: Tables, chooser: str) -> Iterator[Check]:
    """`chooser` is the listener that chose the training pairs."""
    yield _training(tables)
    yield _search(tables)
    base = where(tables["recall"], speaker="base", listener=chooser, distractors="random", k=1)
    claim = f"The base finds under {_CEILING:.0%} of the images, which leaves room for a gain."
    yield holds(claim, [base["recall"].max() < _CEILING], "", "Use a larger --pool, or harder images.")
    wins = where(fair_wins(tables), versus="base")
    own, others = where(wins, listener=chooser), wins[wins["listener"] != chooser]
    yield tested("Tuning beats the base for the listener that chose the training pairs.", own, "comparisons")
    claim = "Tuning beats the base for another listener too."
    yield tested(claim, others, "tests") if len(others) else Check(claim, "not run", "Add a --listener.")
    claim = f"Tuned captions are at most {_LONGER:.0%} longer than the base's, so that length does not explain a gain."
    advice = "A listener tends to favour longer captions."
    yield holds(claim, own["words"] <= (1 + _LONGER) * own["versus_words"], "tuned speakers", advice)
    if tables["wins"]["seed"].nunique() > 1:
        yield Check("The other seeds agree.", "not run", "These checks are of the lowest seed; wins.csv has them all.")


def _training(tables: Tables) -> Check:
    claim = "Training outlasted its warm-up, and the loss did not rise."
    if ended_in_warmup(tables["arms"]):
        return Check(claim, "failed", "It ended inside its warm-up. Train on more questions, or shorten the warm-up.")
    if rising_loss(tables["training"]):
        return Check(claim, "failed", "A loss rose. Try a lower --learning-rate, or more questions.")
    return Check(claim, "passed")


def _search(tables: Tables) -> Check:
    claim = "Each method has its best learning rate, found on other items than the test's."
    if (search := rows_of(tables, "search")).empty:
        return Check(claim, "not run", "The rate was given, and may suit one method better.")
    methods = [set(each[["objective", "lora"]].itertuples(index=False)) for each in (tables["arms"], search)]
    if methods[0] - methods[1]:
        return Check(claim, "not run", "Some methods had their rate given.")
    if search["inside_warmup"].any():
        return Check(claim, "inconclusive", "The search's trials ended inside their warm-up.")
    check = shown(claim, ~search.loc[search["chosen"], "at_an_end"], "searches")
    reason = " A chosen rate lies at an end of the search, so a better one may lie beyond it."
    return check if check.outcome == "passed" else check._replace(detail=(check.detail + reason).strip())


def _gains(tables: Tables) -> Iterator[Check]:
    tests = tables["contrasts"]
    tests = where(tests, versus="base") if "layers" in tests else tests
    accuracy = where(tests, metric="accuracy")
    yield tested("Tuning raises accuracy.", accuracy, "comparisons with the base")
    if len(gains := effects(accuracy, sign=1)):
        claim = "The gain needs the situation: it is larger than when only the options are shown."
        rest = where(tests, metric=FROM_CONTEXT).merge(gains[[each for each in (*SAME_ARM, "seeds") if each in gains]])
        yield (
            tested(claim, rest, "tests of that difference")
            if len(rest)
            else Check(claim, "not run", "For that, use a new --out.")
        )
    pairs = rows_of(tables, "pair_tests")
    if len(pairs) and len(
        pairs := pairs.merge(accuracy[[each for each in SAME_ARM if each in pairs]].drop_duplicates())
    ):
        claim = "The answers follow the context: of pairs that differ only in it, more are both right than both wrong."
        yield tested(claim, pairs, "tests")


def _seeds(tests: pd.DataFrame) -> Check:
    claim = "Training was repeated with several seeds."
    if (fewest := tests["seeds"].min()) < 2:
        return Check(claim, "not run", "With one seed, a result holds for that very training run.")
    return Check(
        claim, "passed", f"Each method has {fewest} seeds{'' if tests['seeds'].max() == fewest else ' or more'}."
    )


def _retention(tables: Tables) -> Check:
    claim = "General ability is kept."
    if (rows := rows_of(tables, "retention")).empty:
        return Check(claim, "not run", "Add --retention.")
    rows = rows[rows["layers"] != "base"]
    effect = rows["verdict"] == EFFECT
    if (fell := effect & (rows["difference"] < 0)).any():
        return Check(claim, "failed", f"It fell significantly in {fell.sum()} of {len(rows)} tests.")
    return shown(claim, effect | (rows["verdict"] == NO_EFFECT), "tests")
