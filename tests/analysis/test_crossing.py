import numpy as np
import pytest

from pragmaprobe.analysis.crossing import Crossover, describe, find_crossover
from pragmaprobe.analysis.resampling import Curve


def curve(*values):
    """With a standard error of 1 at each layer."""
    return Curve(np.array(values, dtype=float), np.random.default_rng(0).normal(size=(1, 1000, len(values))), (99.0,))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((np.nan, -9, -1, 1, 9), Crossover(3, 2, 4, None)),
        ((-9, 9, 9, -9), Crossover(1, 1, 1, 3)),
        ((-9, 9, -9, 9), Crossover(3, 3, 3, None)),
        ((-1, -1, 9, 9), None),
        ((-9, -9, 1, 1), None),
        ((9, 9, -9, -9), None),
    ],
)
def test_a_claim_needs_the_band_below_zero_and_later_above_it(values, expected):
    assert find_crossover(curve(*values), range(len(values))) == expected


def test_layers_keep_their_numbers_where_only_some_were_captured():
    assert find_crossover(curve(-9, 1, 9), [4, 8, 12]) == Crossover(8, 5, 12, None)
    assert describe(curve(-9, 9, 9), [4, 8, 12]).layer == 8


def test_resamples_with_no_crossover_are_counted_and_leave_the_interval_open():
    found = describe(curve(np.nan, -9, 9, 0.01), range(4))
    assert (found.layer, found.low, found.high) == (2, 2, None)
    assert found.share_without == pytest.approx(0.5, abs=0.05)
