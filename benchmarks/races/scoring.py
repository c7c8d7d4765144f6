"""Score each option of a question as the reply to one chat turn."""

from collections.abc import Iterator, Sequence

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import pragmaprobe as pp
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.scoring import as_items, branches_of
from races.timing import Race, forward_flops, largest_gap, sharing, tuned_peer

QUESTIONS = 200


class Harness(HFLM):
    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        """As it comes, lm-eval also scores the newline that ends the template, which we count as the prompt's."""
        known = self.tok_encode(context)
        return known, self.tok_encode(context + continuation)[len(known) :]


def scoring(model: pp.Model) -> Iterator[Race]:
    questions = pp.load_questions("social_iqa").sample(QUESTIONS).questions
    prompts, options = [each.text for each in questions], [[f" {text}" for text in each.options] for each in questions]
    items = as_items(branches_of(Prompter(model, "chat"), prompts, options))

    def harness(pairs: Sequence[tuple[str, str]], size: int) -> list[float]:
        peer = Harness(pretrained=model.network, tokenizer=model.tokenizer, batch_size=size, add_bos_token=False)
        asked = [
            Instance("loglikelihood", {}, (peer.apply_chat_template([{"role": "user", "content": prompt}]), option), 0)
            for prompt, option in pairs
        ]
        return [score for score, _ in peer.loglikelihood(asked, disable_tqdm=True)]

    pairs = [(prompt, option) for prompt, own in zip(prompts, options, strict=True) for option in own]
    yield Race(
        f"Scoring, {QUESTIONS} Social IQa questions",
        lambda: np.concatenate(pp.score(model, prompts, options)),
        [tuned_peer("lm-eval", 4.5, harness, pairs, (8, 16, 32), sharing(items))],
        largest_gap,
        (1e-3, 0.5),
        forward_flops(model, items),
    )
