"""Work out all that a study of stimuli will read, and refuse bad input, before any weights are loaded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.probing import SHARED_TRAINING
from pragmaprobe.analysis.resampling import fewest_in_a_cell
from pragmaprobe.data.regions import CONTEXT, TEXT, Region, find_regions, preceding
from pragmaprobe.data.row_columns import text_columns
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST, Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.options import StimulusSettings
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials
from pragmaprobe.experiments.stimuli.subjects import Format, Reading, Subject, lend_templates, notes_of, subject
from pragmaprobe.models.capture import every_layer
from pragmaprobe.models.engine.packing_check import require_sublayers
from pragmaprobe.models.loading import ModelSource
from pragmaprobe.models.model import Model
from pragmaprobe.models.trainer_folders import description_hash
from pragmaprobe.runs.examples import Example, cells_of, seen
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.models import LocalModel, meta_model_of
from pragmaprobe.runs.provenance import DATED
from pragmaprobe.runs.run import Run
from pragmaprobe.storage import digest

Formats = Callable[[bool, bool], Sequence[Format]]
"""A study's formats for a model, given whether it has a chat template, and whether all the models have one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StimulusModel(LocalModel):
    subject: Subject
    lender: str | None
    """Of its chat template."""

    def facts(self, model: Model) -> dict[str, Any]:
        facts = super().facts(model)
        # A base model can gain the chat format when a model that lends it a template joins the run.
        facts["has_chat_template"] = bool(facts.pop("chat_template_hash"))
        return facts

    def load(self, folder: RunFolder) -> Model:
        model, subject = super().load(folder), self.subject
        for each in subject.items:
            folder.pin_entry(f"{each}_prompts", self.name, {f"{each}_tokens_hash": subject.inputs(each)})
        if "chat" in subject.items and self.lender is not None:
            folder.note(template_lenders=folder.record.get("template_lenders", {}) | {self.name: self.lender})
        folder.note(tokens_read=notes_of([subject], folder.record.get("tokens_read")))
        return model


@dataclass(frozen=True)
class Inputs:
    materials: Materials
    models: list[StimulusModel]
    rows: StimulusSet
    """All that the models read: the materials, and then any test set."""
    regions: list[Region]


StimulusRun = Run[Any, Inputs]


def load_inputs(
    run: StimulusRun,
    default_formats: Formats,
    sources: Mapping[str, ModelSource] | None = None,
    *,
    sets: Sequence[Materials] = (),
    with_preceding: bool = False,
) -> Inputs:
    """`sources` take the place of --model, and may hold a Trainer's checkpoints under names of their own.

    `sets` are the materials and a test set, if they are loaded already. `with_preceding` adds the words before each
    region.
    """
    settings: StimulusSettings = run.settings
    sets = sets or [load_materials(settings, settings.limit, settings.sample_seed, settings.data_dir)]
    materials, stimuli = sets[0], [each.stimuli for each in sets]
    rows = StimulusSet(" and ".join(each.name for each in stimuli), (), sum((each.stimuli for each in stimuli), ()))
    regions = _regions(stimuli, settings.region or [TEXT if settings.pool == "mean" else LAST])
    if with_preceding:
        earlier = {each.name: preceding(rows, each) for each in regions if each.name not in (LAST, CONTEXT)}
        regions = [own for each in regions for own in (each, earlier.get(each.name)) if own]
    reading = Reading(tuple(region.name for region in regions), settings.site, settings.pool)
    borrowing = run.loading | {"chat_template": settings.chat_template}
    sources = sources or {name: run.source(name) for name in settings.model}
    meta_models, described = {}, {}
    for name, source in sources.items():
        description = name if name in settings.model else description_hash(str(source))
        if description not in described:
            described[description] = meta_model_of(source, borrowing)
        meta_models[name] = described[description]
    lenders = dict.fromkeys(meta_models, settings.chat_template or "")
    if settings.chat_template is None:
        meta_models, lenders = lend_templates(meta_models)
    memory: dict[str, Any] = {"memory": run.memory, "scored_share": 0}
    every, models = all(meta_model.chat_template for meta_model in meta_models.values()), []
    for name, meta_model in meta_models.items():
        if settings.final_norm and meta_model.anatomy.final_norm is None:
            raise PragmaprobeError(f"{name} has no final norm that pragmaprobe knows; leave out --final-norm.")
        formats = settings.prompt_format or default_formats(bool(meta_model.chat_template), every)
        every_layer(meta_model, settings.site, final_norm=settings.final_norm)
        require_sublayers(meta_model, settings.site)
        own = subject(name, meta_model, rows, formats, settings.system, settings.template_option, reading, regions)
        models.append(
            StimulusModel(name, sources[name], meta_model, run.loading, subject=own, lender=lenders.get(name), **memory)
        )
    in_a_chat = any("chat" in model.subject.items for model in models)
    if (settings.system is not None or settings.template_option) and not in_a_chat:
        raise PragmaprobeError("--system and --template-option need the chat format; raw text has no template.")
    # The base's states stay while another model is read. All get the same room, and so the same batches.
    held = min(len(models), 2) * max(model.subject.bytes_in_memory for model in models)
    return Inputs(materials, [replace(model, in_host=held) for model in models], rows, regions)


def _regions(sets: Sequence[StimulusSet], names: Sequence[str]) -> list[Region]:
    found = zip(*(find_regions(each, names) for each in sets), strict=True)
    return [Region(own[0].name, [span for region in own for span in region.spans]) for own in found]


def pin_regions(run: StimulusRun) -> None:
    """A run can gain regions, and each must keep its words."""
    for region in run.inputs.regions:
        if region.name != LAST:
            run.folder.pin_entry("regions", region.name, {"words_hash": digest(region.spans)})
    note_text_columns(run, run.inputs.materials.stimuli)


def note_text_columns(run: Run[Any, Any], stimuli: StimulusSet) -> None:
    """So that they are hidden with the run's texts."""
    if columns := text_columns(stimuli):
        run.folder.note(text_columns=list(dict.fromkeys([*run.record.get("text_columns", ()), *columns])))


def planned_probe(run: StimulusRun) -> pd.DataFrame:
    """For a dry run: the smallest change in a probe's accuracy that the band over all layers would show."""
    materials, layers = run.inputs.materials, len(run.inputs.models[0].subject.layers)
    groups = {materials.stimuli.name: fewest_in_a_cell(materials.design, "group")}
    return planned_accuracy(groups, layers, SHARED_TRAINING)


def stimulus_facts(run: StimulusRun) -> dict[str, Any]:
    return {"data": run.inputs.materials.describe(), **DATED}


def require_same_base(run: Run[Any, Any]) -> None:
    if (base := next(iter(run.record.get("models", run.settings.model)))) != run.settings.model[0]:
        raise PragmaprobeError(
            f"The base of {run.folder.path} is {base}. Name it as the first --model, or use another --out."
        )


def stimulus_workload(run: StimulusRun) -> Tables:
    """The least memory is that of one model's weights and states. Baselines come on top of the tokens."""
    rows = (
        {
            "model": model.name,
            "prompt_formats": " ".join(model.subject.items),
            "template_from": model.lender or "",
            "layers": len(model.subject.layers),
            "tokens": model.subject.tokens(list(model.subject.items)),
            "least_memory_gb": round((model.budget.weights + model.subject.bytes_of_states) / 1e9, 2),
            **model.budget.columns(model.peak()),
        }
        for model in run.inputs.models
    )
    return {"data": run.inputs.materials.counts, "workload": pd.DataFrame(rows)}


def stimulus_example(run: StimulusRun) -> Example:
    own = run.inputs.models[0].subject
    first = seen(own.name, own.meta_model, own.items[own.headline][0].ids, "The first row")
    return [*cells_of(run.inputs.materials.stimuli), first]
