from dataclasses import replace

import numpy as np
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.budget import Budget
from pragmaprobe.models.engine.layouts import takes_tiles
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.models.vision.encoding import Viewer, load_processor
from pragmaprobe.progress import ignore
from pragmaprobe.refgame.likelihood_listener import LikelihoodListener
from pragmaprobe.refgame.speaker import Speaker
from pragmaprobe.tuning.arms import Scope, fork, trainable
from pragmaprobe.tuning.footprint import Footprint
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import train
from tests import tiny, tiny_vision
from tests.tiny_vision import INSTRUCTION, plain_inputs, plain_logprob

CAPTIONS = ["It is cold.", "It is cold in here.", "Yes"]


@pytest.fixture(scope="module", params=tiny_vision.FAMILIES)
def model(request, tmp_path_factory):
    return pp.load_model(tiny_vision.save(tmp_path_factory.mktemp("speaker"), request.param), **tiny.EXACT)


@pytest.fixture(scope="module")
def images():
    return tiny_vision.scenes(3)


def viewing(model, **options):
    return Viewer(model, load_processor(model), INSTRUCTION, **options)


@pytest.mark.parametrize("keep", [True, False], ids=["features", "pixels"])
@torch.no_grad()
def test_listening_captions_and_states_equal_plain_passes_on_pixels(model, images, keep):
    viewer = viewing(model, keep_features=keep)
    heard = LikelihoodListener(viewer, {}).scores([(image, [*CAPTIONS, ""]) for image in images], ignore)
    expected = [[*(plain_logprob(viewer, image, caption).item() for caption in CAPTIONS), 0] for image in images]
    assert np.ptp(expected, axis=0)[:3].min() > 1e-2
    tiny.assert_close(heard, expected)

    speaker = Speaker(viewer.model, viewer.prompter, viewer.look(images))
    assert {item.image_input.encoded for item in speaker.seen} == {keep}
    for image, said, states in zip(images, speaker.captions(Sampling(6)), speaker.states(), strict=True):
        inputs = plain_inputs(viewer, image)
        written = model.network.generate(**inputs, max_new_tokens=6, do_sample=False, eos_token_id=[1, 3])
        text = model.tokenizer.decode(written[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        assert said["caption"] == " ".join(text.split())
        hidden = model.network(**inputs, output_hidden_states=True).hidden_states
        tiny.assert_close(states[:-1], torch.stack(hidden)[:-1, 0, -1].cpu())


def test_each_image_draws_its_own_random_numbers_whatever_its_batch(model, images):
    viewer, hot = viewing(model), Sampling(6, temperature=1000)
    seen = viewer.look(images)
    together = Speaker(viewer.model, viewer.prompter, seen).captions(hot)
    assert len({said["caption"] for said in together}) == 3
    assert Speaker(viewer.model, viewer.prompter, seen[1:2]).captions(hot) == together[1:2]


@pytest.mark.parametrize("objective", ["dpo", "sft"])
def test_a_step_has_the_loss_and_gradient_of_plain_passes_on_pixels(model, images, objective):
    viewer, scope = viewing(model), Scope(lora=2)
    options = tuple((*viewer.prompter.reply(caption), viewer.prompter.end_token) for caption in CAPTIONS[:2])
    pairs = [Branches(item.prompt, options, item.image_input) for item in viewer.look(images)]
    reference = score_branches(viewer.model, pairs).logprobs
    [step] = train(viewer.model, scope, TrainingJob(pairs, reference, objective, Recipe())).curve

    arm = fork(viewer.model, scope)
    plain = torch.stack(
        [
            plain_logprob(viewer, image, caption, end=True, network=arm.network)
            for image in images
            for caption in CAPTIONS[:2]
        ]
    ).view(3, 2)
    tiny.assert_close(reference, plain.detach().cpu())
    ratios = plain - plain.detach()
    dpo = -torch.nn.functional.logsigmoid(0.1 * (ratios[:, 0] - ratios[:, 1])).mean()
    loss = dpo if objective == "dpo" else -plain[:, 0].sum() / (3 * len(options[0]))
    gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(trainable(arm).values()))])
    assert (step.loss, step.grad_norm) == pytest.approx((loss.item(), gradient.norm().item()), rel=1e-3)


def test_a_special_token_in_a_caption_is_text_and_in_an_instruction_is_refused(model):
    ids = viewing(model).prompter.reply("An <image> of <|end|>")
    assert model.tokenizer.decode(ids, skip_special_tokens=True) == "An <image> of <|end|>"
    with pytest.raises(pp.PragmaprobeError, match="holds a special token"):
        Viewer(model, load_processor(model), "Describe <image>.")


def test_features_that_are_cut_short_in_the_cache_are_computed_again(model, images, cache_folder):
    [seen] = viewing(model).look(images[:1])
    whole = seen.image_input.load()
    [file] = cache_folder.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-40])
    np.testing.assert_equal(seen.image_input.load(), whole)


def test_the_estimate_of_a_step_counts_a_speaker_s_tiles_and_its_lora_s_rank(model, images):
    viewer, cpu = viewing(model), torch.device("cpu")
    job = TrainingJob(
        [Branches(item.prompt, ((5, 6), (7,)), item.image_input) for item in viewer.look(images)], [], "dpo", Recipe()
    )
    on_cpu = Footprint(viewer.model, Budget(cpu, torch.float32, None, 0), Scope(lora=2), job, torch.float32)
    on_gpu = replace(on_cpu, budget=replace(on_cpu.budget, device=torch.device("cuda")))
    cpu_kept, gpu_kept, high_rank = (
        each._kept_per_token(checkpointing=False)[0] for each in (on_cpu, on_gpu, replace(on_cpu, scope=Scope(lora=66)))
    )
    assert (cpu_kept > gpu_kept) == (model.anatomy.packs_images and takes_tiles(model, cpu))
    maps = sum(isinstance(module, torch.nn.Linear) for module in model.blocks.modules())
    assert high_rank - cpu_kept == pytest.approx(4 * 64 * maps)
