from collections import Counter

import pytest

import pragmaprobe as pp
from pragmaprobe.analysis.words import words_of
from pragmaprobe.data.crossed import crossed_items
from pragmaprobe.data.datasets.crossed_sets import SETS


@pytest.mark.parametrize(("name", "design"), SETS.items())
def test_each_context_and_each_utterance_occurs_equally_under_both_meanings(name, design):
    stimuli, dev = (pp.load_stimuli(own, factors=design.crossing) for own in (name, f"{name}:dev"))
    crossed = crossed_items(stimuli, design.crossing[0])
    assert (crossed.count, len(set(dev.groups))) == (96, 24) and len(stimuli) == 96 * 2 ** len(design.crossing)
    assert not {each.context for each in stimuli.stimuli} & {each.context for each in dev.stimuli}
    for level in (lambda row: row.context, lambda row: row.text, lambda row: row.columns["ask"]):
        sides = [Counter(), Counter()]
        for row, label in zip(stimuli.stimuli, crossed.labels, strict=True):
            sides[label].update((row.group, word) for word in words_of(level(row)))
        assert sides[0] == sides[1]
    labels = {
        (row.columns[design.meaning], row.columns["answer"], row.columns["other_answer"]) for row in stimuli.stimuli
    }
    assert labels == set(zip(design.meanings, design.answers, design.other_answers, strict=True))
    assert "model-written and model-labelled" in stimuli.credit


@pytest.mark.parametrize(("name", "design"), SETS.items())
def test_each_set_passes_check_items_for_its_meaning(name, design, tmp_path):
    checks = pp.check_items(stimuli=name, factor=design.meaning, out=tmp_path).tables["checks"]
    assert checks["passes"].all() and checks["summary"].str.contains("gets 50% of unseen").sum() == 4


def test_the_requests_cross_form_with_intent_and_a_loaded_set_can_take_its_other_factors():
    stimuli = pp.load_stimuli("Indirect_Requests")
    assert stimuli.labels.value_counts(["form", "intent"]).tolist() == [192] * 4
    assert all(row.text.endswith("?") == (row.levels[0] == "interrogative") for row in stimuli.stimuli)
    crossing = SETS["indirect_requests"].crossing
    assert pp.load_stimuli(stimuli, factors=crossing).stimuli == pp.load_stimuli(stimuli.name, factors=crossing).stimuli
