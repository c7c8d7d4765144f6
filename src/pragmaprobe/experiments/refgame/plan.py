"""Work out a run's speakers, listeners and cost, and refuse bad input, before any weights are loaded."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.arms.bases import longest_example, outline_of, placement, require_keepable
from pragmaprobe.experiments.arms.records import Arm
from pragmaprobe.experiments.refgame.materials import Materials
from pragmaprobe.experiments.refgame.settings import Settings
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.layouts import Item
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.sights import Sight
from pragmaprobe.models.viewing import Viewer, load_processor
from pragmaprobe.refgame.clip_listener import names_clip, require_clip
from pragmaprobe.tuning.footprint import footprint
from pragmaprobe.tuning.preferences import Preferences, closed_pairs
from pragmaprobe.tuning.trainer import Lesson

EXACT, OWN = "exact", "speaker"


@dataclass(frozen=True)
class Plan:
    settings: Settings
    materials: Materials
    viewer: Viewer
    """Of the speaker's outline."""
    arms: list[Arm]
    listeners: list[str]
    """The first chooses the pairs, and reranks."""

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
                Branches(self.prompt, tuple(map(reply, image.captions[:2])), Sight(image.content_hash, True, dict))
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
        settings, outline, rows = self.settings, self.viewer.model, []
        images = len(self.materials.train) + len(self.materials.test)
        stored = 4 * images * len(self.prompt) * outline.width
        for arm in self.arms:
            lesson = Lesson(self.sketch.questions, [], arm.objective, settings, arm.seed)
            size = footprint(outline, arm.scope, lesson, settings, placement(settings))
            kept = round(4 * size.trainable_parameters * settings.keep_weights / 1e9, 2)
            rows.append(arm.key | asdict(size) | {"kept_gb": kept})
        return pd.DataFrame(rows).assign(features_gb=round(stored * (not settings.recompute_features) / 1e9, 2))


def make_plan(source: ModelSource, settings: Settings, materials: Materials) -> Plan:
    drawn = materials.train.drawn and materials.test.drawn
    listeners = settings.listener or [EXACT if drawn else "clip", OWN]
    for name in listeners:
        if name == EXACT and not drawn:
            raise PragmaprobeError("The exact listener knows only the drawn scenes; use --listener clip or speaker.")
        if names_clip(name):
            require_clip()
        elif name not in (EXACT, OWN):
            viewer_of(load_model(name, device="meta", trust_remote_code=settings.trust_remote_code), settings)
    outline = outline_of(source, settings)
    scopes = settings.scopes(outline.depth)
    if settings.keep_weights:
        require_keepable(outline, scopes)
    chosen = product(settings.seed, settings.objective, scopes)
    arms = [Arm(materials.train.name, objective, scope, seed) for seed, objective, scope in chosen]
    plan = Plan(settings, materials, viewer_of(outline, settings, speaking=True), arms, listeners)
    refuse_long_items(outline, [Item(plan.prompt, (0,) * settings.max_new_tokens)])
    return plan


def viewer_of(model: Model, settings: Settings, *, speaking: bool = False) -> Viewer:
    """The chat's options are the speaker's. A listener that is another model keeps its own defaults."""
    processor = load_processor(model, settings.trust_remote_code)
    chat: tuple[Any, ...] = (settings.system, settings.template_option) if speaking else ()
    if speaking and settings.chat_template:
        processor.chat_template = model.chat_template
    return Viewer(model, processor, settings.instruction, *chat, keep_features=not settings.recompute_features)
