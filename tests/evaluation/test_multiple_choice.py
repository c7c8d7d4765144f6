import pytest

from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.evaluation.multiple_choice import baselines, grade, metrics
from pragmaprobe.models.prompts import Branches


def graded(questions, lengths, logprobs):
    branches = Branches((1,), tuple((2,) * length for length in lengths))
    return grade(QuestionSet("set", tuple(questions)), [branches] * len(questions), logprobs)


def test_the_sum_picks_one_token_at_minus_1_and_the_mean_picks_four_that_total_minus_2():
    answers = graded([Question("1", "Why?", ("short", "a long one indeed"), 1)], (4, 1), [[-2.0, -1.0]])
    assert answers["choice"].tolist() == [2]
    assert {metric.name: (metric.rule, metric.values[0]) for metric in metrics(answers)} == {
        "accuracy": ("per_token", 1),
        "sum_accuracy": ("sum", 0),
        "margin": ("per_token", 0.5),
        "gold_logprob": ("sum", -2),
    }


def test_a_tie_is_shared_and_a_repeat_of_the_gold_is_no_rival():
    question = Question("1", "Why?", ("yes", "no", "yes"), 2)
    assert question.candidates == (2, 1)
    answers = graded([question, question], (1, 1), [[-1.0, -1.0], [-1.0, -3.0]])
    assert answers[["correct", "correct_by_sum", "tied"]].to_numpy().tolist() == [[0.5, 0.5, 1], [1, 1, 0]]
    assert answers["choice"][1] == 3


def test_a_pair_counts_only_when_both_of_its_readings_are_right():
    types = ("literal", "implied")
    questions = [
        Question(f"{group}{gold}", "Why?", ("x", "y"), gold, group=group, option_types=types)
        for group in "abc"
        for gold in (0, 1)
    ]
    right, wrong = [-1.0, -2.0], [-2.0, -1.0]
    answers = graded(questions, (1, 1), [right, right, right, wrong, right, wrong])
    values = {metric.name: metric.values.mean() for metric in metrics(answers)}
    assert [values[f"{name}_accuracy"] for name in ("literal", "nonliteral", "pair")] == pytest.approx(
        [1, 1 / 3, 1 / 3]
    )


def test_a_larger_group_is_not_a_pair():
    types = ("literal", "implied")
    questions = [Question(str(n), "Why?", ("x", "y"), n % 2, group="g", option_types=types) for n in range(4)]
    names = [metric.name for metric in metrics(graded(questions, (1, 1), [[-1.0, -2.0]] * 4))]
    assert "literal_accuracy" in names and "pair_accuracy" not in names


def test_baselines_share_ties():
    questions = (Question("1", "Why?", ("aa", "bb", "c"), 0), Question("2", "How?", ("a", "bb"), 0))
    assert baselines(QuestionSet("set", questions)) == pytest.approx(
        {"chance": 5 / 12, "longest_option": 1 / 4, "shortest_option": 1 / 2}
    )
