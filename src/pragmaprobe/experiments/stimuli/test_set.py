"""The other stimuli that `probe --test` tests its probes on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pragmaprobe.analysis.tables.transfer import Transfer
from pragmaprobe.data import grouping
from pragmaprobe.data.ratings import NoRating
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.probe import ProbeSettings
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials


def load_test_set(settings: ProbeSettings, train: Materials) -> tuple[Materials, Transfer]:
    if not train.stimuli.factors:
        raise PragmaprobeError("--test tests the probes of factors; name one with --factor.")

    def load(**changes: object) -> Materials:
        options = settings.model_copy(update={"stimuli": settings.test, "factor": train.stimuli.factors, **changes})
        return load_materials(options, settings.limit, settings.sample_seed, settings.data_dir)

    try:
        # A file with a row for each response has its repeats joined only when its ratings are read.
        test = load()
    except NoRating:
        test = load(rating=[])
    for one, other in zip(train.design.factors, test.design.factors, strict=True):
        if one.levels != other.levels:
            raise PragmaprobeError(
                f"The factor {one.name!r} has the levels {', '.join(one.levels)} in {train.stimuli.name}, and "
                f"{', '.join(other.levels)} in {test.stimuli.name}; name them alike."
            )
    transfer = Transfer(train.design, test.design, _items(train.stimuli, test.stimuli))
    cells = train.design.cells
    if any(set(cells[fold.train]) != set(cells) for seed in settings.seed for fold in transfer.folds(seed)):
        raise PragmaprobeError(
            f"{test.stimuli.name} shares so many texts or contexts with {train.stimuli.name} that no rows are left to "
            "train on; give it items of its own."
        )
    return test, transfer


def transfer_notes(test: Materials, transfer: Transfer) -> Iterator[str]:
    yield f"The split 'test' trains on these stimuli, and tests on {test.stimuli.name}. {test.stimuli.credit}".strip()
    if shared := len(transfer.shared):
        yield (
            f"Items that share a text or a context with the test set: {shared}. Each of their test rows is scored by "
            "a probe that was trained without that item."
        )


def _items(train: StimulusSet, test: StimulusSet) -> np.ndarray:
    """Two files may number their items alike, so only their words can show that they have one in common."""
    rows = enumerate((*train.stimuli, *test.stimuli))
    by_words = StimulusSet("", (), tuple(replace(each, item=str(row), group="") for row, each in rows)).groups
    named = [(side, group) for side, own in enumerate((train, test)) for group in own.groups]
    return np.array(grouping.joined(by_words, named))
