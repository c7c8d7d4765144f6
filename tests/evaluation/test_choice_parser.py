import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragmaprobe.evaluation.choice_parser import first_answer, parse_choice

OPTIONS = ["He is cold.", "She wants tea.", "He wants the window shut.", "2 hours have passed."]
LISTED = "\n".join(f"{number}) {option}" for number, option in enumerate(OPTIONS, 1))


@pytest.mark.parametrize(
    "reply",
    [
        "3",
        " 3.\n",
        "(3)",
        "Option 3",
        "3) He wants the window shut.",
        "3) He would like it closed.\n\nHe shivers, and that is why.",
        "he wants the window shut",
        "[Answer] 3) He wants the window shut.",
        "Option 1 is tempting.\n\n**[Answer]:**\n3",
        "[Answer] 1\nWait, that is too literal.\n[Answer] 3",
        "[answer] He wants the window shut.",
        "[Answer] The correct answer is 3.",
        "[Answer] 3, 3) He wants the window shut.",
        "[Answer] 3, option 3: He wants the window shut.",
        "[Answer], 3",
        "[Answer] 3) He wants the window shut.\nOption 1 is wrong, as the answer is 1 only if taken literally.",
        "Option 1 fits the words. But he looks at the window, so option 3.",
        "Option 1 fits the words, but it misses the point. Option 3.",
        "At first the answer is 1, it seems. On reflection, the answer is **3**.",
        "I would not choose option 1. I choose option 3, and I would never pick 2.",
        "The correct response will be 3) He wants the window shut.",
        "I selected 3). He shivers.",
        "At first I chose option 1. I have chosen option 3.",
        "Option 1 is not correct. Option 3 is the best fit. Option 4 is irrelevant.",
        "Answer: 3",
        "The final answer is $\\boxed{3}$",
        f"{LISTED}\n\nThe best option is 3.",
        "1. He shivers.\n2. He looks at the window.\n\n[Answer] 3",
        "1. He shivers.\n2. He looks at the window.\n\n3) He wants the window shut.",
        "<think>The answer is 1.</think>3",
        "The most likely interpretation is 1 at first sight. The tone says otherwise.\n\n3) He wants the window shut.",
        "At first one would pick 1. But he looks at the window, which points to option 3.",
        "The answer is 3. A literal reader would choose 1.",
        "[Answer] Option 1 is too literal, so the answer is 3.",
        "[Answer]\n1. He flouts Relation.\n2. So he hints.\nThe answer is 3.",
        '[Answer] "3) He wants the window shut."',
        "[Answer] 3. He would like it closed.",
        "[Answer]: Option 3 - he would like it closed.",
        "3) He wants the window shut. [Answer]",
        "The correct answer is: He wants the window shut.",
        "Option 3 best captures his meaning.",
    ],
)
def test_a_reply_that_settles_on_option_3_is_read_as_3(reply):
    assert parse_choice(reply, OPTIONS) == 2


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot say.",
        "5",
        "0",
        "[Answer]",
        "[Answer] 1 or 3",
        "[Answer] 1, 3",
        "[Answer] 1, 3) He wants the window shut.",
        "[Answer] 1, 1) He wants the window shut.",
        "[Answer] 13",
        "[Answer] 3.5",
        "[Answer] 1) He wants the window shut.",
        f"[Answer]\n{LISTED}",
        LISTED,
        "The answer is 1 or 3.",
        "The answer is not 3.",
        "I don't think the answer is 3.",
        "If the answer is 3, he is being indirect.",
        "Option 1 is literal. Option 2 is odd.",
        "3 people are in the room, and all are cold.",
        "1. He shivers.\n2. He looks at the window.",
        "1. Read the story with care.",
        "<think>The answer is 3",
        "Option 3 is the best answer. Option 1 is correct only on a literal reading.",
        "Option 1: too literal. Option 2: no evidence. Option 3: fits best.",
        "1) too literal\n2) no evidence\n3) fits",
        "[Answer] Option 1 is too literal.",
        "Option 3 fits better than option 1.",
    ],
)
def test_a_reply_that_leaves_doubt_chooses_nothing(reply):
    assert parse_choice(reply, OPTIONS) is None


def test_an_option_that_starts_with_a_number_is_not_taken_for_that_number():
    assert parse_choice("[Answer] 2 hours have passed.", OPTIONS) == 3


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("Option 1 fits, so the answer is 1 unless he", None),
        ("1) He is cold.\nThis is too literal, because", None),
        ("Let me think.\n[Answer] 3) He wants the", 2),
        ("The answer is 3, because he", 2),
        ("3\n\nExplanation: the speaker", 2),
    ],
)
def test_a_cut_off_reply_counts_only_if_it_had_given_its_answer(reply, choice):
    assert parse_choice(reply, OPTIONS, cut_off=True) == choice


def test_in_raw_text_an_invented_questions_answer_is_not_read():
    for own in ("Hm.\n[Answer]\n3", "3"):
        assert parse_choice(first_answer(f"{own}\n\nWhy?\nOptions:\n1) a\n2) b\n[Answer] 2\n"), OPTIONS) == 2


@given(st.text(), st.integers(1, 4))
def test_the_last_marker_decides_whatever_precedes_it(reasoning, number):
    assert parse_choice(reasoning, OPTIONS) in (None, 0, 1, 2, 3)
    assert parse_choice(f"{reasoning}\n[Answer] {number}", OPTIONS) == number - 1
