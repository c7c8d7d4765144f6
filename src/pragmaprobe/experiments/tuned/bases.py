"""The model that arms are tuned from: first without weights, to refuse bad input, and then with them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.layer_depth import LayerDepthSettings
from pragmaprobe.experiments.options import TrainingSettings
from pragmaprobe.models.devices import pick_device, pick_dtype
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.scoring import as_items
from pragmaprobe.progress import say
from pragmaprobe.runs.models import LocalModel, meta_model_of, prompters_for
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.training_questions import training_hashes
from pragmaprobe.sentences import listed
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.arms import Scope, require_tunable, tunable
from pragmaprobe.tuning.export import base_source, require_savable
from pragmaprobe.tuning.footprint import footprint
from pragmaprobe.tuning.layers import LayerRange, default_ranges, windows
from pragmaprobe.tuning.preferences import Preferences, preferences
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import require_feasible


def placement(settings: TrainingSettings) -> Placement:
    device = pick_device(settings.device)
    return Placement(device, pick_dtype(settings.dtype, device), settings.quantize, settings.device_map)


@dataclass(frozen=True, eq=False, kw_only=True)
class TunableModel(LocalModel):
    """It is loaded in float32, and `dtype` is that of the arithmetic in training."""

    dtype: str

    def prepared(self, model: Model) -> Model:
        return tunable(model, pick_dtype(self.dtype, model.device))


def without_autocast(model: Model) -> Model:
    """In bfloat16, a small update would round back to the base's weights, so testing is always in float32."""
    return replace(model, autocast=None)


def scopes_of(settings: TrainingSettings, depth: int) -> list[Scope]:
    """What each arm tunes. In layer-depth, with neither ranges nor windows, the ranges follow the model's depth."""
    ranges = [None if text.strip().lower() == "all" else LayerRange.parse(text) for text in settings.layers]
    if isinstance(settings, LayerDepthSettings):
        ranges += [each for width in settings.window for each in windows(depth, width)]
        ranges = ranges or [*default_ranges(depth)]
    return [
        Scope(layers, rank, settings.lora_alpha) for rank in settings.lora for layers in dict.fromkeys(ranges or [None])
    ]


def tunable_model(run: Run[Any, Any], name: str, *, in_words: bool = True) -> TunableModel:
    """Refuse, with no weights, a model or a recipe that cannot be tuned. A speaker is not asked `in_words`."""
    settings: TrainingSettings = run.settings
    for objective in settings.objective:
        require_feasible(objective, settings, settings, settings.device)
    loading = run.loading | {"dtype": "float32", "chat_template": settings.chat_template}
    meta_model = meta_model_of(run.source(name), loading)
    require_tunable(meta_model, placement(settings).dtype)
    if (settings.quantize or meta_model.quantized) and not all(settings.lora):
        raise PragmaprobeError("Quantised weights cannot be tuned; add --lora RANK.")
    for scope in scopes_of(settings, meta_model.depth):
        scope.blocks(meta_model)
    prompters = (
        prompters_for(meta_model, settings.prompt_format, settings.system, settings.template_option) if in_words else {}
    )
    return TunableModel(name, run.source(name), meta_model, loading, prompters, dtype=settings.dtype)


def require_keepable(meta_model: Model, scopes: Sequence[Scope]) -> None:
    """Tuned layers and adapters name their base, which must then be one saved checkpoint."""
    require_savable(meta_model)
    if any(scope.layers or scope.lora for scope in scopes):
        base_source(meta_model)


def prepared(meta_model: Model, prompter: Prompter, questions: QuestionSet, settings: TrainingSettings) -> Preferences:
    """The tuned model will carry the hashes of these questions, and of those that its base was tuned on."""
    pairs = preferences(prompter, questions, longest_example(meta_model, settings), settings.max_prompt_length)
    if pairs.too_long:
        say(f"Dropped as too long to train {meta_model.name} on: {pairs.too_long} questions of {questions.name}.")
    inherited, lost = training_hashes(meta_model, [questions.name], settings.data_dir)
    if lost:
        say(f"{meta_model.name} was tuned on {listed(lost)}, which cannot be read from here, and so is not recorded.")
    return replace(pairs, hashes=sorted(inherited.union(pairs.hashes)))


def longest_example(meta_model: Model, settings: TrainingSettings) -> int | None:
    return min(filter(None, (settings.max_length, meta_model.anatomy.context_length)), default=None)


def tokens(questions: Sequence[Branches]) -> int:
    return count_nodes([item.ids for item in as_items(questions)])


def footprint_row(
    meta_model: Model, arm: Arm, questions: Preferences, settings: TrainingSettings, kept: bool
) -> dict[str, Any]:
    """An arm's size and memory, for a dry run."""
    job = TrainingJob(questions.questions, [], arm.objective, settings, arm.seed)
    size = footprint(meta_model, arm.scope, job, settings, placement(settings))
    return asdict(size) | {"kept_gb": round(4 * size.trainable_parameters / 1e9, 2) if kept else 0.0}
