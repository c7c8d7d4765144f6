import numpy as np
import pytest

from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.effects import beyond_shuffles, contrast, mean_of, share_of, shuffled_signs, slopes
from tests import mechanism


@pytest.mark.parametrize("factors", [0, 1, 2], ids=["noise from the pairs alone", "normal shuffles", "heavy tails"])
def test_a_direction_like_the_shuffled_ones_is_claimed_at_the_nominal_rate(factors):
    generator = np.random.default_rng(0)
    runs = 0.5 * generator.normal(size=(1500, 21, 16))
    if factors:
        runs += generator.normal(size=(factors, 1500, 21, 1)).prod(0)
        assert np.mean([mean_of(run[0]).low * mean_of(run[0]).high > 0 for run in runs[:200]]) > 0.4
    assert 0.03 < np.mean([beyond_shuffles([run])[1] <= 0.05 for run in runs]) < 0.065
    runs[:, 0] += 8
    assert np.mean([beyond_shuffles([run])[1] <= 0.05 for run in runs[:200]]) > 0.9


def test_effects_that_are_all_zero_are_no_evidence():
    assert np.array_equal(beyond_shuffles([np.zeros((21, 4))]), [[1], [1]])


def test_the_interval_of_a_share_covers_it():
    generator = np.random.default_rng(0)
    wholes = 0.5 + generator.exponential(size=(2000, 16))
    found = map(share_of, 0.4 * wholes + 0.3 * generator.normal(size=wholes.shape), wholes)
    assert 0.92 < np.mean([each.low < 0.4 < each.high for each in found]) < 0.97


def test_a_slope_is_that_of_least_squares_with_the_unedited_point():
    strengths, changes = np.array([0.5, 1, 4]), np.random.default_rng(0).normal(size=(3, 2))
    assert slopes(strengths, changes) == pytest.approx(np.polyfit([0, *strengths], [[0, 0], *changes], 1)[0])


def test_shuffles_keep_groups_whole_and_no_part_of_any_cells_effect():
    design = crossed(mechanism.sentences(7))
    signs = shuffled_signs(design, 0, 20)
    assert len(np.unique([*signs, *-signs], axis=0)) == 40 and np.array_equal(np.abs(signs).sum(1), [24] * 20)
    assert all(np.ptp(signs[:, design.groups == group], axis=1).max() == 0 for group in range(7))
    assert np.allclose(signs * contrast(design, design.factors[1]) @ np.eye(4)[design.cells], 0)
