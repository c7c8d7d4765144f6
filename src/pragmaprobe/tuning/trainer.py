"""TRL's trainer, with a step that runs each prompt once and its options as branches."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch.utils.checkpoint import checkpoint
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback
from trl import DPOConfig, DPOTrainer
from trl.trainer.dpo_trainer import DataCollatorForPreference

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.devices import trim_heap
from pragmaprobe.models.engine.engine import logprobs_with_gradient
from pragmaprobe.models.engine.forward import Start
from pragmaprobe.models.engine.frozen import Frozen
from pragmaprobe.models.engine.layouts import Item, Layout
from pragmaprobe.models.launch import asks_for_fsdp
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import as_items
from pragmaprobe.processes import process_group
from pragmaprobe.tuning.passes import Pass, batches, cut, passes_per_process
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources

_OPTIMIZERS = {"adamw": "adamw_torch_fused", "rmsprop": "rmsprop"}


@dataclass(frozen=True)
class TrainingJob:
    """All that decides a training run, apart from the model."""

    questions: Sequence[Branches]
    """The gold is each question's first option."""
    reference: Sequence[Sequence[float]]
    """The base's log-probability of every option."""
    objective: Objective = "dpo"
    recipe: Recipe = field(default_factory=Recipe)
    seed: int = 0
    frozen: Frozen | None = None
    """Saves running the blocks below the tuned ones."""

    @property
    def steps(self) -> int:
        return self.recipe.steps(len(self.questions))


class PackedTrainer(DPOTrainer):
    """A step's loss is stock DPO's mean over all its (gold, other) pairs, or stock SFT's over its golds' tokens.

    TRL's other losses take TRL's own step, on the same questions.
    """

    accelerator: Any

    def __init__(
        self, arm: Model, job: TrainingJob, resources: Resources, folder: Path, done: int = 0, below: int = 0
    ) -> None:
        """`done` steps are skipped. `below` blocks lie under the first tuned one."""
        self._arm, self._lesson, self._done, self._below = arm, job, done, below
        self._seen: list[tuple[float, float, np.ndarray]] = []
        each = passes_per_process(job.objective, job.recipe, resources, process_group().size)
        left = batches(len(job.questions), job.recipe, job.seed)[done:]
        self._passes = [
            one for batch in left for one in cut(batch, each * process_group().size, job.questions, job.objective)
        ]
        super().__init__(
            model=arm.network,
            # Never run. Given none, TRL would load a second model, or hash this one's weights.
            ref_model=_placeholder(),
            args=_arguments(job, resources, each, arm.device, folder),
            data_collator=lambda rows: rows[0],
            train_dataset=Dataset.from_dict({"pass": range(len(self._passes))}),
            # The trainer gives its tokenizer a pad token, if it has none.
            processing_class=arm.tokenizer if arm.tokenizer.pad_token else copy.deepcopy(arm.tokenizer),
        )
        self.ref_model, self.precompute_ref_logps, self.loss_is_scaled_for_ga = None, True, True
        self.remove_callback(PrinterCallback)
        # A new trainer holds nothing to free, and the search for garbage takes as long as a step.
        self.accelerator.free_memory = lambda: None
        self._require_the_launch_that_was_asked_for()
        # The trainer's own checkpointing works only in training mode, and sends the backward pass to the embedding.
        for block in arm.blocks if resources.activation_checkpointing else ():
            block.forward = partial(checkpoint, partial(_run_block, arm, block.forward), use_reentrant=False)

    def training_step(self, model: torch.nn.Module, *args: Any, **kwargs: Any) -> torch.Tensor:
        loss = super().training_step(model, *args, **kwargs)
        model.train()
        return loss

    def compute_loss(
        self, model: torch.nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **unused: Any
    ) -> torch.Tensor:
        own = self._passes[inputs["pass"]]
        # Dropout stays off, as it was for the reference; some families apply it without a Dropout module.
        model.eval()
        packed = self._lesson.objective in ("dpo", "sft")
        loss, logprobs = (self._packed_step if packed else self._stock_step)(model, own)
        for index, scores in zip(own.questions, logprobs, strict=True) if own.share else ():
            ratios = np.array(scores) - self._lesson.reference[index][: len(scores)]
            self._seen.append((scores[0], ratios[0], self.beta * (ratios[0] - ratios[1:])))
        # The processes' gradients are averaged.
        return loss * own.share * process_group().size

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            golds, changes, margins = zip(
                *(row for rows in process_group().gather(self._seen) for row in rows), strict=True
            )
            logs |= {"gold_logprob": float(np.mean(golds)), "gold_logprob_change": float(np.mean(changes))}
            if self._lesson.objective != "sft":
                logs["reward_margin"] = float(np.concatenate(margins).mean())
            self._seen.clear()
        super().log(logs, start_time)

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        recipe, done = self._lesson.recipe, self._done
        for group in (optimizer or self.optimizer).param_groups if recipe.optimizer == "rmsprop" else ():
            # On a GPU, its step would otherwise take a further copy of all the weights at once.
            group["foreach"] = False
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer, lambda step: recipe.rate_factor(done + step, num_training_steps)
        )
        return self.lr_scheduler

    def _packed_step(self, model: torch.nn.Module, own: Pass) -> tuple[torch.Tensor, list[list[float]]]:
        batch, sft = [self._lesson.questions[index] for index in own.questions], self._lesson.objective == "sft"
        if sft:
            batch = [replace(question, options=question.options[:1]) for question in batch]
        # FSDP's processes exchange weights in every forward pass, so all must make equally many.
        logprobs = logprobs_with_gradient(
            self._arm, as_items(batch), model, self._start, in_one_pass=self.is_fsdp_enabled
        )
        sizes = [len(question.options) for question in batch]
        scores = [options.tolist() for options in logprobs.split(sizes)]
        if sft:
            return -logprobs.sum() / sum(len(question.options[0]) for question in batch), scores
        reference = [value for index in own.questions for value in self._lesson.reference[index]]
        ratios = (logprobs - logprobs.new_tensor(reference)).split(sizes)
        margins = self.beta * torch.cat([ratio[0] - ratio[1:] for ratio in ratios])
        return -torch.nn.functional.logsigmoid(margins).mean(), scores

    def _start(self, items: Sequence[Item], layout: Layout) -> Start | None:
        return self._lesson.frozen.start(self._below, items, layout) if self._lesson.frozen else None

    def _stock_step(self, model: torch.nn.Module, own: Pass) -> tuple[torch.Tensor, list[list[float]]]:
        batch = [(self._lesson.questions[index], self._lesson.reference[index]) for index in own.questions]
        pairs = [
            {"prompt_ids": list(question.prompt), "chosen_ids": list(question.options[0]), "rejected_ids": list(other)}
            | {"ref_chosen_logps": reference[0], "ref_rejected_logps": other_reference}
            for question, reference in batch
            for other, other_reference in zip(question.options[1:], reference[1:], strict=True)
        ]
        inputs = self._prepare_inputs(DataCollatorForPreference(self.processing_class.pad_token_id)(pairs))
        outputs = []

        def watched(**kwargs: Any) -> Any:
            outputs.append(model(**kwargs))
            return outputs[0]

        # TRL gathers its own statistics as if every process had equally many pairs.
        accelerator = self.accelerator
        self.accelerator = SimpleNamespace(
            device=accelerator.device, gather=torch.clone, gather_for_metrics=torch.clone
        )
        try:
            with self._arm.precision():
                loss = self._compute_loss(watched, inputs, False)
        finally:
            self.accelerator = accelerator
        sizes = [len(question.options) - 1 for question, _ in batch]
        chosen, rejected = (side.split(sizes) for side in outputs[0].log_probs.detach().sum(1).chunk(2))
        return loss, [[golds[0].item(), *others.tolist()] for golds, others in zip(chosen, rejected, strict=True)]

    def _require_the_launch_that_was_asked_for(self) -> None:
        if asks_for_fsdp() and not self.accelerator.is_fsdp2:
            raise PragmaprobeError("FSDP is not active: it needs GPUs, and fsdp_version 2. Launch without it.")
        if self.accelerator.mixed_precision != "no" or self.is_deepspeed_enabled:
            raise PragmaprobeError(
                "Launch with no DeepSpeed and with mixed_precision 'no'; --dtype sets the precision."
            )
        if self.args.world_size != process_group().size:
            raise PragmaprobeError("Several processes are running; tune inside `with pp.across_processes():`.")

    def _init_training_state(self, *args: Any) -> Any:
        started = super()._init_training_state(*args)
        self.state.global_step = self._done
        return started

    def _prepare_dataset(self, dataset: Dataset, *unused: Any) -> Dataset:
        """The questions are ids already."""
        return dataset

    def _send_telemetry(self) -> None:
        """Send none, even if huggingface_hub was imported before this package could switch it off."""


def _run_block(arm: Model, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Under checkpointing. Its second run must use the kernels of its first."""
    if arm.device.type == "cpu":
        # Or else the holes that each block leaves would take as much as checkpointing saves.
        trim_heap()
    with arm.precision():
        return forward(*args, **kwargs)


def _placeholder() -> LlamaForCausalLM:
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    with torch.random.fork_rng([]):
        return LlamaForCausalLM(LlamaConfig(vocab_size=3, **sizes))


def _arguments(job: TrainingJob, resources: Resources, passes: int, device: torch.device, folder: Path) -> DPOConfig:
    recipe = job.recipe
    args = DPOConfig(
        output_dir=str(folder),
        loss_type="sigmoid" if job.objective in ("dpo", "sft") else job.objective,
        beta=recipe.beta,
        label_smoothing=recipe.label_smoothing,
        learning_rate=recipe.learning_rate,
        # A row of the data set is a pass, and the rows are in the order of training.
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        gradient_accumulation_steps=passes,
        # Or else FSDP would hold whole gradients between a step's passes.
        accelerator_config={"gradient_accumulation_kwargs": {"sync_each_batch": asks_for_fsdp()}},
        max_steps=job.steps,
        optim=_OPTIMIZERS[recipe.optimizer],
        max_grad_norm=recipe.max_grad_norm,
        seed=job.seed,
        use_cpu=device.type == "cpu",
        # The engine applies the model's own precision, the same as when it computed the reference.
        bf16=False,
        activation_checkpointing=False,
        router_aux_loss_coef=0.0,
        # A pass can take several forward calls, and more in one process than in another.
        ddp_broadcast_buffers=False,
        ddp_find_unused_parameters=False,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to=resources.report_to or "none",
        disable_tqdm=True,
    )
    if args.device.type != device.type or (device.type == "cuda" and (args.device.index or 0) != device.index):
        raise PragmaprobeError(
            f"The trainer runs on {args.device}, not {device}; pick a GPU with CUDA_VISIBLE_DEVICES."
        )
    # With several GPUs in sight the trainer would reach for DataParallel, which TRL refuses.
    args._n_gpu = min(args.n_gpu, 1)
    return args
