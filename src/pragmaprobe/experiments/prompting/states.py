"""Read the stimuli under each prompt, to see whether a theory moves the states along the intent direction."""

from collections.abc import Iterator, Sequence
from functools import partial

from pragmaprobe.evaluation.theories import Method, load_method
from pragmaprobe.experiments.behaviour.jobs import Job
from pragmaprobe.experiments.behaviour.participants import Cost, Local, Present
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.changes import geometry_changes
from pragmaprobe.experiments.stimulus_study.materials import Materials
from pragmaprobe.experiments.stimulus_study.reading import ANALYSIS_SEED, Reading
from pragmaprobe.experiments.stimulus_study.subjects import Subject
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.capture import reading_items
from pragmaprobe.models.prompts import PromptFormat
from pragmaprobe.models.replies import RAW_CUE, ReplyStore
from pragmaprobe.progress import Advance, ignore

REFERENCE = "simple"


def state_jobs(participant: Local, methods: Sequence[Method], materials: Materials) -> Iterator[Job]:
    for prompt_format in participant.formats:
        yield from _in_format(participant, prompt_format, methods, materials)


def reading_notes(participant: Local, materials: Materials) -> dict[str, list[str]]:
    """By format. Every method's prompt ends alike."""
    reference = load_method(REFERENCE)
    return {each: _under(participant, each, reference, materials).notes(each) for each in participant.formats}


def _under(participant: Local, prompt_format: PromptFormat, method: Method, materials: Materials) -> Subject:
    """Each stimulus takes the question's place. The state is that of the last token before the reply."""
    prompter, cue = participant.prompters[prompt_format], RAW_CUE if prompt_format == "raw" else ""
    items = reading_items(prompter, [method.around(each.prompt()) + cue for each in materials.stimuli.stimuli])
    refuse_long_items(participant.outline, items)
    thinks = bool(prompter.frame and prompter.frame.thinks_next)
    return Subject(participant.name, participant.outline, {prompt_format: items}, thinks)


def _in_format(
    participant: Local, prompt_format: PromptFormat, methods: Sequence[Method], materials: Materials
) -> Iterator[Job]:
    reference: list[Reading] = []
    under = partial(_under, participant, prompt_format, materials=materials)

    def read(subject: Subject, present: Present, advance: Advance) -> Reading:
        states = subject.read(present.model, [prompt_format], final_norm=False, advance=advance)[prompt_format]
        return subject.reading(prompt_format, states, materials.design, ANALYSIS_SEED)

    def job(method: Method) -> Job:
        def do(present: Present, store: ReplyStore, advance: Advance) -> Tables:
            if not reference:
                reference.append(read(under(load_method(REFERENCE)), present, ignore))
            return geometry_changes(read(subject, present, advance), reference[0])

        subject = under(method)
        key = {"model": participant.name, "prompt_format": prompt_format, "method": method.name}
        return Job(participant, key, Cost(len(materials.stimuli), subject.tokens([prompt_format])), do)

    return (job(method) for method in methods if method.name != REFERENCE)
