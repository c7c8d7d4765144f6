"""The questions that `compare --test` asks every checkpoint, while it is in memory for the stimuli."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.data.tidy import packed
from pragmaprobe.evaluation.asked_sets import AskedSet
from pragmaprobe.evaluation.flips import option_texts
from pragmaprobe.experiments.stimuli.inputs import StimulusModel, StimulusRun
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost, prompters_for
from pragmaprobe.runs.provenance import describe_data
from pragmaprobe.runs.training_questions import TrainingQuestions, Unseen

OPTIONS = "option_texts"
"""The table that holds the questions' words. It is never published."""


@dataclass(frozen=True)
class Questions:
    sets: Sequence[Unseen]
    trained: TrainingQuestions
    jobs: Mapping[str, Sequence[Job]]
    """By model."""

    def pin(self, folder: RunFolder) -> None:
        """The texts are a part, so that a later command need not name their set again."""
        for sample in (each.sample for each in self.sets):
            folder.pin_entry("tests", sample.name, describe_data(sample))
            texts = option_texts([sample]).drop(columns="dataset")
            folder.save_part({"dataset": sample.name}, {"tables": packed({OPTIONS: texts})})
        self.trained.note(folder)


def load_tests(run: StimulusRun, models: Sequence[StimulusModel]) -> Questions:
    settings = run.settings
    if not settings.test:
        return Questions([], TrainingQuestions(), {})
    meta_models = {model.name: model.meta_model for model in models}
    trained = TrainingQuestions.of(meta_models, settings.test, settings.data_dir, settings.out)
    wholes = [load_questions(name, data_dir=settings.data_dir) for name in settings.test]
    sets = [trained.unseen(whole, settings.limit, settings.sample_seed, by_item=True) for whole in wholes]
    asked: dict[tuple[int, bool, str], AskedSet] = {}

    def jobs(model: StimulusModel) -> Iterator[Job]:
        for prompt_format in model.subject.items:
            # Punctuation is no part of an answer's prompt, so `bare` asks as `raw` does.
            is_chat = prompt_format == "chat"
            chat = (settings.system, settings.template_option) if is_chat else (None, {})
            [prompter] = prompters_for(model.meta_model, ["chat" if is_chat else "raw"], *chat).values()
            for questions in (each.questions for each in sets):
                if (alike := (id(model.meta_model), is_chat, questions.name)) not in asked:
                    asked[alike] = AskedSet.of(model.meta_model, prompter, questions)
                key = {"model": model.name, "prompt_format": prompt_format, "dataset": questions.name}
                yield Job([key], partial(_answer, asked[alike]), model, Cost(len(questions), asked[alike].tokens))

    return Questions(sets, trained, {model.name: list(jobs(model)) for model in models})


def _answer(test: AskedSet, context: Context) -> None:
    answers, _ = test.answer(context.model, context.advance, cache=True)
    context.save(context.missing[0], {"answers": answers})
