import ast

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import pragmaprobe as pp
from pragmaprobe.data.catalogue import load_listings
from pragmaprobe.data.questions import Listing, Question, QuestionSet
from pragmaprobe.evaluation.answering import (
    INSTRUCTION,
    ScoringRequest,
    first_line,
    listed_prompt,
    read_replies,
    scoring_request,
    unlisted_prompt,
)
from pragmaprobe.evaluation.few_shot import draw_examples
from pragmaprobe.models.generation.replies import Reply
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.scoring import score_branches
from tests import tiny

QUESTION = Question("q", "What does he mean?", ("Yes.", "Shut the window.", "No."), 1, option_types=("a", "b", "c"))


def counted(model, rule, listings, prompt_format="raw"):
    votes = scoring_request(rule, Prompter(model, prompt_format), listings)
    return votes.count(score_branches(model, votes.branches).logprobs)


def test_the_sum_prefers_one_token_and_the_mean_prefers_four():
    listing = Listing.rotated(Question("q", "Why?", ("short", "long"), 1), 0)
    branches = [Branches((0,), ((1,), (1, 2, 3, 4)))]
    choices = {
        rule: ScoringRequest(rule, [listing], branches).count([[-1, -2]])["answers"] for rule in ("sum", "per_token")
    }
    assert [choices[rule].loc[0, ["choice", "correct"]].tolist() for rule in choices] == [[1, 0], [2, 1]]


@pytest.mark.parametrize("rule", ["symbol", "sum", "per_token"])
def test_a_tie_is_counted_and_favours_no_option(rule):
    listings = [Listing.rotated(Question(str(item), "Why?", ("a", "b", "c"), item % 3), 0) for item in range(300)]
    answers = ScoringRequest(rule, listings, [Branches((0,), ((1,), (2,), (3,)))] * 300).count([[-1, -1, -2]] * 300)[
        "answers"
    ]
    assert answers["correct"].tolist() == [0.5, 0.5, 0] * 100 and answers["tied"].all()
    assert set(answers["choice"]) == {1, 2} and 0.4 < (answers["choice"] == 1).mean() < 0.6


def test_equal_means_tie_though_their_sums_were_rounded():
    sums = np.cumsum(np.full(7, -5.991465, dtype=np.float32))[[0, 6]].tolist()
    votes = ScoringRequest(
        "per_token", [Listing.rotated(Question("q", "Why?", ("a", "b"), 0), 0)], [Branches((0,), ((1,), (2,) * 7))]
    )
    assert sums[0] != sums[1] / 7 and votes.count([sums])["answers"]["correct"].tolist() == [0.5]


def test_pmi_is_the_gain_over_the_bare_cue():
    model, ids = tiny.model(), lambda text: tiny.tokenizer()(text).input_ids
    expected = [
        tiny.plain_logprob(model.network, ids("What does he mean?\nAnswer:"), ids(f" {option}"))
        - tiny.plain_logprob(model.network, ids("Answer:"), ids(f" {option}"))
        for option in QUESTION.options
    ]
    tables = counted(model, "pmi", [Listing.rotated(QUESTION, order) for order in range(3)])
    tiny.assert_close(tables["options"]["score"], expected)
    assert tables["answers"]["choice"].tolist() == [np.argmax(expected) + 1]


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_published_prompt_is_fed_as_it_is_and_read_at_the_first_step(family):
    model, prompt = tiny.model(family), "Is it cold?\nOptions:\n1) No.\n2) Yes.\n3) Shut the window.\nAnswer: "
    ids = torch.tensor([model.tokenizer(prompt).input_ids], device=model.device)
    start = {"decoder_input_ids": torch.zeros_like(ids[:, :1])} if family == "t5" else {}
    with torch.no_grad():
        logits = model.network(ids, **start).logits[0, -1].cpu()
    expected = softmax(logits[model.tokenizer.convert_tokens_to_ids(["1", "2", "3"])].numpy())
    tables = counted(model, "symbol", [Listing(QUESTION, 0, (2, 0, 1), prompt)])
    tiny.assert_close(tables["options"]["probability"], expected)
    answer = tables["answers"].iloc[0]
    assert (answer["gold"], answer["option"]) == (3, (3, 1, 2)[expected.argmax()])
    assert answer["choice_type"] == "cab"[expected.argmax()]


def test_ten_options_are_refused_by_symbol_alone():
    listings = [Listing.rotated(Question("q", "Why?", tuple("abcdefghij"), 0), 0)]
    assert len(counted(tiny.model(), "sum", listings)["options"]) == 10
    with pytest.raises(pp.PragmaprobeError, match="has 10 options"):
        counted(tiny.model(), "symbol", listings)


def test_raw_text_is_read_no_further_than_its_first_line():
    replies = [Reply(" 2\n\nWhy?\n1) a\n2) b\nAnswer: 1\n\nHow", cut_off=True), Reply("Hm.", cut_off=False)]
    answers = read_replies([Listing.rotated(QUESTION, 0)] * 2, replies, first_line)["answers"]
    assert answers["choice"].tolist() == [2, pd.NA] and answers["correct"].tolist() == [1, 0]


def test_examples_avoid_the_test_and_spread_their_answers():
    test = pp.load_questions("scenarios")
    examples = draw_examples(pp.load_questions("scenarios:all"), [test], 8, seed=0)
    groups = {example.question.group for example in examples}
    assert len(groups) == 8 and not groups & {question.group for question in test.questions}
    assert sorted(example.gold for example in examples) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert examples != draw_examples(pp.load_questions("scenarios:all"), [test], 8, seed=1)
    with pytest.raises(pp.PragmaprobeError, match="has 0 groups"):
        draw_examples(test, [test], 1, seed=0)


def test_examples_are_solved_in_the_rules_own_terms():
    example, asked = Listing.rotated(QUESTION, 1), Listing.rotated(Question("r", "Why?", ("a", "b"), 0), 0)
    assert unlisted_prompt(asked, [example]) == "What does he mean?\nAnswer: Shut the window.\n\nWhy?"
    assert listed_prompt(asked, [example]) == (
        f"{INSTRUCTION}\n\nWhat does he mean?\nOptions:\n1) Shut the window.\n2) No.\n3) Yes.\nAnswer: 1\n\n"
        "Why?\nOptions:\n1) a\n2) b"
    )


def test_gpt2_gives_the_published_distributions_on_pragmega(published):
    questions = pp.load_questions("pragmega", data_dir=published).sample(7)
    listings = load_listings(questions, None, default=5, data_dir=published)
    ours = counted(pp.load_model("gpt2", **tiny.EXACT), "symbol", listings)["options"].groupby(["item", "order"])
    assert len(ours) == 35
    for (item, order), rows in ours:
        phenomenon, number = item.split("-")
        theirs = pd.read_csv(published / f"pragmega/model_data/{phenomenon}_gpt2_seed{order}_examples0.csv")
        distribution = ast.literal_eval(theirs.set_index("item_id").loc[int(number), "distribution"])
        # Theirs ran in float16, whose logits near -100 lie 1/16 apart.
        np.testing.assert_allclose(rows["probability"], list(distribution.values()), atol=0.02)


def test_summed_scores_equal_lm_evals_on_social_iqa(published):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = pp.load_model("gpt2", **tiny.EXACT)
    questions: QuestionSet = pp.load_questions("social_iqa", data_dir=published).sample(16)
    asked = [
        (f"{question.context}\n{question.question}\nAnswer:", f" {option}")
        for question in questions.questions
        for option in question.options
    ]
    peer = HFLM(pretrained=model.network, tokenizer=model.tokenizer, batch_size=8)
    theirs = peer.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in asked], disable_tqdm=True)
    ours = counted(model, "sum", load_listings(questions, 1, default=1))["options"]
    tiny.assert_close(ours["score"], [logprob for logprob, _ in theirs], 1e-3)
