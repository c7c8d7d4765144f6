import numpy as np
import pytest

import pragmaprobe as pp
from pragmaprobe.analysis.design import crossed
from tests import planted


def test_letter_case_and_spacing_make_no_new_level():
    design = crossed({" Mood": ["Irony", "irony ", "Plain  talk", "plain talk"]})
    [factor] = design.factors
    assert (factor.name, factor.levels, factor.codes.tolist()) == ("mood", ("irony", "plain talk"), [0, 0, 1, 1])


def test_an_accent_is_the_same_however_it_is_encoded():
    design = crossed({"tone": ["\u00e9", "e\u0301", "e"], "group": ["\u00e9", "e\u0301", "e"]})
    assert design.factors[0].codes.tolist() == design.groups.tolist() == [1, 1, 0]


def test_without_groups_each_row_is_its_own():
    assert crossed(planted.unbalanced([2, 1, 1, 1])).groups.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (planted.unbalanced([3, 0, 2, 0]), "the factor 'intent' has only one level, 'assertive' in 5"),
        (planted.unbalanced([3, 0, 2, 2]), "the cell with form 'declarative' and intent 'request' is empty"),
        ({"form": ["a", "b", None, "a"]}, "'form' is empty at index 2"),
        ({"form": ["a", "b"], "intent": ["a"]}, "equal length"),
        ({"form": np.arange(65)}, "65 cells are more than the limit of 64"),
        ({"form": np.arange(100_001) % 2}, "100,001 rows are past the limit of 100,000"),
        ({"group": [1, 2]}, "need one column for each of"),
    ],
)
def test_a_design_that_cannot_be_measured_gets_a_message_that_names_the_cause(labels, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        crossed(labels)
