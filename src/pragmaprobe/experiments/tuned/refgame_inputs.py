"""Work out a run's speakers, listeners and cost, and refuse bad input, before any weights are loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.data.image_catalogue import ImageFolders
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.search_table import SEARCH_SEED
from pragmaprobe.experiments.refgame import RefgameSettings
from pragmaprobe.experiments.tuned.bases import (
    TunableModel,
    longest_example,
    require_keepable,
    scopes_of,
    tunable_model,
)
from pragmaprobe.experiments.tuned.recipes import rates_of
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.vision.encoding import Viewer, load_processor
from pragmaprobe.models.vision.image_inputs import ImageInput
from pragmaprobe.progress import say
from pragmaprobe.refgame.clip_listener import ClipListener, names_clip, require_clip
from pragmaprobe.refgame.images import GameImages, load_game_images
from pragmaprobe.refgame.likelihood_listener import LikelihoodListener
from pragmaprobe.refgame.listener import ExactListener, Listener
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.models import ModelSpec
from pragmaprobe.runs.provenance import describe_model
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.training_questions import training_hashes
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.preferences import Preferences, closed_pairs

EXACT, OWN = "exact", "speaker"


@dataclass(frozen=True, eq=False)
class Players(ModelSpec):
    """The speaker and its listeners, which are all in memory together."""

    base: TunableModel
    listeners: Sequence[str]
    settings: RefgameSettings
    loading: Mapping[str, Any]
    """Of a listener that is another model."""

    def load(self, folder: RunFolder) -> tuple[Viewer, dict[str, Listener]]:
        speaker = viewer_of(self.base.load(folder), self.settings, speaking=True)
        listeners = {name: self._listener(name, speaker) for name in self.listeners}
        for name, listener in listeners.items():
            folder.pin_entry("listeners", name, listener.facts())
        return speaker, listeners

    def _listener(self, name: str, speaker: Viewer) -> Listener:
        if name == EXACT:
            return ExactListener()
        if names_clip(name):
            return ClipListener(name, speaker.model.device)
        viewer = speaker if name in (OWN, self.name) else viewer_of(load_model(name, **self.loading), self.settings)
        return LikelihoodListener(viewer, describe_model(viewer.model))


def is_absolute(listener: str) -> bool:
    """Whether its score for an image needs no pool to mean something."""
    return listener == EXACT or names_clip(listener)


@dataclass(frozen=True)
class Plan:
    settings: RefgameSettings
    materials: GameImages
    viewer: Viewer
    """Of the speaker without its weights."""
    arms: list[Arm]
    listeners: list[str]
    """The first chooses the pairs, and reranks."""
    players: Players
    rates: Mapping[Arm, Sequence[float]]
    """One rate, or those of a search."""

    @property
    def trials(self) -> list[tuple[Arm, float]]:
        searched = {replace(arm, seed=SEARCH_SEED): rates for arm, rates in self.rates.items() if len(rates) > 1}
        return [(arm, rate) for arm, rates in searched.items() for rate in rates]

    @cached_property
    def prompt(self) -> tuple[int, ...]:
        """The first image's, which stands for all in estimates."""
        return self.viewer.prompt(self.materials.train.images[0])

    def preferences(self, asked: list[Branches]) -> Preferences:
        longest, end = longest_example(self.viewer.model, self.settings), self.viewer.prompter.end_token
        return closed_pairs(self.materials.train.name, asked, end, longest, self.settings.max_prompt_length)

    @cached_property
    def sketch(self) -> Preferences:
        """Pairs of about the size that the listener's will have."""
        reply, images = self.viewer.prompter.reply, self.materials.train.images
        return self.preferences(
            [
                Branches(self.prompt, tuple(map(reply, image.captions[:2])), ImageInput(image.content_hash, True, dict))
                for image in images
            ]
        )

    @cached_property
    def costs(self) -> dict[str, float]:
        """Rough, in tokens that pass through the language model."""
        network, settings = self.viewer.model.network, self.settings
        vision, text = network.config.vision_config, network.get_decoder().num_parameters()
        sizes = [getattr(vision, name, None) for name in ("image_size", "patch_size")]
        patches = (sizes[0] // sizes[1]) ** 2 if all(isinstance(size, int) for size in sizes) else len(self.prompt)  # type: ignore[operator]
        return {
            "image": patches * (network.num_parameters() - text) / text,
            "pairs": sum(len(each.prompt) + sum(map(len, each.options)) for each in self.sketch.questions),
            "prompts": len(self.materials.test) * len(self.prompt),
            "captions": len(self.materials.test) * (len(self.prompt) + 2 * settings.max_new_tokens),
            "heard": self.materials.pool * settings.max_new_tokens / 2,
        }

    def workload(self) -> pd.DataFrame:
        settings, meta_model, rows = self.settings, self.viewer.model, []
        images = len(self.materials.train) + len(self.materials.test) + len(self.materials.dev or ())
        stored = 4 * images * len(self.prompt) * meta_model.width
        for arm in self.arms:
            size = self.players.base.footprint_row(arm, self.sketch, kept=settings.keep_weights)
            rows.append(arm.key | {"rates": " ".join(f"{rate:g}" for rate in self.rates[arm])} | size)
        return pd.DataFrame(rows).assign(features_gb=round(0 if settings.recompute_features else stored / 1e9, 2))


def make_plan(run: Run[RefgameSettings, Plan]) -> Plan:
    settings = run.settings
    if len(settings.model) > 1:
        raise PragmaprobeError("The game has one speaker; give one --model.")
    base = tunable_model(run, settings.model[0], in_words=False)
    meta_model, folders = base.meta_model, ImageFolders(settings.data_dir, settings.images)
    limits = settings.train_limit or settings.limit, settings.limit
    trained_on, _ = training_hashes(meta_model, (), settings.data_dir)
    sets = settings.train[0], next(iter(settings.test), None)
    scopes = scopes_of(settings, meta_model.depth)
    chosen = [
        Arm(sets[0], objective, scope, seed)
        for seed, objective, scope in product(settings.seed, settings.objective, scopes)
    ]
    rates = [rates_of(run.record, settings, base.name, meta_model, arm) for arm in chosen]
    with_dev = "dev" in run.record or any(len(own) > 1 for own in rates)
    materials = load_game_images(
        *sets, folders, limits, settings.pool, settings.sample_seed, trained_on, with_dev=with_dev
    )
    drawn = materials.train.drawn and materials.test.drawn
    listeners = settings.listener or [EXACT if drawn else "clip", OWN]
    for name in listeners:
        if name == EXACT and not drawn:
            raise PragmaprobeError("The exact listener knows only the drawn scenes; use --listener clip or speaker.")
        if names_clip(name):
            require_clip()
        elif name not in (EXACT, OWN):
            viewer_of(load_model(name, device="meta", trust_remote_code=settings.trust_remote_code), settings)
    if settings.keep_weights:
        require_keepable(meta_model, scopes)
    arms = [replace(arm, train=materials.train.name) for arm in chosen]
    players = Players(base.name, base, listeners, settings, run.loading)
    viewer = viewer_of(meta_model, settings, speaking=True)
    plan = Plan(settings, materials, viewer, arms, listeners, players, dict(zip(arms, rates, strict=True)))
    refuse_long_items(meta_model, [Item(plan.prompt, (0,) * settings.max_new_tokens)])
    if warning := settings.warmup_warning(settings.steps(len(plan.sketch.questions))):
        say(warning)
    return plan


def viewer_of(model: Model, settings: RefgameSettings, *, speaking: bool = False) -> Viewer:
    """The chat's options are the speaker's. A listener that is another model keeps its own defaults."""
    processor = load_processor(model, settings.trust_remote_code)
    chat: tuple[Any, ...] = (settings.system, settings.template_option) if speaking else ()
    if speaking and settings.chat_template:
        processor.chat_template = model.chat_template
    return Viewer(model, processor, settings.instruction, *chat, keep_features=not settings.recompute_features)
