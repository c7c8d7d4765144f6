import pytest
from hypothesis import given
from hypothesis import strategies as st

import pragmaprobe as pp
from pragmaprobe.tuning.arms import Scope, fork
from pragmaprobe.tuning.layers import LayerRange, default_ranges, windows
from tests import tiny


def test_layer_1_of_twelve_is_the_first_block_alone():
    arm = fork(tiny.model(num_hidden_layers=12), Scope(LayerRange.parse("1")))
    trained = {name for name, weight in arm.network.named_parameters() if weight.requires_grad}
    assert trained == {f"model.layers.0.{name}" for name, _ in arm.blocks[0].named_parameters()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a range"),
        ("0", "count from 1"),
        ("99", "blocks are 1-12"),
        ("9-3", "backwards"),
        ("1,2", "not a range"),
    ],
)
def test_a_bad_range_is_named(text, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        LayerRange.parse(text).require_within(12, "a model")


@given(st.integers(1, 200))
def test_default_ranges_fit_any_depth_and_read_back(depth):
    ranges = default_ranges(depth)
    assert ranges and len(set(ranges)) == len(ranges)
    assert all(1 <= r.first <= r.last == depth and LayerRange.parse(str(r)) == r for r in ranges)


def test_windows_have_one_width_and_end_at_the_last_block():
    assert list(map(str, windows(30, 8))) == ["7-14", "15-22", "23-30"]
    with pytest.raises(pp.PragmaprobeError, match="1 to 30"):
        windows(30, 31)


def test_default_ranges_for_thirty_blocks():
    assert list(map(str, default_ranges(30))) == ["9-30", "17-30", "25-30"]


@given(st.text() | st.text("0123456789- ,.\N{EN DASH}\N{ARABIC-INDIC DIGIT THREE}"))
def test_any_text_is_refused_or_is_the_range_of_its_own_numbers(text):
    try:
        found = LayerRange.parse(text)
    except pp.PragmaprobeError as error:
        assert "--layers" in str(error)
    else:
        numbers = [int(part) for part in text.replace("\N{EN DASH}", "-").split("-")]
        assert 1 <= numbers[0] == found.first <= found.last == numbers[-1] and len(numbers) <= 2
