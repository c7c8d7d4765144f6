"""What is done with one loaded base and its arms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pragmaprobe.analysis.design import Design
from pragmaprobe.experiments.arms.design import Condition, tokens
from pragmaprobe.experiments.stimulus_study.reading import ANALYSIS_SEED, Reading
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import Scores, score_branches
from pragmaprobe.progress import Advance, Progress, ignore
from pragmaprobe.tuning.reference import Reference, reference


def exact(model: Model) -> Model:
    """In bfloat16, a small update would round back to the base's weights, so testing is always in float32."""
    return replace(model, autocast=None)


@dataclass(frozen=True)
class Bench:
    """Only the base's batches are cached: nothing would ask for an arm's again."""

    condition: Condition
    design: Design
    base: Model
    progress: Progress

    @cached_property
    def base_scores(self) -> list[Scores]:
        return self.test(self.base, "the base")

    @cached_property
    def base_reading(self) -> Reading:
        return self.read(self.base, self.stage("reading the stimuli with the base", self.condition.stimulus_tokens))

    @cached_property
    def references(self) -> dict[str, Reference]:
        scopes = [arm.scope for arm in self.condition.arms]
        return {
            name: reference(
                self.base, train.questions, scopes, self.stage("scoring the reference", tokens(train.questions))
            )
            for name, train in self.condition.trains.items()
        }

    def stage(self, name: str, tokens: float) -> Advance:
        return self.progress.stage(name, self.condition.subject.parameters * tokens)

    def score(self, model: Model, branches: Sequence[Branches], stage: str) -> Scores:
        advance, layers = self.stage(stage, tokens(branches)), range(model.depth + 1)
        return score_branches(exact(model), branches, layers=layers, cache=model is self.base, advance=advance)

    def test(self, model: Model, name: str) -> list[Scores]:
        tests = self.condition.tests.items()
        return [self.score(model, branches, f"testing {name} on {dataset}") for dataset, branches in tests]

    def read(self, model: Model, advance: Advance = ignore) -> Reading:
        subject, own = self.condition.subject, self.condition.prompt_format
        states = subject.read(exact(model), [own], final_norm=False, cache=model is self.base, advance=advance)
        return subject.reading(own, states[own], self.design, ANALYSIS_SEED)
