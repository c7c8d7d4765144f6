import copy
import gc
import math
import os
import signal
import weakref
from typing import get_args

import pytest
import safetensors.torch
import torch
import transformers
from datasets import Dataset
from torch.multiprocessing.reductions import StorageWeakRef
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

import pragmaprobe as pp
from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.models import batching
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.tuning import checkpoints
from pragmaprobe.tuning.arms import Scope, count_trainable, fork, trainable, tunable
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.divergence import Diverged, loss_change
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.preferences import preferences
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources
from pragmaprobe.tuning.trainer import PackedTrainer, TrainingJob
from pragmaprobe.tuning.training import Callbacks, train
from tests import tiny

MIDDLE = LayerRange(2, 2)
QUESTIONS = QuestionSet(
    "three",
    (
        Question("1", "What does she mean?", ("It is cold.", "Shut the window.", "Shut the door."), 1, "It is cold."),
        Question("2", "Could you pass the salt?", ("Yes.", "No."), 0),
        Question("3", "What does he mean?", ("No.", "He wants soup.", "Yes", "Yes, the salt."), 2, "The soup is cold."),
    ),
)


def prepared(base, prompt_format="raw"):
    questions = preferences(Prompter(base, prompt_format), QUESTIONS, 200).questions
    return questions, score_branches(base, questions).logprobs


def tuned(base, layers=MIDDLE, seed=0, objective="dpo", lora=0, resources=None, callbacks=None, **recipe):
    job = TrainingJob(*prepared(base), objective, Recipe(**recipe), seed)
    return train(base, Scope(layers, lora), job, Resources(**resources or {}), Callbacks(**callbacks or {}))


def assert_same_weights(first, second, tolerance):
    for name, weight in trainable(first).items():
        tiny.assert_close(weight.detach().cpu(), trainable(second)[name].detach().cpu(), tolerance)


def changed(before, after):
    old = dict(before.network.named_parameters())
    return {name for name, weight in after.network.named_parameters() if not torch.equal(weight, old[name])}


def stock_trainer(objective, policy, base, folder):
    pairs = [
        {"prompt": f"{q.text}\nAnswer:", "chosen": f" {q.options[q.gold]}", "rejected": f" {other}"}
        for q in QUESTIONS.questions
        for other in q.options
        if other != q.options[q.gold]
    ]
    plain = {"use_cpu": tiny.DEVICE == "cpu", "bf16": False, "activation_checkpointing": False}
    plain |= {"output_dir": str(folder), "per_device_train_batch_size": len(pairs)}
    if objective == "sft":
        golds = [
            {"prompt": prompt, "completion": gold} for prompt, gold in {p["prompt"]: p["chosen"] for p in pairs}.items()
        ]
        return SFTTrainer(
            policy, SFTConfig(**plain), train_dataset=Dataset.from_list(golds), processing_class=tiny.tokenizer()
        )
    config = DPOConfig(beta=0.3, label_smoothing=0.1, loss_type={"dpo": "sigmoid"}.get(objective, objective), **plain)
    return DPOTrainer(
        policy,
        copy.deepcopy(base.network),
        config,
        train_dataset=Dataset.from_list(pairs),
        processing_class=tiny.tokenizer(),
    )


def assert_step_equals_stock(family, objective, folder):
    base = tiny.model(family)
    arm = fork(base, Scope(LayerRange(2, 3)))
    weights = list(trainable(arm).values())
    for weight in weights:
        weight.data += 0.1 * torch.randn_like(weight)
    policy = copy.deepcopy(arm.network)
    ours = PackedTrainer(
        arm, TrainingJob(*prepared(base), objective, Recipe(beta=0.3, label_smoothing=0.1)), Resources(), folder
    )
    stock = stock_trainer(objective, policy, base, folder)
    our_loss, stock_loss = (
        each.compute_loss(each.model.eval(), next(iter(each.get_train_dataloader()))) for each in (ours, stock)
    )
    assert abs(stock_loss.item() - math.log(2)) > 0.005
    tiny.assert_close(our_loss.item(), stock_loss.item(), 2e-5)
    theirs = torch.autograd.grad(stock_loss, [weight for weight in policy.parameters() if weight.requires_grad])
    largest = max(gradient.abs().max().item() for gradient in theirs)
    assert largest > 0.01
    for our_gradient, their_gradient in zip(torch.autograd.grad(our_loss, weights), theirs, strict=True):
        tiny.assert_close(our_gradient.cpu(), their_gradient.cpu(), 2e-5 * max(largest, 1))


@pytest.mark.parametrize("objective", ["dpo", "sft"])
@pytest.mark.parametrize("budget", [512, 4], ids=["one row", "several rows"])
@pytest.mark.parametrize("family", ["llama", "gemma2", "mistral", "gpt2", "bloom"])
def test_loss_and_gradients_equal_stock_trl(family, budget, objective, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "CPU_BUDGET" if tiny.DEVICE == "cpu" else "GPU_BUDGET", budget)
    assert_step_equals_stock(family, objective, tmp_path)


@pytest.mark.parametrize("objective", get_args(Objective)[2:])
def test_trls_other_losses_equal_its_own_trainers(objective, tmp_path):
    assert_step_equals_stock("llama", objective, tmp_path)


@pytest.mark.parametrize("objective", ["dpo", "sft", "ipo"])
def test_accumulation_gives_the_steps_of_a_whole_batch(objective):
    base, recipe = tiny.model(), {"objective": objective, "batch_size": 2, "epochs": 2, "learning_rate": 1e-3}
    whole, accumulated = tuned(base, **recipe), tuned(base, resources={"micro_batch_size": 1}, **recipe)
    tiny.assert_close(*([list(vars(step).values()) for step in each.curve] for each in (whole, accumulated)), 1e-3)
    assert_same_weights(whole.model, accumulated.model, 1e-4)


@pytest.mark.parametrize("family", ["llama", "opt"])
@pytest.mark.usefixtures("watched_by_hooks")
def test_activation_checkpointing_runs_blocks_again_and_changes_no_update(family):
    base, calls = tiny.model(family, attention_dropout=0.5, dropout=0.5), []
    for index, block in enumerate(base.blocks):
        block.self_attn.register_forward_pre_hook(
            lambda *_, index=index: calls.append(index) if torch.is_grad_enabled() else None
        )
    plain = tuned(base)
    assert calls == [0, 1, 2]
    saving = tuned(base, resources={"activation_checkpointing": True})
    assert calls[3:] == [0, 1, 2, 2, 1]
    assert not changed(plain.model, saving.model) and all(".layers.1." in name for name in changed(base, saving.model))


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
@pytest.mark.parametrize("objective", ["dpo", "sft"])
def test_lora_moves_only_its_range_and_leaves_the_base(family, objective):
    base = tiny.model(family)
    before = pp.capture(base, ["It is cold."], cache=False).values
    result = tuned(base, lora=2, objective=objective, learning_rate=1e-2)
    assert result.curve[0].gold_logprob_change == pytest.approx(0, abs=1e-4)
    assert sum(map(torch.numel, trainable(result.model).values())) == count_trainable(base, Scope(MIDDLE, 2))
    moved = (pp.capture(result.model, ["It is cold."], cache=False).values != before).any(axis=(0, 2))
    assert moved.tolist() == [False, False, True, True]
    assert (pp.capture(base, ["It is cold."], cache=False).values == before).all()


def test_all_weights_leave_out_an_image_encoder():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config={"model_type": "llama", "vocab_size": tiny.VOCABULARY, **sizes},
        vision_config={"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4, **sizes},
    )
    base = pp.load_model(transformers.LlavaForConditionalGeneration(config).to(tiny.DEVICE), tokenizer=tiny.tokenizer())
    arm = tuned(base, None, objective="sft").model
    assert changed(base, arm) == set(trainable(arm)) and "lm_head.weight" in trainable(arm)


def test_all_weights_means_embedding_and_head_too_and_they_stay_tied():
    base = tiny.model()
    arm = tuned(base, None, objective="sft").model
    assert changed(base, arm) == {name for name, _ in base.network.named_parameters()}
    assert arm.network.lm_head.weight is arm.network.model.embed_tokens.weight


@pytest.mark.parametrize(
    "options", [{}, {"lora": 2, "objective": "sft"}, {"layers": None, "optimizer": "rmsprop"}], ids=str
)
def test_an_interrupted_run_resumes_to_the_same_weights(options, tmp_path):
    base, steps = tiny.model(), []
    options = {"epochs": 3, "batch_size": 2, "schedule": "linear", "resources": {"checkpoint_steps": 3}, **options}

    def interrupt(share):
        steps.append(round(6 * share))
        if steps == [1, 2, 3, 4]:
            raise KeyboardInterrupt

    callbacks = {"advance": interrupt, "checkpoint": Checkpoint(tmp_path / "last.safetensors")}
    with pytest.raises(KeyboardInterrupt):
        tuned(base, callbacks=callbacks, **options)
    resumed, finished, unbroken = (tuned(base, callbacks=each, **options) for each in (callbacks, callbacks, None))
    assert steps == [1, 2, 3, 4, 4, 5, 6]
    assert not changed(resumed.model, unbroken.model) and not changed(finished.model, unbroken.model)
    assert repr(resumed.curve) == repr(unbroken.curve)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    resource = pytest.importorskip("resource")
    base, limits = tiny.model(), resource.getrlimit(resource.RLIMIT_FSIZE)
    options = {"epochs": 3, "resources": {"checkpoint_steps": 1}}
    checkpoint = Checkpoint(tmp_path / "kept/last.safetensors")

    def fill(share):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    try:
        with pytest.raises(OSError, match="Cannot write"):
            tuned(base, callbacks={"checkpoint": checkpoint, "advance": fill}, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(checkpoint.path.parent.iterdir()) == [checkpoint.path] and len(checkpoint.curve()) == 1
    assert not changed(tuned(base, callbacks={"checkpoint": checkpoint}, **options).model, tuned(base, **options).model)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_in_the_middle_of_a_save_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    base, options = tiny.model(), {"epochs": 3, "resources": {"checkpoint_steps": 1}}
    checkpoint, save = Checkpoint(tmp_path / "last.safetensors"), checkpoints.save_tensors

    def write_half_and_die(tensors, path, facts):
        path.write_bytes(checkpoint.path.read_bytes()[:5000])
        os.kill(os.getpid(), signal.SIGKILL)

    def second_save_is_killed(*arguments):
        if not checkpoint.path.exists():
            return save(*arguments)
        if not (child := os.fork()):
            try:
                safetensors.torch.save_file = write_half_and_die
                save(*arguments)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save_tensors", second_save_is_killed)
        tuned(base, callbacks={"checkpoint": checkpoint}, **options)
    assert len(list(tmp_path.iterdir())) == 2 and len(checkpoint.curve()) == 1
    assert not changed(tuned(base, callbacks={"checkpoint": checkpoint}, **options).model, tuned(base, **options).model)


def test_measuring_sees_the_weights_of_its_step_and_changes_no_training():
    base, seen = tiny.model("gpt2"), {}

    def measure(step, model):
        seen[step] = pp.capture(model, ["It is cold."], cache=False).values

    options = {"lora": 2, "warmup": 0, "learning_rate": 1e-2}
    watched = tuned(base, epochs=3, callbacks={"measure": measure, "measured_steps": {2}}, **options)
    assert not changed(watched.model, tuned(base, epochs=3, **options).model)
    assert (
        seen.pop(2) == pp.capture(tuned(base, epochs=2, **options).model, ["It is cold."]).values
    ).all() and not seen


@pytest.mark.parametrize(
    ("family", "dropout"), [("gpt2", "resid_pdrop"), ("opt", "dropout"), ("llama", "attention_dropout")]
)
def test_the_first_step_of_a_model_with_dropout_is_at_ln_2(family, dropout):
    [step] = tuned(tiny.model(family, **{dropout: 0.5})).curve
    assert step.loss == pytest.approx(math.log(2), abs=1e-5)
    assert step.reward_margin == pytest.approx(0, abs=1e-5)
    assert step.grad_norm > 0.01


@pytest.mark.parametrize("optimizer", ["adamw", "rmsprop"])
def test_one_step_changes_the_range_and_nothing_else(optimizer):
    base = tiny.model()
    result = tuned(base, warmup=0.9, optimizer=optimizer)
    assert len(result.curve) == 1
    assert changed(base, result.model) == {f"model.layers.1.{name}" for name, _ in base.blocks[1].named_parameters()}


def test_tuning_leaves_the_base_its_settings_and_its_tokenizer():
    base = tiny.model("gpt2")
    config = base.network.config.to_dict()
    tuned(base, LayerRange(1, 3))
    assert not changed(base, tiny.model("gpt2"))
    assert all(weight.requires_grad and weight.grad is None for weight in base.network.parameters())
    assert base.network.config.to_dict() == config and "forward" not in vars(base.network)
    assert base.tokenizer.pad_token is None and base.network.transformer.drop.p == 0.1


def test_a_tied_head_stays_frozen_and_the_arm_survives_saving(tmp_path):
    base = tiny.model(tie_word_embeddings=True)
    arm = tuned(base, LayerRange(3, 3), learning_rate=1e-2).model
    assert arm.network.lm_head.weight is arm.network.model.embed_tokens.weight
    assert all(name.startswith("model.layers.2.") for name in changed(base, arm))
    arm.network.save_pretrained(tmp_path)
    reloaded = pp.load_model(tmp_path, tokenizer=base.tokenizer, **tiny.EXACT)
    scores = [pp.score(model, ["It is"], [["cold"]], cache=False) for model in (arm, reloaded, base)]
    assert scores[0] == scores[1] != scores[2]


def test_no_backward_pass_reaches_below_the_range():
    base, tracked = tiny.model(), {0: [], 1: []}
    for index, seen in tracked.items():
        base.blocks[index].register_forward_hook(lambda m, args, hidden, seen=seen: seen.append(hidden.requires_grad))
    tuned(base)
    assert not any(tracked[0]) and any(tracked[1])


def test_an_arm_shares_its_frozen_weights_and_is_freed_with_its_result():
    base = tiny.model()
    result = tuned(base)
    for block, shared in ((0, True), (1, False)):
        pointers = [model.blocks[block].mlp.up_proj.weight.data_ptr() for model in (base, result.model)]
        assert (pointers[0] == pointers[1]) == shared
    weight = weakref.ref(result.model.blocks[1].mlp.up_proj.weight)
    memory = StorageWeakRef(weight().untyped_storage())
    gc.disable()
    try:
        del result
        assert weight() is None and memory.expired()
    finally:
        gc.enable()


def test_tuning_teaches_the_gold_and_a_seed_fixes_the_result():
    base, recipe = tiny.model(), {"learning_rate": 1e-2, "epochs": 15, "batch_size": 2}
    questions, reference = prepared(base)
    first, again, other = (tuned(base, LayerRange(2, 3), seed, **recipe).model for seed in (0, 0, 1))
    assert not all(scores[0] == max(scores) for scores in reference)
    assert all(scores[0] == max(scores) for scores in score_branches(first, questions).logprobs)
    assert not changed(first, again) and changed(first, other)


def test_bfloat16_does_not_round_a_small_update_away():
    base = tunable(pp.load_model(tiny.network().bfloat16(), tokenizer=tiny.tokenizer()), torch.bfloat16)
    result = tuned(base, learning_rate=5e-7)
    before, after = (model.blocks[1].mlp.up_proj.weight for model in (base, result.model))
    assert (before != after).float().mean() > 0.95
    assert result.curve[0].loss == pytest.approx(math.log(2), abs=1e-3)


def test_a_loss_that_is_not_finite_stops_the_run_says_where_and_keeps_the_last_checkpoint(tmp_path):
    base, checkpoint = tiny.model(), Checkpoint(tmp_path / "last.safetensors")
    questions, reference = prepared(base)

    def spoil(share):
        reference[1][0] = math.nan

    job = TrainingJob(questions, reference, recipe=Recipe(epochs=3))
    with pytest.raises(
        pp.PragmaprobeError, match=r"on 2-2: .* not finite at step 2 of 3. The checkpoint of step 1 is kept"
    ):
        train(base, Scope(MIDDLE), job, Resources(checkpoint_steps=1), Callbacks(spoil, checkpoint))
    assert all(weight.isfinite().all() for weight in checkpoint.weights().values())


def test_the_papers_recipe_fills_in_what_is_not_given_and_warns_of_its_long_warm_up():
    paper = Recipe(recipe="paper", batch_size=32)
    assert (paper.learning_rate, paper.optimizer, paper.batch_size) == (5e-7, "rmsprop", 32)
    assert "inside its warm-up, after 150 of its 150" in paper.warmup_warning(150) and not paper.warmup_warning(151)
    assert Recipe(recipe="paper", warmup=0.2).rising_steps(10) == 2


@pytest.mark.parametrize(("schedule", "later"), [("constant", [0.012] * 3), ("linear", [0.009, 0.006, 0.003])])
def test_the_rate_rises_over_a_share_of_the_steps_and_is_never_zero(schedule, later):
    curve = tuned(tiny.model(), epochs=6, warmup=0.34, learning_rate=0.012, schedule=schedule).curve
    assert [step.learning_rate for step in curve] == pytest.approx([0.004, 0.008, 0.012, *later])


def test_the_end_token_is_trained_on_when_it_is_also_the_pad_token():
    base = tiny.model()
    base.tokenizer.pad_token = base.tokenizer.eos_token
    questions, reference = prepared(base)
    answer = [*base.tokenizer(" Yes.").input_ids, base.tokenizer.eos_token_id]
    tiny.assert_close(reference[1][0], tiny.plain_logprob(base.network, questions[1].prompt, answer))


def test_questions_with_no_signal_are_dropped_and_counted():
    prompter = Prompter(tiny.model(), "raw")
    long_prompt = Question("1", "Why? " * 40, ("Yes.", "No."), 0)
    late_difference = Question("2", "Why?", ("Yes. " * 40 + "a", "Yes. " * 40 + "b"), 0)
    gold_twice = Question("3", "Why?", ("Yes.", "No.", "Yes."), 2)
    kept = preferences(prompter, QuestionSet("set", (long_prompt, late_difference, gold_twice)), 40)
    assert (len(kept.questions), kept.pairs, kept.too_long, kept.repeated_options) == (1, 1, 2, 1)
    assert preferences(prompter, QuestionSet("set", (long_prompt, gold_twice)), 400, 40).too_long == 1
    with pytest.raises(pp.PragmaprobeError, match="No question of set is left"):
        preferences(prompter, QuestionSet("set", (long_prompt,)), 40)


@pytest.mark.parametrize("objective", ["dpo", "sft"])
def test_the_finished_models_loss_is_the_one_that_a_further_step_would_see(objective):
    options = {"objective": objective, "warmup": 0, "learning_rate": 1e-2}
    [only], (first, second) = (tuned(tiny.model(), epochs=epochs, **options).curve for epochs in (1, 2))
    assert only.loss_change_after == pytest.approx(second.loss - first.loss, abs=1e-4)
    assert abs(only.loss_change_after) > 0.01 and math.isnan(first.loss_change_after)


def test_a_checkpoint_never_holds_a_model_that_has_diverged(tmp_path):
    checkpoint, measured = Checkpoint(tmp_path / "last.safetensors"), []
    callbacks = {"checkpoint": checkpoint, "measure": lambda step, model: measured.append(step), "measured_steps": {1}}
    with pytest.raises(pp.PragmaprobeError, match="after step 1 of 3"):
        tuned(tiny.model(), epochs=3, learning_rate=1e30, resources={"checkpoint_steps": 1}, callbacks=callbacks)
    assert not checkpoint.path.exists() and not measured


def test_small_weights_with_an_output_that_is_not_finite_have_diverged():
    base = tiny.model()
    job, arm = TrainingJob(*prepared(base)), fork(base, Scope(MIDDLE))
    arm.blocks[1].register_forward_hook(lambda module, args, hidden: hidden * math.inf)
    with pytest.raises(Diverged, match="output is not finite"):
        loss_change(arm, job, 1)
