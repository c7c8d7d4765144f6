"""Play the game, part by part: choose the pairs and the pools, tune the speakers, and let the listeners choose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from pragmaprobe.analysis.shift import relative_shift
from pragmaprobe.analysis.similarity import cka
from pragmaprobe.data.arm_key import UNTUNED
from pragmaprobe.data.images import ImageSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.refgame import RefgameSettings
from pragmaprobe.experiments.stimuli.subjects import noise_floor
from pragmaprobe.experiments.tuned.bases import without_autocast
from pragmaprobe.experiments.tuned.refgame_inputs import Plan, is_absolute
from pragmaprobe.experiments.tuned.refgame_search import Search, chosen_rate, trial_key
from pragmaprobe.models.devices import release_memory
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.models.vision.encoding import Viewer
from pragmaprobe.progress import Advance, say
from pragmaprobe.refgame.game import Pools, nearest_pools, random_pools
from pragmaprobe.refgame.listener import Hearing, Listener
from pragmaprobe.refgame.pairs import matched_pairs, offered_captions, paper_pairs
from pragmaprobe.refgame.speaker import Speaker, best_resolved
from pragmaprobe.refgame.tables import pairs_table, parts_of
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.parts import Key
from pragmaprobe.runs.run import Run
from pragmaprobe.tuning.arm import Arm, Destination, arm_facts, tune_arm
from pragmaprobe.tuning.card import model_card
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.reference import Reference
from pragmaprobe.tuning.training import Callbacks

GameRun = Run[RefgameSettings, Plan]


def speaking_jobs(run: GameRun) -> list[Job]:
    plan, settings, costs, path = run.inputs, run.settings, run.inputs.costs, run.folder.path
    job, train, test = partial(_job, run), plan.materials.train, plan.materials.test
    hearing = 0 if is_absolute(plan.listeners[0]) else costs["heard"]
    tuning = settings.epochs * costs["pairs"] * 3 + costs["captions"] + costs["prompts"]
    arms = [
        replace(
            job(f"tuning {arm}", tuning, [_speaker(arm.key)], partial(Game.tune, arm=arm)),
            folders=[path / "weights" / _folder_name(arm)] if settings.keep_weights else [],
            scratch=[_checkpoint(path, arm).path],
            check=partial(plan.players.base.require_room_for, arm, plan.sketch),
        )
        for arm in plan.arms
    ]
    trials = [
        replace(
            job(
                f"trying {arm.method} at a rate of {rate:g}",
                tuning,
                [trial_key(arm, rate)],
                partial(Game.try_rate, arm=arm, rate=rate),
            ),
            scratch=[_checkpoint(path, arm, rate).path],
        )
        for arm, rate in plan.trials
    ]
    sampling = settings.samples * (costs["captions"] + 2 * len(test) * hearing)
    rerankers = [
        job(f"sampling and reranking, seed {seed}", sampling, [_reranker(seed)], partial(Game.rerank, seed=seed))
        for seed in (settings.seed if settings.samples else ())
    ]
    speakers = [
        job("the base is captioning", costs["captions"], [_speaker(UNTUNED)], Game.let_base_speak),
        *arms,
        *rerankers,
    ]
    captions = sum(len(image.captions) for image in train.images)
    return [
        job("choosing the pairs", captions * hearing, [{"stage": "pairs"}], Game.choose_pairs),
        job("looking at the training images", len(train) * costs["image"], [], Game.prepare, [*trials, *arms]),
        job("scoring the reference", costs["pairs"], [], Game.score_reference, [*trials, *arms]),
        job("looking at the dev images", len(plan.materials.dev or ()) * costs["image"], [], Game.open_search, trials),
        *trials,
        job("looking at the test images", len(test) * costs["image"], [{"stage": "pools"}], Game.look, speakers),
        *speakers,
    ]


def listening_jobs(run: GameRun) -> Iterator[Job]:
    """Each listener hears all the run's speakers, also those of earlier commands."""
    plan, speakers = run.inputs, parts_of(run.folder.parts(), "speaker")
    for name in plan.listeners:
        keys = [part["key"] | {"stage": "heard", "listener": name} for part in speakers]
        cost = 0 if is_absolute(name) else len(keys) * 2 * len(plan.materials.test) * plan.costs["heard"]
        yield _job(run, f"{name} is listening", cost, keys, partial(Game.listen, name=name))


def _job(
    run: GameRun,
    name: str,
    tokens: float,
    outputs: Sequence[Key],
    step: Callable[["Game", Advance], None],
    serves: Sequence[Job] = (),
) -> Job:
    def do(context: Context) -> None:
        step(context.shared("game", lambda: Game(context.folder, run.inputs, *context.model)), context.advance)

    return Job(outputs, do, run.inputs.players, Cost(0, tokens), name, serves=serves)


@dataclass
class Game:
    """What the jobs share: the images as the speaker sees them, the pairs and the pools."""

    run: RunFolder
    plan: Plan
    viewer: Viewer
    listeners: Mapping[str, Listener]

    def choose_pairs(self, advance: Advance) -> None:
        settings, materials = self.plan.settings, self.plan.materials
        hearing = Hearing(self.listeners[self.plan.listeners[0]], materials.train.images)
        length = cache(lambda caption: len(self.viewer.prompter.reply(caption)))
        choosing = hearing, length, materials.pool, settings.sample_seed, advance
        pairs, left_out = matched_pairs(*choosing) if settings.pairing == "matched" else (paper_pairs(*choosing), 0)
        if not pairs:
            raise PragmaprobeError(f"{self.plan.listeners[0]} prefers no caption to another; use another --listener.")
        if left_out and len(pairs) < 2:
            raise PragmaprobeError(
                f"Length alone tells which caption {self.plan.listeners[0]} prefers, in every image. Add captions of "
                "like length, or give --pairing paper to train on these."
            )
        offered = (
            map(offered_captions, hearing.images)
            if settings.pairing == "matched"
            else (each.captions for each in hearing.images)
        )
        counts = {
            "captions_cut": sum(map(hearing.listener.cuts, chain.from_iterable(offered))),
            "told_by_length": left_out,
        }
        self.run.save_part({"stage": "pairs"}, {"pairs": list(map(asdict, pairs)), **counts})
        self.run.write_table("pairs", pairs_table(self.run.parts()))
        say(f"The {len(pairs)} pairs are in {self.run.path / 'tables' / 'pairs.csv'}.")

    def prepare(self, advance: Advance) -> None:
        [part], images = (
            parts_of(self.run.parts(), "pairs"),
            {each.item: each for each in self.plan.materials.train.images},
        )
        seen = self.viewer.look([images[pair["image"]] for pair in part["pairs"]], advance)
        reply = self.viewer.prompter.reply
        self._pairs: Preferences = self.plan.preferences(
            [
                Branches(item.prompt, (reply(pair["chosen"]), reply(pair["rejected"])), item.image_input)
                for item, pair in zip(seen, part["pairs"], strict=True)
            ]
        )

    def score_reference(self, advance: Advance) -> None:
        self._reference = score_branches(self.viewer.model, self._pairs.questions, advance=advance).logprobs

    def open_search(self, advance: Advance) -> None:
        images = cast(ImageSet, self.plan.materials.dev).images
        hearing = Hearing(self.listeners[self.plan.listeners[0]], images)
        self._search = Search(self.plan, self.viewer, self.viewer.look(images, advance), hearing)

    def try_rate(self, advance: Advance, arm: Arm, rate: float) -> None:
        checkpoint = _checkpoint(self.run.path, arm, rate)
        trial = self._search.trial(arm, rate, self._pairs, self._reference, checkpoint, advance)
        self.run.save_part(trial_key(arm, rate), trial)

    def look(self, advance: Advance) -> None:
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

    def let_base_speak(self, advance: Advance) -> None:
        floor = noise_floor(self._base.model, self._base.last_tokens, self._base_states).to_dict("records")
        self.run.save_part(_speaker(UNTUNED), self._spoken(self._base, advance) | {"noise_floor": floor})

    def tune(self, advance: Advance, arm: Arm) -> None:
        settings, base, path, name = self.plan.settings, self.viewer.model, self.run.path, _folder_name(arm)
        recipe = settings.model_copy(update={"learning_rate": chosen_rate(self.run, self.plan, arm)})
        facts, keep = arm_facts(base, arm, self._pairs, recipe), None
        if settings.keep_weights:
            card = model_card(
                {"model": settings.model[0], "prompt_format": "chat", **arm.key}, facts, recipe, self.run.record
            )
            keep = Destination(path / "weights" / name, card, processor=self.viewer.processor)
        pairs = replace(self._pairs, hashes=[image.content_hash for image in self.plan.materials.train.images])
        callbacks = Callbacks(lambda share: advance(0.8 * share), _checkpoint(path, arm), path / "logs" / name)
        earlier = next((part["training"] for part in self.run.parts() if part["key"] == _speaker(arm.key)), None)
        tuned = tune_arm(
            base, arm, pairs, Reference(self._reference), recipe, settings, callbacks, keep=keep, earlier=earlier
        )
        # Or else the listeners' memory would come on top of what the training has freed.
        release_memory()
        if not self.run.has_part(_speaker(arm.key)):
            speaker = self._speaking(tuned.model)
            part = self._spoken(speaker, lambda share: advance(0.8 + 0.15 * share))
            part |= {"similarity": _similarity(self._base_states, speaker.states())}
            self.run.save_part(_speaker(arm.key), part | {"arm": facts, "training": list(map(asdict, tuned.curve))})

    def rerank(self, advance: Advance, seed: int) -> None:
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

    def listen(self, advance: Advance, name: str) -> None:
        speakers = parts_of(self.run.parts(), "speaker")
        keys = [part["key"] | {"stage": "heard", "listener": name} for part in speakers]
        # All are heard together again, as in an unbroken run, since other batches would round otherwise.
        speeches = [part["said"] for part in speakers]
        for key, said, heard in zip(keys, speeches, self._hear(name, speeches, advance), strict=True):
            if self.run.has_part(key):
                continue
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
        return Speaker(without_autocast(model), self.viewer.prompter, self._seen)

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


def _speaker(key: Mapping[str, Any]) -> dict[str, Any]:
    return {"stage": "speaker", **key}


def _reranker(seed: int) -> dict[str, Any]:
    return _speaker(UNTUNED | {"objective": "rerank", "seed": seed})


def _checkpoint(folder: Path, arm: Arm, tried_rate: float | None = None) -> Checkpoint:
    name = _folder_name(arm) + (f"-rate{tried_rate}" if tried_rate else "")
    return Checkpoint(folder / "checkpoints" / f"{name}.safetensors")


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
