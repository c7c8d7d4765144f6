"""A run's judges, and the jobs in which they score answers and are audited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, unpacked
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation import judges
from pragmaprobe.evaluation.audit import FULL, QUICK, audit_answers, brief_audit_answers
from pragmaprobe.evaluation.rubrics import Comparison, Rubric, load_rubric, rubric_of
from pragmaprobe.experiments.answers.verdict_parts import JUDGED, texts_hash
from pragmaprobe.experiments.options import JudgeSettings, ScoreSettings
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.entailment import find_entailer
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.scoring import as_items
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.progress import say
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import (
    Cost,
    EntailmentModel,
    LocalModel,
    ServedModel,
    known_options,
    meta_model_of,
    prompters_for,
)
from pragmaprobe.runs.parts import Part
from pragmaprobe.runs.provenance import reply_store
from pragmaprobe.runs.run import Run

KEYLESS_JUDGE = "facebook/bart-large-mnli"


@dataclass(frozen=True)
class Judge:
    model: LocalModel | ServedModel | EntailmentModel
    mode: str
    """`written`, `expected` or `entailment`."""
    rubric: Rubric
    max_tokens: int
    audit_questions: int | None = None
    """For the audit inside a run. None means as many as the run gave this judge before."""
    template_option: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.model.name

    def with_template_option(self, options: Mapping[str, Any]) -> "Judge":
        if not isinstance(self.model, LocalModel) or options == self.template_option:
            return self
        prompters = {each: Prompter(self.model.meta_model, each, None, options) for each in self.model.formats}
        return replace(self, model=replace(self.model, prompters=prompters), template_option=options)

    def as_in(self, run: RunFolder) -> "Judge":
        """The judge with what it keeps from the run's earlier commands."""
        if self.name not in run.record.get("judging", {}):
            return self
        # Version 0.1.0 recorded neither: its audits were short, and its judges took no template option.
        questions = self.audit_questions or run.record.get("audit_questions", {}).get(self.name, QUICK)
        if self.name not in run.record.get("judges", {}):
            return replace(self, audit_questions=questions)
        held = run.record["judging"][self.name].get("template_option")
        options = {} if held is None else self.template_option or held
        return replace(self.with_template_option(options), audit_questions=questions)

    def pin(self, run: RunFolder) -> None:
        """Until a judge has given a verdict, its settings can still be mended."""
        judge, begun = self.as_in(run), self.name in run.record.get("judges", {})
        facts: dict[str, object] = {"mode": self.mode}
        if self.mode != "entailment":
            facts["rubric"] = self.rubric.text
        if self.mode == "written":
            facts["judge_max_tokens"] = self.max_tokens
        if isinstance(self.model, LocalModel) and (not begun or "template_option" in run.record["judging"][self.name]):
            facts["template_option"] = dict(judge.template_option)
        elif self.template_option:
            say(f"{self.name} began to judge this run without template options, and goes on without them.")
        if begun:
            run.pin_entry("judging", self.name, facts)
        run.note(judging={**run.record.get("judging", {}), self.name: facts})
        if run.record.get("study") != "judge-audit":
            sizes = run.record.get("audit_questions", {})
            run.note(audit_questions={**sizes, self.name: judge.audit_questions or FULL})

    def verdict_job(self, key: Mapping[str, Any], answers: pd.DataFrame, seen: str | None) -> Job:
        """`seen` is the hash of the texts behind the stored verdicts, if there are any."""
        texts = texts_hash(answers)
        job = self._job(key, answers, ["item"], "verdicts", {JUDGED: pd.DataFrame({"hash": [texts]})})
        return replace(
            job, outdated=lambda part: seen != texts or self._may_hold_failures(unpacked(part["tables"])["verdicts"])
        )

    def audit(self, questions: int, seed: int = 0) -> Job:
        """All five kinds of answer to each question."""
        return self._audit_job(audit_answers(questions, seed), seed)

    def own_audit(self) -> Job:
        """The audit inside a run."""
        return self._audit_job(brief_audit_answers(self.audit_questions or FULL), seed=0)

    def _audit_job(self, answers: pd.DataFrame, seed: int) -> Job:
        def outdated(part: Part) -> bool:
            verdicts = unpacked(part["tables"])["audit_verdicts"]
            return set(verdicts["item"]) != set(answers["item"]) or self._may_hold_failures(verdicts)

        return replace(self._job({"seed": seed}, answers, ["item", "condition"], "audit_verdicts"), outdated=outdated)

    def _job(
        self, key: Mapping[str, Any], answers: pd.DataFrame, kept: Sequence[str], table: str, more: Tables | None = None
    ) -> Job:
        """`answers` has the three texts of each comparison, and the columns that the verdicts keep."""
        comparisons = [Comparison(*texts) for texts in answers[["question", "answer", "gold"]].to_numpy().tolist()]

        own = {"judge": self.name, **key, "kind": table}

        def do(context: Context) -> None:
            verdicts = judges.verdict_table(answers[list(kept)], self._verdicts(comparisons, context))
            context.save(own, {table: verdicts, **(more or {})})

        return Job([own], do, self.model, self._cost(comparisons))

    def _may_hold_failures(self, verdicts: pd.DataFrame) -> bool:
        """An endpoint's own empty reply is marked as such. One with no mark may have been a server's failure."""
        silent = verdicts.loc[verdicts["fault"] == judges.NO_REPLY, "applied"]
        return isinstance(self.model, ServedModel) and any('"empty"' not in applied for applied in silent)

    def _verdicts(self, comparisons: Sequence[Comparison], context: Context) -> list[judges.Verdict]:
        if isinstance(self.model, EntailmentModel):
            return judges.entailment_verdicts(context.model, comparisons, context.advance)
        respondent = self.model.respondent(context.model, self.model.formats[0])
        if isinstance(respondent, LocalRespondent) and self.mode == "expected":
            return judges.expected_verdicts(
                context.model, respondent.prompter, self.rubric, comparisons, context.advance
            )
        sampling, store = Sampling(self.max_tokens), reply_store(context.folder)
        return judges.written_verdicts(respondent, self.rubric, comparisons, sampling, store, context.advance)

    def _cost(self, comparisons: Sequence[Comparison]) -> Cost:
        judge, texts = self.model, judges.written_prompts(self.rubric, comparisons)
        if isinstance(judge, EntailmentModel):
            rows = [judge.entailer.encode(each.answer, each.gold)["input_ids"][0] for each in comparisons]
            return Cost(len(rows), sum(map(len, rows)))
        if isinstance(judge, ServedModel):
            return judge.cost(texts, "chat", self.max_tokens)
        (prompter,) = judge.prompters.values()
        if self.mode == "written":
            prompts = [prompter.before_reply(text) for text in texts]
            return Cost(len(texts), count_nodes(prompts), len(texts) * self.max_tokens)
        asked = product(comparisons, judges.ORDERS)
        branches = [each for pair in asked for each in judges.scale_branches(prompter, self.rubric, *pair)]
        return Cost(len(branches), count_nodes([item.ids for item in as_items(branches)]))


def panel(run: Run[Any, Any], *, needed: bool = True) -> list[Judge]:
    """The judges that the command names. With none, and if one is `needed`, the one that needs no key."""
    settings: JudgeSettings = run.settings
    rubric = load_rubric(settings.rubric)
    if settings.judge_base_url is None and (settings.judge_api_key_env or settings.judge_request_option):
        raise PragmaprobeError("--judge-api-key-env and --judge-request-option need --judge-base-url.")
    if settings.judge_base_url is not None and not settings.judge:
        raise PragmaprobeError("With --judge-base-url, give --judge by the name that the endpoint knows it by.")
    names = settings.judge or ([KEYLESS_JUDGE] if needed else [])
    seated = [_seated(name, settings, run.loading, rubric) for name in names]
    if settings.judge_template_option and not any(isinstance(judge.model, LocalModel) for judge in seated):
        raise PragmaprobeError("--judge-template-option needs a local language model as --judge.")
    return seated


def recalled(run: Run[Any, Any], name: str) -> Judge:
    """One of the run's judges, as run.json describes it. A key that was named for another address stays away."""
    facts, address = run.record["judging"][name], run.record["judges"][name].get("base_url")
    settings: JudgeSettings = run.settings
    same_address = (settings.judge_base_url or "").rstrip("/") == address
    own = {
        "judge_base_url": address,
        "judge_api_key_env": settings.judge_api_key_env if same_address else None,
        "judge_request_option": run.record["judges"][name].get("request_options", {}),
        "judge_mode": facts["mode"],
        "judge_max_tokens": facts.get("judge_max_tokens", settings.judge_max_tokens),
        "template_option": {},
        "judge_template_option": {},
        "audit_questions": None,
    }
    return _seated(name, settings.model_copy(update=own), run.loading, rubric_of(facts.get("rubric", ""))).as_in(
        run.folder
    )


def _seated(name: str, settings: JudgeSettings, loading: Mapping[str, Any], rubric: Rubric) -> Judge:
    shared = (
        rubric,
        settings.judge_max_tokens,
        settings.audit_questions if isinstance(settings, ScoreSettings) else None,
    )
    if settings.judge_base_url is not None:
        if settings.judge_mode == "expected":
            raise PragmaprobeError("An endpoint gives no probabilities; drop --judge-mode expected.")
        address = (settings.judge_base_url, settings.judge_api_key_env, None, settings.judge_request_option)
        connection = (settings.concurrency, settings.max_retries)
        endpoint = Endpoint(name, *address, *connection, judges=True, final_text=after_thinking)
        return Judge(ServedModel(name, endpoint, section="judges"), "written", *shared)
    if entailer := find_entailer(name, settings.device, settings.trust_remote_code):
        return Judge(EntailmentModel(name, entailer, section="judges", memory=settings.memory), "entailment", *shared)
    meta_model = meta_model_of(name, loading)
    prompters = prompters_for(meta_model, (), None, {})
    model = LocalModel(name, name, meta_model, loading, prompters, section="judges", memory=settings.memory)
    options = known_options(model.meta_model, settings.template_option) | settings.judge_template_option
    return Judge(model, settings.judge_mode or "expected", *shared).with_template_option(options)
