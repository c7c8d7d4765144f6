from dataclasses import replace

import numpy as np
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.analysis.subspaces import mean_direction, probe_direction, rank_among_shuffles, shuffled_direction
from pragmaprobe.data.crossed import crossed_items
from pragmaprobe.data.regions import find_regions
from pragmaprobe.interventions.heads import bridged
from pragmaprobe.interventions.interchange.das import Search, Training, das
from pragmaprobe.interventions.interchange.fitting import by_fold, described, unembedding
from pragmaprobe.interventions.interchange.rows import tokenized_rows
from pragmaprobe.interventions.interchange.runner import Runner, Site, Trial, states_at
from pragmaprobe.models.engine.recording import record
from pragmaprobe.models.prompts import Prompter
from tests import mechanism, tiny

REGIONS = ("context", "text", "last")


def prepared(model, table, *, bos=False):
    stimuli = pp.load_stimuli(table, factors=["cue", "sign"])
    crossed = crossed_items(stimuli, "cue")
    rows = tokenized_rows(Prompter(model, "raw"), crossed, crossed.question, find_regions(stimuli, REGIONS), bos=bos)
    return Runner(model, record(model, rows.items, range(model.depth + 1)), crossed, crossed.folds(2, 0)), rows


@torch.no_grad()
def with_plain_hooks(model, row, source, region, layer, start=()):
    """Each row's place is found from its own text, with no code of ours."""

    def ids(text):
        return [*start, *model.tokenizer(text).input_ids]

    def prompt_and_place(own):
        text = f"{own.context}\n{own.text}"
        return ids(text + own.ask), len(ids({"context": own.context, "text": text, "last": text + own.ask}[region])) - 1

    def hooked(visit):
        if layer == 0:
            return model.blocks[0].register_forward_pre_hook(lambda _, args: visit(args[0]))
        return model.blocks[layer - 1].register_forward_hook(
            lambda _, args, out: visit(out if isinstance(out, torch.Tensor) else out[0])
        )

    (prompt, place), (other, others_place), held = prompt_and_place(row), prompt_and_place(source), []
    with hooked(lambda states: held.append(states[0, others_place].clone())):
        model.network(torch.tensor([other], device=model.device))
    with hooked(lambda states: states[0].__setitem__(place, held[0])):
        own, others = (
            tiny.plain_logprob(model.network, prompt, ids(each.answer)[len(start) :]) for each in (row, source)
        )
    return others - own


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "starcoder2"])
def test_a_whole_state_interchange_equals_plain_hooks_where_rows_differ_in_length(family):
    table = mechanism.crossed(2).assign(answer=lambda own: own["answer"].map({"K": "K", "J": "J, yes"}))
    table.loc[[2, 7], "text"] += " Yes. No."
    model, bos = tiny.model(family), family == "gpt_neox"
    runner, rows = prepared(model, table, bos=bos)
    sources = runner.crossed.sources
    assert runner.recording.has_keys == (family in tiny.TREE_FAMILIES)
    assert len(rows.answers[0][0].prompt) != len(rows.answers[sources[0]][0].prompt)
    for site in (
        Site("context", 0),
        Site("context", 2),
        Site("text", 1),
        Site("text", 3),
        Site("last", 2),
        Site("last", 3),
    ):
        [patched] = runner.patched(site, [Trial(rows)])
        for row in (0, 7):
            expected = with_plain_hooks(model, table.iloc[row], table.iloc[sources[row]], *site, [0] * bos)
            assert patched[row] == pytest.approx(expected, abs=1e-4)


def test_neither_the_layers_below_an_edit_nor_the_tokens_before_it_run(watched_by_hooks):
    model, seen = tiny.model(), []
    runner, rows = prepared(model, mechanism.crossed(40))
    for index, block in enumerate(model.blocks):
        block.mlp.register_forward_hook(lambda _, args, out, index=index: seen.append((index, args[0].shape[1])))
    [whole] = runner.patched(Site("last", 2), [Trial(rows)])
    assert {index for index, _ in seen} == {2} and sum(tokens for _, tokens in seen) == 160
    assert np.abs(whole - runner.margins(rows)).min() > 0


def test_a_recording_on_disk_and_in_small_batches_gives_the_same(monkeypatch):
    def patched():
        runner, rows = prepared(tiny.model(), mechanism.crossed(6))
        return runner.recording, runner.patched(Site("text", 1), [Trial(rows)])

    _, expected = patched()
    monkeypatch.setattr("pragmaprobe.models.engine.recording.LARGEST_IN_MEMORY", 0)
    for name in ("TILED_BUDGET", "GPU_BUDGET"):
        monkeypatch.setattr(f"pragmaprobe.models.batching.{name}", 20)
    recording, found = patched()
    assert recording.is_large
    tiny.assert_close(found, expected)


def test_a_subspace_is_fitted_without_the_items_that_it_patches():
    runner, rows = prepared(tiny.model(), mechanism.crossed(8))
    states, held_out = states_at(runner.recording, rows, Site("last", 2)), runner.folds == 0
    spoilt = states + torch.randn(states.shape) * torch.tensor(held_out)[:, None]
    assert all(len(set(runner.folds[runner.crossed.items == item])) == 1 for item in range(8))
    for method in ("mean", "probe", "shuffled"):
        before, after = (by_fold(method, each, runner.crossed, runner.folds, 0) for each in (states, spoilt))
        assert torch.equal(before[0], after[0]) and not torch.allclose(before[1], after[1], atol=1e-2)


def test_the_directions_find_a_planted_gap_and_shuffled_labels_keep_none_of_it():
    generator, labels, items = np.random.default_rng(0), np.tile([0, 1], 41), np.repeat(np.arange(41), 2)
    states = np.repeat(generator.normal(size=(41, 8)), 2, axis=0)
    assert not mean_direction(states, labels).any() and not probe_direction(states, labels).any()
    states[:, 3] += 6 * labels
    assert mean_direction(states, labels)[3] == pytest.approx(1) and probe_direction(states, labels)[3] > 0.9
    states[:, 5] += generator.normal(size=82)
    assert np.abs(shuffled_direction(states, labels, items, 0)).round(6).tolist() == np.eye(8)[5].tolist()


@pytest.mark.parametrize("rank", [1, 3])
def test_das_finds_the_subspace_that_transformer_lens_does_and_leaves_the_model_as_it_was(rank):
    lens = pytest.importorskip("transformer_lens.tools.analysis.interchange", reason="needs the interp extra")
    model = tiny.model()
    runner, rows = prepared(model, mechanism.crossed(4))
    training, everything = Training(rank, steps=12, is_constant=True), np.arange(16)
    searches = [
        Search("text", rows, everything),
        Search("last", rows, everything[:8]),
        Search("text", rows, everything),
    ]
    ours, _, twin = das(runner, 1, searches, training)
    assert all(weight.requires_grad and weight.grad is None for weight in model.network.parameters())

    bridge, width = bridged(model), max(len(own.prompt) for own, _ in rows.answers)
    ids = torch.tensor([own.prompt + (1,) * (width - len(own.prompt)) for own, _ in rows.answers], device=model.device)
    places, sources = torch.tensor(rows.tokens["text"]), runner.crossed.sources
    theirs = lens.fit_das(
        *(
            bridge,
            "blocks.0.hook_resid_post",
            ids,
            ids[sources],
            torch.tensor([other.answer[0] for _, other in rows.answers]),
        ),
        lambda batch: bridge(batch)[torch.arange(len(batch)), (batch != 1).sum(1) - 1],
        **{"base_positions": places, "source_positions": places[sources]},
        **{"rank": rank, "epochs": 3, "batch_size": 4, "lr": training.learning_rate},
    )
    for basis in (theirs.subspace.basis.detach().cpu(), twin):
        tiny.assert_close(ours @ ours.T, basis @ basis.T, 1e-3)
    assert (ours - das(runner, 1, searches[:1], replace(training, steps=1))[0]).abs().max() > 0.02


def test_the_unembedding_is_the_difference_of_the_answers_rows_through_the_final_norm():
    model = mechanism.model()
    runner, rows = prepared(model, mechanism.crossed(4))
    head, token = model.network.lm_head.weight.detach().cpu().numpy(), model.tokenizer.convert_tokens_to_ids
    expected = head[token("K")] - head[token("J")]
    assert runner.crossed.levels == ("j", "k")
    assert unembedding(runner, rows) @ expected / np.linalg.norm(expected) > 0.99


def test_a_described_subspace_keeps_its_span_and_first_points_to_the_second_meaning():
    labels, states = np.tile([0, 1], 4), torch.zeros(8, 5)
    states[1::2] = torch.tensor([-3.0, 4, 0, 7, 0])
    found = described(torch.eye(5)[:, :3], states, labels, np.array([0, 0.6, 0, 0, 0.8]))
    basis = np.array(found["basis"])
    tiny.assert_close(basis[0], [-0.6, 0.8, 0, 0, 0])
    tiny.assert_close(basis.T @ basis, np.diag([1, 1, 1, 0, 0]))
    assert found["cosine"] == pytest.approx(0.6)


def test_a_gradient_predicts_what_a_small_patch_does():
    runner, rows = prepared(tiny.model(), mechanism.crossed(10))
    site, small = Site("text", 1), 1e-2 * torch.randn(40, 32, generator=torch.Generator().manual_seed(0))
    [patched] = runner.patched(site, [Trial(rows, states=small)])
    predicted = (runner.gradients(site, rows) * runner.differences(site, rows, small)).sum(1).numpy()
    assert np.abs(patched - runner.margins(rows) - predicted).max() < 0.05 * np.abs(predicted).max()


def test_the_rank_among_shuffles_holds_its_level_where_any_direction_moves_the_answer_and_finds_a_shared_one():
    crossed = crossed_items(pp.load_stimuli(mechanism.crossed(32), factors=["cue", "sign"]), "cue")
    generator, folds, sides = np.random.default_rng(0), crossed.folds(2, 0), 2.0 * crossed.labels[:, None] - 1

    def p_value(shared):
        gaps = generator.normal(size=(32, 12)) / np.arange(1, 13) + shared * np.eye(12)[5]
        states = sides * gaps[crossed.items]
        return rank_among_shuffles(states, -states * np.arange(1, 13), crossed, folds, 0)

    assert 0.01 < np.mean([p_value(0) <= 0.05 for _ in range(200)]) < 0.09
    assert p_value(1) < 0.05
