"""Set all that the engine does with a network against plain transformers, one sequence at a time."""

import copy
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

import pragmaprobe as pp
from pragmaprobe.errors import first_line
from pragmaprobe.interventions.origin import Origin
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.tuning.arms import Scope, tunable
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import train
from tests import tiny, tiny_types

CHECKS = ("capture", "final_norm", "score", "generate", "lens", "steer", "tune", "lora", "bfloat16", "folder")
LONG = ["It is cold in here. Could you shut the window?", "It is cold in here. Yes.", "He means that the soup is cold."]
SHORT = ["Yes.", "No."]
"""With their options, these stay within a sliding window, and so may take another path."""
OPTIONS = [" Yes.", " No"]
NEW_TOKENS = 4
TOLERANCE, ROUNDED = 5e-4, 3e-2
WITHOUT_LAYER_0 = ("falcon_mamba", "mamba", "mamba2", "rwkv")
"""Their hidden states start with the first block's output, and hold the last block's both before and after the norm."""
RAW = {"prompt_format": "raw"}


@dataclass(frozen=True)
class Outcome:
    kind: str
    """equal, refused, wrong, or unavailable: transformers itself gave nothing to compare with."""
    detail: str = ""


class Unavailable(Exception):
    pass


def outcomes(model_type, checks=CHECKS):
    with tempfile.TemporaryDirectory() as folder:
        try:
            network = tiny_types.network(model_type)
            # A pass can change the weights, so they are saved before any.
            network.save_pretrained(folder)
            with torch.no_grad():
                assert network(torch.arange(5, 20)[None], use_cache=False).logits.isfinite().all(), "not finite"
        except Exception as error:
            return dict.fromkeys(checks, Outcome("unavailable", _described(error)))
        trial = Trial(network, folder)
        return {name: _outcome(trial, name) for name in checks}


def _outcome(trial, name):
    try:
        getattr(trial, name)()
    except Unavailable as error:
        return Outcome("unavailable", str(error))
    except pp.PragmaprobeError as error:
        if trial.disproves(str(error)):
            return Outcome("wrong", f"an untrue refusal: {error}")
        return Outcome("refused", str(error).replace(trial.saved, type(trial.network).__name__))
    except Exception as error:
        return Outcome("wrong", _described(error))
    return Outcome("equal")


def _described(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    words = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {words} ({place.filename.rpartition('/')[2]}:{place.lineno})"


@contextmanager
def _by_transformers():
    try:
        yield
    except Exception as error:
        raise Unavailable(f"{type(error).__name__}: {first_line(error)}") from error


def _same(ours, theirs, tolerance=TOLERANCE):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape, f"shape {ours.shape} for {theirs.shape}"
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert error <= tolerance, f"off by {error:.1e} of the largest value"


class Trial:
    """Each check runs the engine first, so that a traceback of ours is never excused by one of transformers."""

    def __init__(self, network, saved):
        self.network, self.saved, self.tokenizer = network, saved, tiny.tokenizer()
        self.options = [self.ids(option) for option in OPTIONS]

    @cached_property
    def model(self):
        return pp.load_model(self.network, tokenizer=self.tokenizer)

    def ids(self, text):
        return tuple(self.tokenizer(text).input_ids)

    @torch.no_grad()
    def disproves(self, refusal):
        """The refusals that the engine infers, and does not know by the type's name, are put to the test."""
        ids = self.ids(LONG[0])
        if "looks ahead" in refusal:
            rows = [self.network(torch.tensor([ids[:4] + rest]), use_cache=False) for rest in (ids[4:6], ids[6:8])]
            return torch.allclose(*(row.logits[0, :4] for row in rows), atol=1e-5)
        if "No final norm" in refusal:
            return not torch.equal(self._hidden_states(ids)[-1], self._last_block(ids))
        if "several residual streams" in refusal:
            return self._last_block(ids).dim() == 3
        return False

    def capture(self):
        streams_first = self.network.config.model_type.startswith("gemma3n")
        for texts in (LONG, SHORT):
            ours = pp.capture(self.model, texts, cache=False, **RAW).values
            for text, states in zip(texts, ours, strict=True):
                reported = self._hidden_states(self.ids(text))
                assert len(states) == len(reported), f"{len(states)} layers for {len(reported)}"
                for layer, theirs in enumerate([*reported[:-1], self._last_block(self.ids(text))]):
                    _same(states[layer], theirs[..., -1, :].flatten() if streams_first else theirs[0, -1].flatten())

    def final_norm(self):
        ours = pp.capture(self.model, LONG, layers=[self.model.depth], final_norm=True, cache=False, **RAW).values
        _same(ours[:, 0], [self._last_hidden_state(self.ids(text))[0, -1].flatten() for text in LONG])

    def score(self, model=None):
        for texts in (LONG, SHORT):
            ours = pp.score(model or self.model, texts, [OPTIONS] * len(texts), cache=False, **RAW)
            _same(ours, [[self._logprob(self.ids(text), option) for option in self.options] for text in texts])

    def generate(self):
        for texts, limit in ((LONG, NEW_TOKENS), (SHORT, 2)):
            ours = pp.generate(self.model, texts, max_new_tokens=limit, **RAW)
            for text, reply in zip(texts, ours, strict=True):
                theirs = self._written(text, limit)
                assert reply.text == theirs, f"{reply.text!r} for {theirs!r}"

    def lens(self):
        ours = pp.lens(self.model, LONG[:2], [OPTIONS] * 2, **RAW)
        option = self.options[0]
        for text, found in zip(LONG, ours, strict=False):
            prompt = self.ids(text)
            _same(found[-1, 0], self._logprob(prompt, option))
            for layer, states in enumerate(self._hidden_states(prompt + option[:-1])[:-1]):
                with self._changing(-1, lambda output, states=states: states.view(output.shape)):
                    _same(found[layer, 0], self._logprob(prompt, option))

    def steer(self):
        model, layer = self.model, 2
        width = pp.capture(model, SHORT, cache=False, **RAW).values.shape[-1]
        vectors = np.random.default_rng(0).normal(size=(model.depth + 1, width)).astype(np.float32)
        direction = pp.Direction(vectors, np.ones(len(vectors)), "intent", ("a", "b"), Origin.of(model))
        with pp.steer(model, direction, layer=layer, strength=0.5):
            scores = pp.score(model, LONG, [OPTIONS] * len(LONG), cache=False, **RAW)
            replies = pp.generate(model, LONG, max_new_tokens=1, **RAW)
        for text, ours, reply in zip(LONG, scores, replies, strict=True):
            prompt = self.ids(text)

            def pushed(states, prompt=prompt):
                states = states.clone()
                states[:, len(prompt) - 1 :] += 0.5 * torch.tensor(vectors[layer]).view(states.shape[2:])
                return states

            with self._changing(layer - 1, pushed):
                _same(ours, [self._logprob(prompt, option) for option in self.options])
                assert reply.text == self._written(text, 1), "another steered token"

    def tune(self):
        """One step of DPO: its loss, the gradient's length, and the direction in which each weight moves."""
        tuned, moved = self._step(Scope())
        _same(tuned.curve[0].grad_norm, torch.stack([weight.grad.norm() for weight in moved.values()]).norm())
        after = dict(tuned.model.network.named_parameters())
        for name, weight in moved.items():
            clear = weight.grad.abs() > 1e-4 * tuned.curve[0].grad_norm
            assert torch.equal((weight - after[name])[clear].sign(), weight.grad[clear].sign()), f"{name} went astray"

    def lora(self):
        """An adapter's second matrix starts at 0, and its gradient is that of the whole map times the first matrix."""
        tuned, moved = self._step(Scope(LayerRange(2, self.model.depth), lora=2))
        gradients = []
        for name, module in tuned.model.network.named_modules():
            if hasattr(module, "lora_B") and module.lora_B["default"].weight.any():
                whole = moved[f"{name}.weight"].grad
                gradient = (whole.T if module.fan_in_fan_out else whole) @ module.lora_A["default"].weight.detach().T
                clear = gradient.abs() > 1e-4 * tuned.curve[0].grad_norm
                assert torch.equal(-module.lora_B["default"].weight[clear].sign(), gradient[clear].sign()), name
                gradients.append(module.scaling["default"] * gradient.norm())
        _same(tuned.curve[0].grad_norm, torch.stack(gradients).norm())

    def bfloat16(self):
        """A GPU's default. Rounding can pick another expert or token, so the bound is wide and no reply is compared."""
        with _by_transformers(), torch.no_grad():
            narrow = type(self.network).from_pretrained(self.saved, dtype=torch.bfloat16).eval()
            theirs = [[_logprob(narrow, self.ids(text), each).item() for each in self.options] for text in LONG]
        model = pp.load_model(narrow, tokenizer=self.tokenizer)
        _same(pp.score(model, LONG, [OPTIONS] * len(LONG), cache=False, **RAW), theirs, ROUNDED)
        pp.generate(model, LONG, max_new_tokens=2, **RAW)

    def folder(self):
        with _by_transformers():
            again = tiny_types.auto_class(self.network.config).from_pretrained(self.saved).eval()
            _same(_logprob(again, (5, 6), (7,)).item(), self._logprob((5, 6), (7,)))
        self.score(pp.load_model(self.saved, tokenizer=self.tokenizer, device="cpu"))

    def _step(self, scope):
        """The tuned model, and the plain network's weights with their gradients."""
        model = tunable(self.model, torch.float32)
        questions = [Branches(self.ids(text), tuple(self.options)) for text in LONG[:2]]
        reference = score_branches(model, questions, cache=False).logprobs
        recipe = Recipe(learning_rate=1e-3, warmup=0, max_grad_norm=1e6)
        tuned = train(model, scope, TrainingJob(questions, reference, "dpo", recipe))
        _same(tuned.curve[0].loss, np.log(2))
        with _by_transformers():
            plain = copy.deepcopy(self.network)
            # Maps that share a weight get an adapter each, which sees only its own part of the gradient.
            for module in plain.modules() if scope.lora else ():
                if isinstance(module, torch.nn.Linear):
                    module.weight = torch.nn.Parameter(module.weight.detach().clone())
            for question in questions:
                gold, other = (_logprob(plain, question.prompt, option) for option in question.options)
                margin = gold - other
                (-torch.nn.functional.logsigmoid(recipe.beta * (margin - margin.detach())) / len(questions)).backward()
        return tuned, {name: weight for name, weight in plain.named_parameters() if weight.grad is not None}

    def _written(self, text, limit):
        ids = torch.tensor([self.ids(text)])
        with _by_transformers():
            written = self.network.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, do_sample=False,
                eos_token_id=1, pad_token_id=1, forced_eos_token_id=None, begin_suppress_tokens=None,
            )  # fmt: skip
        return self.tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True)

    @torch.no_grad()
    def _logprob(self, prompt, answer):
        return _logprob(self.network, prompt, answer).item()

    @torch.no_grad()
    def _hidden_states(self, ids):
        with _by_transformers():
            states = list(self.network(torch.tensor([ids]), output_hidden_states=True, use_cache=False).hidden_states)
        if self.network.config.model_type in WITHOUT_LAYER_0:
            return [self.network.get_input_embeddings()(torch.tensor([ids])), *states[:-2], states[-1]]
        if self.network.config.model_type == "mllama":
            # It reports nothing for blocks 1 and 3, which attend to an image, and leave a text's states as they are.
            return [states[0], states[1], states[1], self._last_block(ids), states[-1]]
        return states

    @torch.no_grad()
    def _last_hidden_state(self, ids):
        if self.network.config.model_type.startswith("gemma3n"):
            # Its hidden states end before the streams are merged and normed.
            return self.network.base_model(torch.tensor([ids]), use_cache=False).last_hidden_state
        return self._hidden_states(ids)[-1]

    @torch.no_grad()
    def _last_block(self, ids):
        """transformers reports the last layer only after the final norm."""
        seen = []
        with self._changing(-1, lambda states: seen.append(states.clone()) or states):
            self.network(torch.tensor([ids]), use_cache=False)
        return seen[-1]

    def _changing(self, block, change):
        block, family = block % self.model.depth, self.network.config.model_type
        if family == "mllama" and block % 2:
            block -= 1
        # RWKV halves the output of every second block, here, before it reports it and hands it on.
        scale = 2 if family == "rwkv" and block % 2 else 1

        def scaled(states):
            return change(states / scale) * scale

        def hook(module, args, output):
            return scaled(output) if torch.is_tensor(output) else type(output)([scaled(output[0]), *output[1:]])

        return self.model.blocks[block].register_forward_hook(hook)


def _logprob(network, prompt, answer):
    logits = network(torch.tensor([[*prompt, *answer[:-1]]]), use_cache=False).logits[0, len(prompt) - 1 :]
    return logits.float().log_softmax(-1)[range(len(answer)), answer].sum()
