"""Who is asked which questions, in the studies of answers."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pragmaprobe.data.catalogue import load_human_accuracy, load_human_answers, load_listings, load_questions
from pragmaprobe.data.questions import Listing, QuestionSet
from pragmaprobe.data.tidy import Tables, packed, unpacked
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.accuracy import reference_levels
from pragmaprobe.evaluation.answer_tables import answer_tables
from pragmaprobe.evaluation.human_tables import stored_answers
from pragmaprobe.evaluation.refusals import may_hold_failures, without_refusals
from pragmaprobe.experiments.options import AnswerSettings
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.models.generation.replies import Reply, Sampling
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.progress import say
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import LocalModel, ServedModel
from pragmaprobe.runs.parts import Key, Part
from pragmaprobe.runs.provenance import describe_data, reply_store
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.training_questions import TrainingQuestions, without_left_out


@dataclass(frozen=True)
class EvalSet:
    whole: QuestionSet
    questions: QuestionSet
    """Those that are asked."""
    listings: list[Listing]
    sample: QuestionSet
    """As the run folder knows it: with any training questions of a model that joined the run later."""
    trained_on: int

    @property
    def counts(self) -> dict[str, Any]:
        sizes = {"available": len(self.whole), "trained_on": self.trained_on, "used": len(self.questions)}
        return {"dataset": self.whole.name, **sizes, "listings": len(self.listings)}


Respondents = Sequence[LocalModel | ServedModel]


def respondents(run: Run[Any, Any], for_judges: Collection[str] = ()) -> Respondents:
    """`for_judges` are the template options that a judge takes, and that a model therefore need not know."""
    settings: AnswerSettings = run.settings
    if settings.base_url is None:
        if settings.api_key_env or settings.request_option:
            raise PragmaprobeError("--api-key-env and --request-option are for an endpoint; add --base-url.")
        return [run.local_model(name, for_judges) for name in settings.model]
    if "raw" in settings.prompt_format or set(settings.template_option) - set(for_judges) or settings.chat_template:
        raise PragmaprobeError("An endpoint applies its own chat template; drop the raw format and template options.")
    served = {name: run.source(name) for name in settings.model}
    if "model" not in settings.model_fields_set or not all(isinstance(source, str) for source in served.values()):
        raise PragmaprobeError("With --base-url, give each --model by the name that the endpoint knows it by.")
    address = (settings.base_url, settings.api_key_env, settings.system, settings.request_option)
    connection = (settings.concurrency, settings.max_retries)
    return [
        ServedModel(name, Endpoint(str(source), *address, *connection, final_text=after_thinking))
        for name, source in served.items()
    ]


def training_of(asked: Respondents, settings: AnswerSettings) -> TrainingQuestions:
    meta_models = {each.name: each.meta_model if isinstance(each, LocalModel) else each.endpoint.name for each in asked}
    return TrainingQuestions.of(meta_models, settings.test, settings.data_dir, settings.out)


def load_eval_set(
    source: str,
    settings: AnswerSettings,
    asked: Respondents,
    trained: TrainingQuestions,
    orders: int | None = 1,
    default_orders: int | None = 1,
    name: str | None = None,
) -> EvalSet:
    """`name` is the set's name in the run, where that is not `source`."""
    loaded = load_questions(source, data_dir=settings.data_dir)
    whole = replace(loaded, name=name or loaded.name)
    unseen = trained.unseen(whole, settings.limit, settings.sample_seed, by_item=True)
    sample, questions = (replace(each, name=loaded.name) for each in (unseen.sample, unseen.questions))
    require_untemplated(questions)
    for prompter in (own for each in asked if isinstance(each, LocalModel) for own in each.prompters.values()):
        require_untemplated(questions, prompter.frame)
    listings = load_listings(questions, orders, default=default_orders, data_dir=settings.data_dir)
    return EvalSet(whole, questions, listings, sample, unseen.left_out)


def pin_eval_set(run: Run[Any, Any], test_set: EvalSet, *, with_people: bool = False, **facts: Any) -> None:
    """The reference levels are a part, so that a later command need not name this set again.

    `with_people` adds their answers to each item.
    """
    run.folder.pin_entry("data", test_set.whole.name, describe_data(test_set.sample) | facts)
    key, human, people = {"dataset": test_set.whole.name}, {}, None
    try:
        human = load_human_accuracy(test_set.questions, run.settings.data_dir)
        people = load_human_answers(test_set.questions, run.settings.data_dir) if with_people else None
    except PragmaprobeError as error:
        say(f"The human level is left out. {error}")
    if human or test_set.trained_on or not run.folder.has_part(key):
        tables = reference_levels(test_set.questions, human) | {"data": pd.DataFrame([test_set.counts])}
        run.folder.save_part(key, {"tables": packed(tables if people is None else tables | stored_answers(people))})


def choice_tables(run: Run[Any, Any]) -> Tables:
    """The answers and their accuracies, on the questions that no model of the run was tuned on."""
    tables = without_left_out(run.tables(), run.record)
    if "trained_on" in tables["data"]:
        tables["data"] = tables["data"].fillna({"trained_on": 0}).astype({"trained_on": int})
    run.folder.note(seeds=sorted(tables["answers"]["seed"].unique().tolist()))
    return tables | answer_tables(tables["answers"])


def reply_jobs(
    model: LocalModel | ServedModel,
    key: Key,
    texts: Sequence[str],
    settings: AnswerSettings,
    read: Callable[[list[Reply]], Tables],
) -> Iterator[Job]:
    """One for each sample. `key` has the format and the seed."""
    if settings.samples > 1 and not settings.temperature:
        raise PragmaprobeError("At temperature 0 all samples are the same; raise --temperature, or drop --samples.")

    def do(context: Context) -> None:
        [own] = context.job.outputs
        sampling = Sampling(
            settings.max_new_tokens, settings.temperature, settings.repetition_penalty, key["seed"], own["sample"]
        )
        respondent = model.respondent(context.model, key["prompt_format"])
        replies = respondent.replies(texts, sampling, reply_store(context.folder), context.advance)
        counts = Counter(json.dumps(reply.applied, sort_keys=True) for reply in replies)
        applied = pd.DataFrame({"applied": list(counts), "replies": list(counts.values())})
        context.save(own, without_refusals(read(replies), replies, model.name) | {"sampling": applied})

    def outdated(part: Part) -> bool:
        return isinstance(model, ServedModel) and may_hold_failures(unpacked(part["tables"]))

    cost = model.cost(texts, key["prompt_format"], settings.max_new_tokens)
    return (Job([{**key, "sample": sample}], do, model, cost, outdated=outdated) for sample in range(settings.samples))
