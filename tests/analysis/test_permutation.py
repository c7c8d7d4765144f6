import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.permutation import null, permuted_cells
from tests import planted


def test_labels_move_only_within_a_group_and_the_other_factor():
    design = crossed(planted.labels())
    cells = permuted_cells(design, design.factors[1], 0)
    assert (np.sort(cells.reshape(-1, 20, 4)) == np.arange(4)).all() and (cells // 2 == design.factors[0].codes).all()
    assert np.mean(cells[1:] != cells[0]) == pytest.approx(0.5, abs=0.02)


def test_groups_with_one_label_trade_it_whole():
    design = crossed(pd.DataFrame({"mood": np.repeat([0, 1], 12), "group": np.arange(24) // 3}))
    cells = permuted_cells(design, design.factors[0], 0).reshape(-1, 8, 3)
    assert (cells == cells[..., :1]).all() and (cells.sum((1, 2)) == 12).all()
    assert len(np.unique(cells, axis=0)) == 70


def test_on_one_layer_the_p_value_is_that_of_the_exact_permutation_test():
    design = crossed({"mood": np.repeat([0, 1], 6)})
    layer = np.random.default_rng(3).normal(size=(12, 1)) + design.cells[:, None]
    exact = stats.permutation_test(
        (layer[:6, 0], layer[6:, 0]), lambda a, b: abs(a.mean() - b.mean()), alternative="greater"
    )
    cells = permuted_cells(design, design.factors[0], 0, 20_000)
    for padded in (layer, np.pad(layer, [(0, 0), (0, 30)])):
        assert null([padded], design, design.factors[0], cells).p == pytest.approx([exact.pvalue], abs=0.01)


def test_the_null_finds_the_planted_layer_and_no_other():
    table = planted.labels(30)
    design, states = crossed(table), planted.states(table, 5, [0, 0, 2, 0])
    found = null(states.swapaxes(0, 1), design, design.factors[1], permuted_cells(design, design.factors[1], 0))
    assert (found.p < 0.05).tolist() == [False, False, True, False]


def test_repeating_rows_changes_no_p_value():
    table = planted.labels(8)
    states = planted.states(table, 5, [0, 1, 2])

    def p(rows):
        design = crossed(table.iloc[rows])
        layers = (states[rows] - states[rows].mean(0)).swapaxes(0, 1)
        return null(layers, design, design.factors[1], permuted_cells(design, design.factors[1], 0)).p

    once = np.arange(len(table))
    assert p(once)[0] > 0.05
    assert p(once.repeat(5)) == pytest.approx(p(once))
    assert p(once.repeat(np.where(table["intent"] == "request", 3, 1))) == pytest.approx(p(once))
