"""What run.json records about the models, the data and the libraries."""

import platform
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from pragmaprobe import __version__
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.engine.edits import in_force
from pragmaprobe.models.fingerprint import config_hash, weights_hash
from pragmaprobe.models.generation.replies import ReplyStore
from pragmaprobe.models.identity import Identity, has_hooks
from pragmaprobe.models.model import Model
from pragmaprobe.processes import process_group
from pragmaprobe.runs.facts import UNREPEATABLE, Added
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.own_code import code_content
from pragmaprobe.storage import digest

DATED = {"template_date": TEMPLATE_DATE.date().isoformat()}
"""A fact of every study that uses chat templates."""
_LIBRARIES = (
    "torch",
    "transformers",
    "tokenizers",
    "trl",
    "peft",
    "accelerate",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
)


def describe_model(model: Model) -> dict[str, Any]:
    """For a run folder to pin."""
    identity = None if has_hooks(model) else Identity.of(model)
    return {
        "revision": model.revision,
        # Another dtype changes the hash too, and a conflict names the first fact that differs.
        "dtype": dtype_name(model.dtype),
        **({"quantized": _quantization(model)} if model.quantized else {}),
        "weights_hash": identity.weights if identity else weights_hash(model),
        "config_hash": config_hash(model),
        "chat_template_hash": model.chat_template and digest(model.chat_template),
        **({"edits_hash": digest(in_force(model))} if in_force(model) else {}),
        "identity": identity.pin() if identity else UNREPEATABLE,
    }


def describe_data(questions: QuestionSet) -> dict[str, Any]:
    return {
        "name": questions.name,
        "questions": len(questions),
        "hash": questions.content_hash,
        "credit": questions.credit,
    }


def groups_fact(stimuli: StimulusSet) -> Added:
    """A set's hash leaves out the groups that come from its column `item`, and version 0.1.0 did not record them."""
    groups = digest(stimuli.groups)[:16]
    return Added(groups, before=groups)


def _quantization(model: Model) -> str:
    kinds = [kind for kind in ("8bit", "4bit") if getattr(model.network, f"is_loaded_in_{kind}", False)]
    return kinds[0] if kinds else model.network.quantization_method.value


def note_environment(run: RunFolder, model: Model) -> None:
    """A run that is resumed elsewhere has several."""
    libraries = {name: version(name) for name in _LIBRARIES}
    if find_spec("open_clip"):
        libraries["open_clip_torch"] = version("open_clip_torch")
    here = {"device": model.device.type, "python": platform.python_version(), "pragmaprobe": __version__, **libraries}
    known, first = run.record.get("environments", []), process_group().gather(here)[0]
    run.note(environments=known if first in known else [*known, first])


def reply_store(run: RunFolder) -> ReplyStore:
    """Take it after the model that replies has been pinned."""
    described = {**run.record.get("judges", {}), **run.record.get("models", {})}
    counts = Counter(facts.get("weights_hash") for facts in described.values())
    return ReplyStore(run.path / "replies", {weights for weights, count in counts.items() if weights and count > 1})


def code_hash(functions: Sequence[Callable[..., Any]]) -> str:
    """Of a user's own study, for a run folder to pin."""
    return digest(code_content(functions))
