"""The model that arms are tuned from: first in outline, to refuse bad input, and then with its weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.arms.settings import TrainingSettings
from pragmaprobe.experiments.provenance import describe_model, note_environment
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.experiments.training_questions import training_hashes
from pragmaprobe.models.devices import pick_device, pick_dtype
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.progress import say
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.tuning.arms import Scope, require_tunable, tunable
from pragmaprobe.tuning.export import base_source, require_savable
from pragmaprobe.tuning.preferences import Preferences, preferences
from pragmaprobe.tuning.training import require_feasible


def placement(settings: TrainingSettings) -> Placement:
    device = pick_device(settings.device)
    return Placement(device, pick_dtype(settings.dtype, device), settings.quantize, settings.device_map)


def outline_of(source: ModelSource, settings: TrainingSettings) -> Model:
    for objective in settings.objective:
        require_feasible(objective, settings, settings, settings.device)
    outline = load_model(
        source, device="meta", chat_template=settings.chat_template, trust_remote_code=settings.trust_remote_code
    )
    require_tunable(outline, placement(settings).dtype)
    if (settings.quantize or outline.quantized) and not all(settings.lora):
        raise PragmaprobeError("Quantised weights cannot be tuned; add --lora RANK.")
    for scope in settings.scopes(outline.depth):
        scope.blocks(outline)
    return outline


def require_keepable(outline: Model, scopes: Sequence[Scope]) -> None:
    """Tuned layers and adapters name their base, which must then be one saved checkpoint."""
    require_savable(outline)
    if any(scope.layers or scope.lora for scope in scopes):
        base_source(outline)


def prompters(outline: Model, settings: TrainingSettings) -> list[Prompter]:
    """Beside a chat condition, a raw one does without the chat's options."""
    formats: Sequence[PromptFormat] = settings.prompt_format or ["chat" if outline.chat_template else "raw"]
    chat = (settings.system, settings.template_option)
    return [Prompter(outline, each, *(() if each == "raw" and "chat" in formats else chat)) for each in formats]


def prepared(outline: Model, prompter: Prompter, questions: QuestionSet, settings: TrainingSettings) -> Preferences:
    """The tuned model will carry the hashes of these questions, and of those that its base was tuned on."""
    pairs = preferences(prompter, questions, longest_example(outline, settings), settings.max_prompt_length)
    if pairs.too_long:
        say(f"Dropped as too long to train {outline.name} on: {pairs.too_long} questions of {questions.name}.")
    inherited, lost = training_hashes(outline, [questions.name], settings.data_dir)
    if lost:
        say(f"{outline.name} was tuned on {listed(lost)}, which cannot be read from here, and so is not recorded.")
    return replace(pairs, hashes=sorted(inherited.union(pairs.hashes)))


def longest_example(outline: Model, settings: TrainingSettings) -> int | None:
    return min(filter(None, (settings.max_length, outline.anatomy.context_length)), default=None)


def load_exact(source: ModelSource, settings: TrainingSettings) -> Model:
    loading: dict[str, Any] = settings.loading | {"dtype": "float32"}
    return load_model(source, **loading, chat_template=settings.chat_template)


def load_base(run: RunFolder, name: str, source: ModelSource, settings: TrainingSettings) -> Model:
    loaded = load_exact(source, settings)
    base = tunable(loaded, pick_dtype(settings.dtype, loaded.device))
    run.claim_entry("models", name, describe_model(base))
    note_environment(run, base)
    return base
