import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pragmaprobe.models.engine.tree import count_nodes, grow, split_into_trees

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1, max_size=12)


@given(sequences)
def test_each_distinct_prefix_is_one_node_that_sees_just_its_ancestors(batch):
    tree = grow(batch)
    prefixes = {ids[:stop] for ids in batch for stop in range(1, len(ids) + 1)}
    assert len(tree.tokens) == count_nodes(batch) == len(prefixes)
    visible = tree.visibility()
    for ids, path in zip(batch, tree.paths, strict=True):
        assert tuple(tree.tokens[path]) == ids
        assert list(tree.positions[path]) == list(range(len(ids)))
        for depth, node in enumerate(path):
            assert list(np.flatnonzero(visible[node])) == list(path[: depth + 1])


@given(sequences, st.integers(1, 20))
def test_splitting_keeps_every_sequence_once_and_within_the_budget(batch, budget):
    groups = split_into_trees(batch, budget)
    assert sorted(index for group in groups for index in group) == list(range(len(batch)))
    for group in groups:
        assert len(group) == 1 or count_nodes([batch[index] for index in group]) <= budget
