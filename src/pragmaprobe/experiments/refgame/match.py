"""Play the game, part by part: choose the pairs and the pools, tune the speakers, and let the listeners choose."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.analysis.shift import relative_shift
from pragmaprobe.analysis.similarity import cka
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.arms.bench import exact
from pragmaprobe.experiments.arms.recipes import recipe_of
from pragmaprobe.experiments.arms.records import UNTUNED, Arm, arm_facts, model_card
from pragmaprobe.experiments.refgame.plan import Plan
from pragmaprobe.experiments.refgame.tables import pairs_table, parts_of
from pragmaprobe.experiments.stimulus_study.subjects import noise_floor
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.replies import Sampling
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.models.trained_on import mark_trained_on
from pragmaprobe.models.viewing import Viewer
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, Progress, say
from pragmaprobe.refgame.game import Pools, nearest_pools, random_pools
from pragmaprobe.refgame.listener import Hearing, Listener
from pragmaprobe.refgame.pairs import caption_pairs
from pragmaprobe.refgame.speaker import Speaker, best_resolved
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.export import export
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.trainer import Lesson
from pragmaprobe.tuning.training import Watch, train

Step = tuple[str, float, Callable[[Advance], object]]
"""Its name, its cost, and the work."""


@dataclass
class Match:
    run: RunFolder
    plan: Plan
    viewer: Viewer
    listeners: Mapping[str, Listener]

    def play(self) -> None:
        steps = list(self._steps_left())
        with Progress(sum(cost for _, cost, _ in steps) or 1) as progress:
            for name, cost, work in steps:
                work(progress.stage(name, cost))
        # A kill can come between an arm's part and the removal of its checkpoint.
        for arm in self.plan.arms:
            self._checkpoint(arm).remove()

    def _steps_left(self) -> Iterator[Step]:
        settings, costs, materials = self.plan.settings, self.plan.costs, self.plan.materials
        arms = [arm for arm in self.plan.arms if not self._is_done(arm)]
        seeds = [seed for seed in settings.seed if settings.samples and not self.run.has_part(_reranker(seed))]
        first = self.listeners[self.plan.listeners[0]]
        if not self.run.has_part({"stage": "pairs"}):
            heard = sum(len(image.captions) for image in materials.train.images) * costs["heard"]
            yield "choosing the pairs", 1 if first.absolute else heard, self._choose_pairs
        if arms:
            yield "looking at the training images", len(materials.train) * costs["image"], self._prepare
            yield "scoring the reference", costs["pairs"], self._score_reference
        if arms or seeds or not all(map(self.run.has_part, ({"stage": "pools"}, _speaker(UNTUNED)))):
            yield "looking at the test images", len(materials.test) * costs["image"], self._look
        if not self.run.has_part(_speaker(UNTUNED)):
            yield "the base is captioning", costs["captions"], self._let_base_speak
        for arm in arms:
            tuning = settings.epochs * costs["pairs"] * 3
            yield f"tuning {arm}", tuning + costs["captions"] + costs["prompts"], partial(self._tune, arm)
        each = 2 * len(materials.test) * costs["heard"]
        for seed in seeds:
            sampling = settings.samples * (costs["captions"] + each * (not first.absolute))
            yield f"sampling and reranking, seed {seed}", sampling, partial(self._rerank, seed)
        for name, listener in self.listeners.items():
            speakers = len(arms) + len(seeds) + 1
            yield f"{name} is listening", 1 if listener.absolute else speakers * each, partial(self._listen, name)

    def _choose_pairs(self, advance: Advance) -> None:
        settings, materials = self.plan.settings, self.plan.materials
        hearing = Hearing(self.listeners[self.plan.listeners[0]], materials.train.images)
        if not (pairs := caption_pairs(hearing, materials.pool, settings.sample_seed, advance)):
            raise PragmaprobeError(f"{self.plan.listeners[0]} prefers no caption to another; use another --listener.")
        cut = sum(hearing.listener.cuts(caption) for image in hearing.images for caption in image.captions)
        self.run.save_part({"stage": "pairs"}, {"pairs": list(map(asdict, pairs)), "captions_cut": cut})
        self.run.write_table("pairs", pairs_table(self.run.parts()))
        say(f"The {len(pairs)} pairs are in {self.run.path / 'tables' / 'pairs.csv'}.")

    def _prepare(self, advance: Advance) -> None:
        [part], images = (
            parts_of(self.run.parts(), "pairs"),
            {each.item: each for each in self.plan.materials.train.images},
        )
        seen = self.viewer.look([images[pair["image"]] for pair in part["pairs"]], advance)
        reply = self.viewer.prompter.reply
        self._pairs: Preferences = self.plan.preferences(
            [
                Branches(item.prompt, (reply(pair["chosen"]), reply(pair["rejected"])), item.sight)
                for item, pair in zip(seen, part["pairs"], strict=True)
            ]
        )

    def _score_reference(self, advance: Advance) -> None:
        self._reference = score_branches(self.viewer.model, self._pairs.questions, advance=advance).logprobs

    def _look(self, advance: Advance) -> None:
        self._seen = self.viewer.look(self.plan.materials.test.images, advance)
        if not self.run.has_part({"stage": "pools"}):
            size = self.plan.materials.pool
            pools = {
                "random": random_pools(len(self._seen), size, self.plan.settings.sample_seed),
                # A pool of all the images has no choice of distractors.
                "nearest": nearest_pools(self._base.image_features(), size) if size < len(self._seen) else None,
            }
            found = {kind: own.tolist() for kind, own in pools.items() if own is not None}
            self.run.save_part({"stage": "pools"}, {"pools": found})

    def _let_base_speak(self, advance: Advance) -> None:
        floor = noise_floor(self._base.model, self._base.last_tokens, self._base_states).to_dict("records")
        self.run.save_part(_speaker(UNTUNED), self._spoken(self._base, advance) | {"noise_floor": floor})

    def _tune(self, arm: Arm, advance: Advance) -> None:
        settings, base, name = self.plan.settings, self.viewer.model, _folder_name(arm)
        checkpoint = self._checkpoint(arm)
        recipe = recipe_of(self.run.record, settings, settings.model[0], self.plan.viewer.model, arm)
        lesson = Lesson(self._pairs.questions, self._reference, arm.objective, recipe, arm.seed)
        watch = Watch(lambda share: advance(0.8 * share), checkpoint, self.run.path / "logs" / name)
        tuned, facts = train(base, arm.scope, lesson, settings, watch), arm_facts(base, arm, self._pairs, recipe)
        if settings.keep_weights and not on_first(self._weights(arm).exists)():
            key = {"model": settings.model[0], "prompt_format": "chat", **arm.key}
            card = model_card(key, facts, recipe, self.run.record)
            mark_trained_on(tuned.model.network, (image.content_hash for image in self.plan.materials.train.images))
            export(
                self._weights(arm), tuned.model, base, arm.scope, card, only_tuned=True, processor=self.viewer.processor
            )
        if not self.run.has_part(_speaker(arm.key)):
            speaker = self._speaking(tuned.model)
            part = self._spoken(speaker, lambda share: advance(0.8 + 0.15 * share))
            part |= {"similarity": _similarity(self._base_states, speaker.states())}
            self.run.save_part(_speaker(arm.key), part | {"arm": facts, "training": list(map(asdict, tuned.curve))})
        checkpoint.remove()

    def _rerank(self, seed: int, advance: Advance) -> None:
        settings, samples = self.plan.settings, []
        for number in range(settings.samples):
            sampling = Sampling(settings.max_new_tokens, settings.temperature, seed=seed, sample=number)
            samples.append(self._base.captions(sampling))
            advance((number + 1) / settings.samples / 2)
        offers = [dict.fromkeys(self._pools, sample) for sample in samples]
        heard = self._hear(self.plan.listeners[0], offers, lambda share: advance((1 + share) / 2))
        kept = {
            kind: [samples[best][target] for target, best in enumerate(best_resolved([own[kind] for own in heard]))]
            for kind in self._pools
        }
        self.run.save_part(_reranker(seed), {"said": kept})

    def _listen(self, name: str, advance: Advance) -> None:
        speakers = parts_of(self.run.parts(), "speaker")
        keys = [part["key"] | {"stage": "heard", "listener": name} for part in speakers]
        new = [(key, part["said"]) for key, part in zip(keys, speakers, strict=True) if not self.run.has_part(key)]
        for (key, said), heard in zip(new, self._hear(name, [said for _, said in new], advance), strict=True):
            cut = {kind: [self.listeners[name].cuts(each["caption"]) for each in own] for kind, own in said.items()}
            self.run.save_part(key, {"scores": {kind: own.tolist() for kind, own in heard.items()}, "cut": cut})

    def _hear(self, name: str, speeches: list[dict[str, Any]], advance: Advance) -> list[dict[str, np.ndarray]]:
        """All at once, so that the listener turns to each image only once."""
        said = [
            (each["caption"], pool)
            for speech in speeches
            for kind, pools in self._pools.items()
            for each, pool in zip(speech[kind], pools, strict=True)
        ]
        scores = iter(self._hearings[name].hear(said, advance))
        return [
            {kind: np.array([next(scores) for _ in pools]) for kind, pools in self._pools.items()} for _ in speeches
        ]

    def _spoken(self, speaker: Speaker, advance: Advance) -> dict[str, Any]:
        return {
            "said": dict.fromkeys(self._pools, speaker.captions(Sampling(self.plan.settings.max_new_tokens), advance))
        }

    def _speaking(self, model: Model) -> Speaker:
        return Speaker(exact(model), self.viewer.prompter, self._seen)

    @property
    def _base(self) -> Speaker:
        return self._speaking(self.viewer.model)

    @cached_property
    def _base_states(self) -> np.ndarray:
        return self._base.states()

    @cached_property
    def _pools(self) -> dict[str, Pools]:
        [part] = parts_of(self.run.parts(), "pools")
        return {kind: np.array(pools) for kind, pools in part["pools"].items()}

    @cached_property
    def _hearings(self) -> dict[str, Hearing]:
        return {name: Hearing(listener, self.plan.materials.test.images) for name, listener in self.listeners.items()}

    def _checkpoint(self, arm: Arm) -> Checkpoint:
        return Checkpoint(self.run.path / "checkpoints" / f"{_folder_name(arm)}.safetensors")

    def _weights(self, arm: Arm) -> Path:
        return self.run.path / "weights" / _folder_name(arm)

    def _is_done(self, arm: Arm) -> bool:
        unkept = self.plan.settings.keep_weights and not on_first(self._weights(arm).exists)()
        return self.run.has_part(_speaker(arm.key)) and not unkept


def _speaker(key: Mapping[str, Any]) -> dict[str, Any]:
    return {"stage": "speaker", **key}


def _reranker(seed: int) -> dict[str, Any]:
    return _speaker(UNTUNED | {"objective": "rerank", "seed": seed})


def _folder_name(arm: Arm) -> str:
    return f"{arm.objective}-lora{arm.scope.lora}-{arm.scope.layers_name}-seed{arm.seed}"


def _similarity(base: np.ndarray, tuned: np.ndarray) -> list[dict[str, float]]:
    shifts = relative_shift(base, tuned, np.arange(len(base)))
    return [
        {"layer": layer, "cka": cka(*pair), "cka_standardised": cka(*pair, scale=True)}
        | {"shift": shift.value, "shift_low": max(shift.low, 0), "shift_high": shift.high}
        for layer, shift in enumerate(shifts)
        for pair in [(base[:, layer], tuned[:, layer])]
    ]
