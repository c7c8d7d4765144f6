"""Short greedy answers under the summary of Grice's theory."""

from collections.abc import Iterator, Sequence

import torch

import pragmaprobe as pp
from pragmaprobe.evaluation.theories import load_method
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.prompts import Prompter
from races.timing import Race, costs, tuned_peer

PROMPTS, TOKENS = 32, 16


def generation(model: pp.Model) -> Iterator[Race]:
    method, tokenizer = load_method("grice"), model.tokenizer
    prompts = [method.around(each.text) for each in pp.load_questions("scenarios").sample(PROMPTS).questions]

    @torch.no_grad()
    def batched(texts: Sequence[str], size: int) -> list[str]:
        turns = [[{"role": "user", "content": text}] for text in texts]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
        order, replies = sorted(range(len(ids)), key=lambda index: len(ids[index])), {}
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            rows = {"input_ids": [ids[index] for index in chosen]}
            batch = tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(model.device)
            written = model.network.generate(**batch, max_new_tokens=TOKENS, do_sample=False)
            texts = tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
            replies |= dict(zip(chosen, texts, strict=True))
        return [replies[index] for index in range(len(ids))]

    ids, new = list(map(Prompter(model, "chat").before_reply, prompts)), PROMPTS * (TOKENS - 1)
    nodes, cost = count_nodes(ids) + new, costs(model)
    yield Race(
        f"{PROMPTS} answers of {TOKENS} tokens, under a theory prompt of {sum(map(len, ids)) // PROMPTS}",
        lambda: [reply.text for reply in pp.generate(model, prompts, max_new_tokens=TOKENS)],
        [tuned_peer("batched `generate`", 4, batched, prompts, (8, 16, 32), (sum(map(len, ids)) + new) / nodes)],
        lambda ours, theirs: sum(map(str.__ne__, ours, theirs)) / PROMPTS,
        (0, 0.25),
        nodes * model.depth * cost["block"] + PROMPTS * TOKENS * cost["head"],
        has_short_passes=True,
    )
