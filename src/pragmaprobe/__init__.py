"""Find out whether, and at which layers, a language model represents what a speaker means."""

import os
import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
_IMPORTED = time.time()

if TYPE_CHECKING:
    from pragmaprobe import plots as plots
    from pragmaprobe import stats as stats
    from pragmaprobe.analysis.lnrs import lnrs as lnrs
    from pragmaprobe.data.catalogue import load_questions as load_questions
    from pragmaprobe.data.states import States as States
    from pragmaprobe.data.states import load_states as load_states
    from pragmaprobe.data.stimulus_catalogue import load_stimuli as load_stimuli
    from pragmaprobe.errors import PragmaprobeError as PragmaprobeError
    from pragmaprobe.experiments import merge as merge
    from pragmaprobe.experiments.answers.evaluate import evaluate as evaluate
    from pragmaprobe.experiments.answers.human_study import human_study as human_study
    from pragmaprobe.experiments.answers.judge_audit import judge_audit as judge_audit
    from pragmaprobe.experiments.answers.lnrs import lnrs_study as lnrs_study
    from pragmaprobe.experiments.answers.prompting import prompting as prompting
    from pragmaprobe.experiments.edits.intervene import intervene as intervene
    from pragmaprobe.experiments.edits.trace import trace as trace
    from pragmaprobe.experiments.stimuli.check_items import check_items as check_items
    from pragmaprobe.experiments.stimuli.compare import compare as compare
    from pragmaprobe.experiments.stimuli.compare import compare_from_states as compare_from_states
    from pragmaprobe.experiments.stimuli.crossover import crossover as crossover
    from pragmaprobe.experiments.stimuli.crossover import crossover_from_states as crossover_from_states
    from pragmaprobe.experiments.stimuli.probe import probe as probe
    from pragmaprobe.experiments.stimuli.probe import probe_from_states as probe_from_states
    from pragmaprobe.experiments.stimuli.surprisal import surprisal_study as surprisal_study
    from pragmaprobe.experiments.tuned.layer_depth import layer_depth as layer_depth
    from pragmaprobe.experiments.tuned.refgame import refgame_study as refgame_study
    from pragmaprobe.experiments.tuned.tune import tune as tune
    from pragmaprobe.experiments.tuned.tuning_study import tuning_study as tuning_study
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
    from pragmaprobe.models.generation.local import generate as generate
    from pragmaprobe.models.launch import across_processes as across_processes
    from pragmaprobe.models.loading import load_model as load_model
    from pragmaprobe.models.model import Model as Model
    from pragmaprobe.models.scoring import score as score
    from pragmaprobe.models.surprisal import surprisal as surprisal
    from pragmaprobe.options import Settings as Settings
    from pragmaprobe.options import option as option
    from pragmaprobe.runs.jobs import Job as Job
    from pragmaprobe.runs.publishing import report as report
    from pragmaprobe.runs.result import Analysis as Analysis
    from pragmaprobe.runs.result import Result as Result
    from pragmaprobe.runs.run import Run as Run
    from pragmaprobe.runs.study import Study as Study

# Names load on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Analysis": "runs.result",
    "Attribution": "interventions.heads",
    "Direction": "interventions.directions",
    "Eraser": "interventions.erasure",
    "Job": "runs.jobs",
    "Model": "models.model",
    "PragmaprobeError": "errors",
    "Result": "runs.result",
    "Run": "runs.run",
    "Settings": "options",
    "States": "data.states",
    "Study": "runs.study",
    "ablate": "interventions.heads",
    "across_processes": "models.launch",
    "attribute_heads": "interventions.heads",
    "capture": "models.capture",
    "check_items": "experiments.stimuli.check_items",
    "compare": "experiments.stimuli.compare",
    "compare_from_states": "experiments.stimuli.compare",
    "crossover": "experiments.stimuli.crossover",
    "crossover_from_states": "experiments.stimuli.crossover",
    "erase": "interventions.erasure",
    "evaluate": "experiments.answers.evaluate",
    "fit_direction": "interventions.directions",
    "fit_eraser": "interventions.erasure",
    "generate": "models.generation.local",
    "graft": "interventions.grafting",
    "human_study": "experiments.answers.human_study",
    "intervene": "experiments.edits.intervene",
    "judge_audit": "experiments.answers.judge_audit",
    "layer_depth": "experiments.tuned.layer_depth",
    "lens": "interventions.lens",
    "lnrs": "analysis.lnrs",
    "lnrs_study": "experiments.answers.lnrs",
    "load_direction": "interventions.directions",
    "load_model": "models.loading",
    "load_questions": "data.catalogue",
    "load_states": "data.states",
    "load_stimuli": "data.stimulus_catalogue",
    "merge": "experiments",
    "option": "options",
    "patch": "interventions.patching",
    "probe": "experiments.stimuli.probe",
    "probe_from_states": "experiments.stimuli.probe",
    "prompting": "experiments.answers.prompting",
    "refgame_study": "experiments.tuned.refgame",
    "report": "runs.publishing",
    "score": "models.scoring",
    "steer": "interventions.steering",
    "surprisal": "models.surprisal",
    "surprisal_study": "experiments.stimuli.surprisal",
    "trace": "experiments.edits.trace",
    "tune": "experiments.tuned.tune",
    "tuning_study": "experiments.tuned.tuning_study",
}
_MODULES = ("plots", "stats")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"pragmaprobe.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pragmaprobe' has no attribute {name!r}")
    return getattr(import_module(f"pragmaprobe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
