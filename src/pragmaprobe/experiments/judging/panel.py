"""A run's judges, and the jobs in which they score answers and are audited."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation import judges
from pragmaprobe.evaluation.audit import FULL, QUICK, audit_answers, brief_audit_answers
from pragmaprobe.evaluation.rubrics import Comparison, Rubric, load_rubric, rubric_of
from pragmaprobe.experiments.behaviour.jobs import Job
from pragmaprobe.experiments.behaviour.participants import (
    Classifier,
    Cost,
    Local,
    Participant,
    Present,
    Remote,
    known_options,
    local,
)
from pragmaprobe.experiments.judging.settings import KEYLESS_JUDGE, JudgeSettings, ScoreSettings
from pragmaprobe.experiments.judging.verdict_parts import JUDGED, texts_hash
from pragmaprobe.experiments.result import Tables
from pragmaprobe.models.endpoints import Endpoint
from pragmaprobe.models.entailment import find_entailer
from pragmaprobe.models.generation import LocalRespondent
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.replies import ReplyStore, Sampling
from pragmaprobe.models.scoring import as_items
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.models.tree import count_nodes
from pragmaprobe.progress import Advance, say
from pragmaprobe.reports.run_folder import RunFolder


@dataclass(frozen=True)
class Judge:
    participant: Participant
    mode: str
    """`written`, `expected` or `entailment`."""
    rubric: Rubric
    max_tokens: int
    audit_questions: int | None = None
    """For the audit inside a run. None means as many as the run gave this judge before."""
    template_option: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.participant.name

    def with_template_option(self, options: Mapping[str, Any]) -> "Judge":
        if not isinstance(self.participant, Local) or options == self.template_option:
            return self
        prompters = {each: Prompter(self.participant.outline, each, None, options) for each in self.participant.formats}
        return replace(self, participant=replace(self.participant, prompters=prompters), template_option=options)

    def as_in(self, run: RunFolder) -> "Judge":
        """The judge with what it keeps from the run's earlier commands."""
        if self.name not in run.record.get("judges", {}):
            return self
        # Version 0.1.0 recorded neither: its audits were short, and its judges took no template option.
        questions = self.audit_questions or run.record.get("audit_questions", {}).get(self.name, QUICK)
        held = run.record["judging"][self.name].get("template_option")
        options = {} if held is None else self.template_option or held
        return replace(self.with_template_option(options), audit_questions=questions)

    def claim(self, run: RunFolder) -> None:
        """Until a judge has given a verdict, its settings can still be mended."""
        judge, begun = self.as_in(run), self.name in run.record.get("judges", {})
        facts: dict[str, object] = {"mode": self.mode}
        if self.mode != "entailment":
            facts["rubric"] = self.rubric.text
        if self.mode == "written":
            facts["judge_max_tokens"] = self.max_tokens
        if isinstance(self.participant, Local) and (not begun or "template_option" in run.record["judging"][self.name]):
            facts["template_option"] = dict(judge.template_option)
        elif self.template_option:
            say(f"{self.name} began to judge this run without template options, and goes on without them.")
        if begun:
            run.claim_entry("judging", self.name, facts)
        run.note(judging={**run.record.get("judging", {}), self.name: facts})
        if run.record.get("study") != "judge-audit":
            sizes = run.record.get("audit_questions", {})
            run.note(audit_questions={**sizes, self.name: judge.audit_questions or FULL})

    def verdict_job(self, key: Mapping[str, Any], answers: pd.DataFrame, seen: str | None) -> Job:
        """`seen` is the hash of the texts behind the stored verdicts, if there are any."""
        job, texts = self._job(key, answers, ["item"], "verdicts"), texts_hash(answers)
        return replace(
            job,
            do=lambda *arguments: job.do(*arguments) | {JUDGED: pd.DataFrame({"hash": [texts]})},
            outdated=lambda tables: seen != texts or self._may_hold_failures(tables["verdicts"]),
        )

    def audit(self, questions: int, seed: int = 0) -> Job:
        """All five kinds of answer to each question."""
        return self._audit_job(audit_answers(questions, seed), seed)

    def own_audit(self) -> Job:
        """The audit inside a run."""
        return self._audit_job(brief_audit_answers(self.audit_questions or FULL), seed=0)

    def _audit_job(self, answers: pd.DataFrame, seed: int) -> Job:
        def outdated(tables: Tables) -> bool:
            verdicts = tables["audit_verdicts"]
            return set(verdicts["item"]) != set(answers["item"]) or self._may_hold_failures(verdicts)

        return replace(self._job({"seed": seed}, answers, ["item", "condition"], "audit_verdicts"), outdated=outdated)

    def _job(self, key: Mapping[str, Any], answers: pd.DataFrame, kept: Sequence[str], table: str) -> Job:
        """`answers` has the three texts of each comparison, and the columns that the verdicts keep."""
        comparisons = [Comparison(*texts) for texts in answers[["question", "answer", "gold"]].to_numpy().tolist()]

        def do(present: Present, store: ReplyStore, advance: Advance) -> Tables:
            verdicts = self._verdicts(comparisons, present, store, advance)
            return {table: judges.verdict_table(answers[list(kept)], verdicts)}

        return Job(self.participant, {"judge": self.name, **key, "kind": table}, self._cost(comparisons), do)

    def _may_hold_failures(self, verdicts: pd.DataFrame) -> bool:
        """An endpoint's own empty reply is marked as such. One with no mark may have been a server's failure."""
        silent = verdicts.loc[verdicts["fault"] == judges.NO_REPLY, "applied"]
        return isinstance(self.participant, Remote) and any('"empty"' not in applied for applied in silent)

    def _verdicts(
        self, comparisons: Sequence[Comparison], present: Present, store: ReplyStore, advance: Advance
    ) -> list[judges.Verdict]:
        if isinstance(self.participant, Classifier):
            return judges.entailment_verdicts(self.participant.entailer, comparisons, advance)
        (respondent,) = present.respondents.values()
        if isinstance(respondent, LocalRespondent) and self.mode == "expected":
            return judges.expected_verdicts(respondent.model, respondent.prompter, self.rubric, comparisons, advance)
        return judges.written_verdicts(respondent, self.rubric, comparisons, Sampling(self.max_tokens), store, advance)

    def _cost(self, comparisons: Sequence[Comparison]) -> Cost:
        judge, texts = self.participant, judges.written_prompts(self.rubric, comparisons)
        if isinstance(judge, Classifier):
            rows = [judge.entailer.encode(each.answer, each.gold)["input_ids"][0] for each in comparisons]
            return Cost(len(rows), sum(map(len, rows)))
        if isinstance(judge, Remote):
            return judge.cost("chat", texts, self.max_tokens)
        (prompter,) = judge.prompters.values()
        if self.mode == "written":
            prompts = [prompter.before_reply(text) for text in texts]
            return Cost(len(texts), count_nodes(prompts), len(texts) * self.max_tokens)
        asked = product(comparisons, judges.ORDERS)
        branches = [each for pair in asked for each in judges.scale_branches(prompter, self.rubric, *pair)]
        return Cost(len(branches), count_nodes([item.ids for item in as_items(branches)]))


def panel(settings: JudgeSettings, *, needed: bool = True) -> list[Judge]:
    rubric = load_rubric(settings.rubric)
    if settings.judge_base_url is None and (settings.judge_api_key_env or settings.judge_request_option):
        raise PragmaprobeError("--judge-api-key-env and --judge-request-option need --judge-base-url.")
    if settings.judge_base_url is not None and not settings.judge:
        raise PragmaprobeError("With --judge-base-url, give --judge by the name that the endpoint knows it by.")
    seated = [_seated(name, settings, rubric) for name in settings.judge or [KEYLESS_JUDGE] * needed]
    if settings.judge_template_option and not any(isinstance(judge.participant, Local) for judge in seated):
        raise PragmaprobeError("--judge-template-option needs a local language model as --judge.")
    return seated


def recalled(run: RunFolder, name: str, settings: JudgeSettings) -> Judge:
    """One of the run's judges, as run.json describes it. A key that was named for another address stays away."""
    facts, address = run.record["judging"][name], run.record["judges"][name].get("base_url")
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
    return _seated(name, settings.model_copy(update=own), rubric_of(facts.get("rubric", ""))).as_in(run)


def _seated(name: str, settings: JudgeSettings, rubric: Rubric) -> Judge:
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
        return Judge(Remote(name, endpoint), "written", *shared)
    if entailer := find_entailer(name, settings.device, settings.trust_remote_code):
        return Judge(Classifier(name, entailer), "entailment", *shared)
    model = local(name, name, settings)
    options = known_options(model.outline, settings.template_option) | settings.judge_template_option
    return Judge(model, settings.judge_mode or "expected", *shared).with_template_option(options)
