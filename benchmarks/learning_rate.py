"""Compare learning rates and schedules by accuracy on Social IQa's dev split, for one range and one seed.

python benchmarks/learning_rate.py [RATE ...] [--schedule linear]

Each is also scored with the end token counted, as training counts it and the `accuracy` metric does not.
"""

import argparse

import pandas as pd

import pragmaprobe as pp
from pragmaprobe.analysis.intervals import proportion_difference
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import question_branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.tuning.arms import Scope
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.preferences import preferences
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import train

QUESTIONS = 1000


def graded(model: pp.Model, prompter: Prompter, dev: QuestionSet, *, cache: bool) -> dict[str, pd.DataFrame]:
    plain = [question_branches(prompter, question) for question in dev.questions]
    ended = [Branches(b.prompt, tuple((*option, prompter.end_token) for option in b.options)) for b in plain]
    logprobs = score_branches(model, plain + ended, cache=cache).logprobs
    return {"no": grade(dev, plain, logprobs[: len(dev)]), "yes": grade(dev, ended, logprobs[len(dev) :])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rates", nargs="*", type=float, default=[3e-5, 1e-4, 3e-4])
    parser.add_argument("--schedule", choices=["constant", "linear"], default="constant")
    arguments = parser.parse_args()

    base = pp.load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompter = Prompter(base, "chat")
    dev = pp.load_questions("social_iqa:dev")
    sample = pp.load_questions("social_iqa:train").without([dev]).sample(QUESTIONS)
    dev = dev.sample(QUESTIONS)
    pairs = preferences(prompter, sample, Recipe().max_length).questions
    reference = score_branches(base, pairs).logprobs
    before = graded(base, prompter, dev, cache=True)

    print("learning_rate,end_token,base_accuracy,accuracy,difference,low,high", flush=True)
    for rate in arguments.rates:
        recipe = Recipe(learning_rate=rate, schedule=arguments.schedule)
        arm = train(base, Scope(LayerRange(9, 30)), TrainingJob(pairs, reference, recipe=recipe)).model
        for end_token, new in graded(arm, prompter, dev, cache=False).items():
            old = before[end_token]
            gain = proportion_difference((new.correct - old.correct).to_numpy(), old.cluster.to_numpy())
            figures = (old.correct.mean(), new.correct.mean(), gain.value, gain.low, gain.high)
            print(f"{rate:g}", end_token, *(f"{figure:.4f}" for figure in figures), sep=",", flush=True)


if __name__ == "__main__":
    main()
