"""Find out whether, and at which layers, a language model represents what a speaker means."""

import os
import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
_IMPORTED = time.time()

if TYPE_CHECKING:
    from pragmaprobe.analysis.lnrs import lnrs as lnrs
    from pragmaprobe.data.catalogue import load_questions as load_questions
    from pragmaprobe.data.states import States as States
    from pragmaprobe.data.states import load_states as load_states
    from pragmaprobe.data.stimulus_catalogue import load_stimuli as load_stimuli
    from pragmaprobe.errors import PragmaprobeError as PragmaprobeError
    from pragmaprobe.experiments.compare.analysis import compare_from_states as compare_from_states
    from pragmaprobe.experiments.compare.study import compare as compare
    from pragmaprobe.experiments.crossover.analysis import crossover_from_states as crossover_from_states
    from pragmaprobe.experiments.crossover.study import crossover as crossover
    from pragmaprobe.experiments.evaluate.study import evaluate as evaluate
    from pragmaprobe.experiments.human_study.study import human_study as human_study
    from pragmaprobe.experiments.intervene.study import intervene as intervene
    from pragmaprobe.experiments.judge_audit.study import judge_audit as judge_audit
    from pragmaprobe.experiments.layer_depth.study import layer_depth as layer_depth
    from pragmaprobe.experiments.lnrs.study import lnrs_study as lnrs_study
    from pragmaprobe.experiments.probe.analysis import probe_from_states as probe_from_states
    from pragmaprobe.experiments.probe.study import probe as probe
    from pragmaprobe.experiments.prompting.study import prompting as prompting
    from pragmaprobe.experiments.publishing import report as report
    from pragmaprobe.experiments.refgame.study import refgame_study as refgame_study
    from pragmaprobe.experiments.result import Result as Result
    from pragmaprobe.experiments.tune.study import tune as tune
    from pragmaprobe.experiments.tuning_study.study import tuning_study as tuning_study
    from pragmaprobe.interventions.directions import Direction as Direction
    from pragmaprobe.interventions.directions import fit_direction as fit_direction
    from pragmaprobe.interventions.directions import load_direction as load_direction
    from pragmaprobe.interventions.erasure import Eraser as Eraser
    from pragmaprobe.interventions.erasure import erase as erase
    from pragmaprobe.interventions.erasure import fit_eraser as fit_eraser
    from pragmaprobe.interventions.grafting import graft as graft
    from pragmaprobe.interventions.heads import Attribution as Attribution
    from pragmaprobe.interventions.heads import ablate as ablate
    from pragmaprobe.interventions.heads import attribute_heads as attribute_heads
    from pragmaprobe.interventions.lens import lens as lens
    from pragmaprobe.interventions.patching import patch as patch
    from pragmaprobe.interventions.steering import steer as steer
    from pragmaprobe.models.capture import capture as capture
    from pragmaprobe.models.generation import generate as generate
    from pragmaprobe.models.launch import across_processes as across_processes
    from pragmaprobe.models.loading import load_model as load_model
    from pragmaprobe.models.model import Model as Model
    from pragmaprobe.models.scoring import score as score

# Names load on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Attribution": "interventions.heads",
    "Direction": "interventions.directions",
    "Eraser": "interventions.erasure",
    "Model": "models.model",
    "PragmaprobeError": "errors",
    "Result": "experiments.result",
    "States": "data.states",
    "ablate": "interventions.heads",
    "across_processes": "models.launch",
    "attribute_heads": "interventions.heads",
    "capture": "models.capture",
    "compare": "experiments.compare.study",
    "compare_from_states": "experiments.compare.analysis",
    "crossover": "experiments.crossover.study",
    "crossover_from_states": "experiments.crossover.analysis",
    "erase": "interventions.erasure",
    "evaluate": "experiments.evaluate.study",
    "fit_direction": "interventions.directions",
    "fit_eraser": "interventions.erasure",
    "generate": "models.generation",
    "graft": "interventions.grafting",
    "human_study": "experiments.human_study.study",
    "intervene": "experiments.intervene.study",
    "judge_audit": "experiments.judge_audit.study",
    "layer_depth": "experiments.layer_depth.study",
    "lens": "interventions.lens",
    "lnrs": "analysis.lnrs",
    "lnrs_study": "experiments.lnrs.study",
    "load_direction": "interventions.directions",
    "load_model": "models.loading",
    "load_questions": "data.catalogue",
    "load_states": "data.states",
    "load_stimuli": "data.stimulus_catalogue",
    "patch": "interventions.patching",
    "probe": "experiments.probe.study",
    "probe_from_states": "experiments.probe.analysis",
    "prompting": "experiments.prompting.study",
    "refgame_study": "experiments.refgame.study",
    "report": "experiments.publishing",
    "score": "models.scoring",
    "steer": "interventions.steering",
    "tune": "experiments.tune.study",
    "tuning_study": "experiments.tuning_study.study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pragmaprobe' has no attribute {name!r}")
    return getattr(import_module(f"pragmaprobe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
