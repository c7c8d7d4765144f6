"""Three arms of DPO. All sides take the same tokens in the same steps, and must have the same loss at each."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import DPOConfig, DPOTrainer

import pragmaprobe as pp
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.scoring import as_items
from pragmaprobe.tuning.arms import Scope
from pragmaprobe.tuning.layers import LayerRange, default_ranges
from pragmaprobe.tuning.passes import batches
from pragmaprobe.tuning.preferences import preferences
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.reference import reference
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import train
from races.timing import Peer, Race, costs, largest_gap

QUESTIONS = 24
RECIPE = Recipe(warmup=0)


def sweep(model: pp.Model, count: int = QUESTIONS) -> Iterator[Race]:
    sample = pp.load_questions("social_iqa:train").sample(2 * count)
    prepared = preferences(Prompter(model, "chat"), sample, RECIPE.max_length).questions
    questions = [each for each in prepared if len(each.options) == 3][:count]
    steps = [[questions[index] for index in batch] for batch in batches(count, RECIPE, 0)]
    ranges, items = default_ranges(model.depth), as_items(questions)

    def ours() -> list[list[float]]:
        scopes = list(map(Scope, ranges))
        scored = reference(model, questions, scopes)
        job = TrainingJob(questions, scored.logprobs, recipe=RECIPE, frozen=scored.frozen)
        return [[step.loss for step in train(model, scope, job).curve] for scope in scopes]

    # A tuned block costs a forward pass and two more backward. The frozen head costs one more.
    cost, tuned = costs(model), sum(each.last - each.first + 1 for each in ranges)
    nodes = sum(count_nodes([item.ids for item in as_items(step)]) for step in steps)
    scored = sum(len(item.answer) for item in items) - 2 * count
    flops = nodes * (model.depth + 3 * tuned) * cost["block"] + scored * (1 + 2 * len(ranges)) * cost["head"]
    plain = sum(len(item.ids) for item in items) / nodes
    peers = [
        Peer("stock TRL", 14, lambda: [_stock_arm(model, each, steps) for each in ranges], plain * 4 / 3),
        Peer("a plain padded PyTorch loop", 3.7, partial(_plain_sweep, model, ranges, steps), plain),
    ]
    yield Race(f"Three-arm DPO sweep, {count} Social IQa questions", ours, peers, largest_gap, (1e-3, 0.05), flops)


def _policy(model: pp.Model, layers: LayerRange) -> torch.nn.Module:
    policy = copy.deepcopy(model.network).requires_grad_(False)
    policy.get_submodule(model.anatomy.blocks)[layers.first - 1 : layers.last].requires_grad_(True)
    return policy


def _stock_arm(model: pp.Model, layers: LayerRange, steps: Sequence[Sequence[Branches]]) -> list[float]:
    """With no checkpointing, so that the backward pass stops at the range. TRL appends the end token itself."""
    text = model.tokenizer.decode
    rows = [
        {"prompt": text(each.prompt), "chosen": text(each.options[0][:-1]), "rejected": text(other[:-1])}
        for step in steps
        for each in step
        for other in each.options[1:]
    ]
    with tempfile.TemporaryDirectory() as folder:
        args = DPOConfig(
            folder,
            per_device_train_batch_size=2 * RECIPE.batch_size,
            train_sampling_strategy="sequential",
            learning_rate=RECIPE.learning_rate,
            lr_scheduler_type="constant",
            num_train_epochs=1,
            use_cpu=model.device.type == "cpu",
            bf16=False,
            activation_checkpointing=False,
            save_strategy="no",
            logging_steps=1,
            disable_tqdm=True,
        )
        frozen, dataset = copy.deepcopy(model.network), Dataset.from_list(rows)
        trainer = DPOTrainer(
            _policy(model, layers), frozen, args, train_dataset=dataset, processing_class=model.tokenizer
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def _plain_sweep(model: pp.Model, ranges: Sequence[LayerRange], steps: Sequence[Sequence[Branches]]) -> np.ndarray:
    """The reference is computed once, the gold runs once, and the head runs on the answers' tokens alone."""
    with torch.no_grad():
        references = [_padded_scores(model.network, step) for step in steps]
    losses = np.zeros((len(ranges), len(steps)))
    for arm, layers in enumerate(ranges):
        policy = _policy(model, layers)
        weights = [weight for weight in policy.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, RECIPE.learning_rate, weight_decay=0, fused=True)
        for number, (step, before) in enumerate(zip(steps, references, strict=True)):
            ratios = _padded_scores(policy, step) - before
            loss = -torch.nn.functional.logsigmoid(RECIPE.beta * (ratios[:, :1] - ratios[:, 1:])).mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, RECIPE.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
            losses[arm, number] = loss.item()
    return losses


def _padded_scores(network: torch.nn.Module, step: Sequence[Branches]) -> torch.Tensor:
    items = as_items(step)
    width = max(len(item.ids) for item in items)
    ids = torch.tensor([item.ids + (0,) * (width - len(item.ids)) for item in items], device=network.device)
    hidden = network.base_model(ids, use_cache=False).last_hidden_state
    rows, columns, tokens = torch.tensor(
        [
            (row, len(item.prompt) - 1 + place, token)
            for row, item in enumerate(items)
            for place, token in enumerate(item.answer)
        ],
        device=network.device,
    ).T
    logits = network.get_output_embeddings()(hidden[rows, columns]).float()
    logprobs = -torch.nn.functional.cross_entropy(logits, tokens, reduction="none")
    return logprobs.new_zeros(len(items)).index_add(0, rows, logprobs).view(len(step), -1)
