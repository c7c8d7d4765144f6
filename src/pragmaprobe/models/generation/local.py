"""Let a local model reply, in batches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np

from pragmaprobe.models.batching import SHORTEST_TRUNK, refuse_long_items, runs_alone, shares_keys
from pragmaprobe.models.devices import device_memory
from pragmaprobe.models.engine.edits import in_force
from pragmaprobe.models.engine.forward import run_trunk
from pragmaprobe.models.engine.head import float32_head
from pragmaprobe.models.engine.layouts import Item, PrefixCache
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.engine.tree import Ids, shared_length
from pragmaprobe.models.generation.decoding import decode_plain, decode_shared
from pragmaprobe.models.generation.replies import RAW_CUE, Reply, ReplyStore, Sampling, Speaker
from pragmaprobe.models.generation.shared_keys import can_share_keys
from pragmaprobe.models.identity import end_tokens, speaker_of
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.notices import notify
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.texts import checked_texts
from pragmaprobe.models.thoughts import closes_thought, is_mark, open_mark
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, Progress, ignore

CPU_ROWS, GPU_ROWS = 64, 128
CPU_CACHE_BYTES = 4 * 2**30


def generate(
    model: ModelSource,
    prompts: Iterable[str],
    *,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> list[Reply]:
    """Give each prompt's reply: greedy, or sampled with random numbers that follow from the seed and that prompt."""
    texts = checked_texts(prompts, "prompts")
    loaded = load_model(model)
    speaker = LocalRespondent(loaded, Prompter(loaded, prompt_format, system, template_options), cue="")
    sampling = Sampling(max_new_tokens, temperature, repetition_penalty, seed)
    items = [Item(speaker.ids(text)) for text in texts]
    with Progress() as progress:
        return speaker.continuations(items, sampling, ReplyStore(), progress.stage("generating"))


@dataclass(frozen=True, eq=False)
class LocalRespondent:
    model: Model
    prompter: Prompter
    cue: str = RAW_CUE
    """What follows a raw text, in place of a template's generation prompt."""

    def ids(self, text: str) -> Ids:
        cued = self.prompter.frame or text.rstrip().endswith(self.cue)
        return self.prompter.before_reply(text if cued else text + self.cue)

    def replies(
        self, texts: Sequence[str], sampling: Sampling, store: ReplyStore, advance: Advance = ignore
    ) -> list[Reply]:
        """A thought that the prompt opened and the reply left open gets its mark, so as not to pass for an answer."""
        written = self.continuations([Item(self.ids(text)) for text in texts], sampling, store, advance)
        mark = open_mark(self.prompter.frame.after) if self.prompter.frame else ""
        return [reply if closes_thought(reply.text) else replace(reply, text=mark + reply.text) for reply in written]

    @on_first
    def continuations(
        self, items: Sequence[Item], sampling: Sampling, store: ReplyStore, advance: Advance = ignore
    ) -> list[Reply]:
        """Batches follow from the whole job, and not from what is left of it, so a resumed job rounds the same way."""
        model, prompts, routed = self.model, [item.route for item in items], {item.route: item for item in items}
        refuse_long_items(model, items)
        notify(model, unknown_note(model, [item.prompt for item in items], "prompts"))
        if not prompts:
            return []
        ordered = sorted(set(prompts))
        edits = in_force(model)
        store = store.of(self._speaker) if store.folder else store
        keys = {prompt: [*sampling.key(prompt), *edits] for prompt in ordered}
        found = {prompt: reply for prompt in ordered if (reply := store.get(keys[prompt]))}
        longest = max(len(prompt) + self._limit(prompt, sampling) - 1 for prompt in ordered)
        shared = shares_keys(model, longest)

        common = min(shared_length(ordered[0], ordered[-1]), min(map(len, ordered)) - 2)
        common = common if shared and common >= SHORTEST_TRUNK and not edits else 0
        own_keys = longest - common if can_share_keys(model, longest) else longest

        @cache
        def prefix_cache() -> PrefixCache | None:
            return run_trunk(model, ordered[0][:common]) if common else None

        def write(batch: Sequence[Ids]) -> None:
            limits = [self._limit(prompt, sampling) for prompt in batch]
            if shared:
                written = decode_shared(model, batch, limits, sampling, self._stops, prefix_cache())
            else:
                written = decode_plain(model, [routed[each] for each in batch], limits[0], sampling, self._stops)
            for prompt, tokens in zip(batch, written, strict=True):
                store.put(keys[prompt], found.setdefault(prompt, self._reply(prompt, tokens, sampling)))

        done, oom_retry = 0, OomRetry()
        with model.reading(), model.precision(), float32_head(model, only_leaders=True):
            pixels = any(item.image_input and not item.image_input.encoded for item in items)
            alone = pixels or runs_alone(model)
            for batch in [[prompt] for prompt in ordered] if alone else self._batches(ordered, own_keys, shared):
                if not all(prompt in found for prompt in batch):
                    oom_retry.pieces(write, batch)
                done += len(batch)
                advance(done / len(ordered))
        return [found[prompt] for prompt in prompts]

    def _reply(self, prompt: Ids, tokens: Ids, sampling: Sampling) -> Reply:
        ended = tokens[-1] in self._stops
        words = tokens[:-1] if ended else tokens
        applied = {name: getattr(sampling, name) for name in ("max_new_tokens", "temperature", "repetition_penalty")}
        return Reply(self._text(words), not ended, len(prompt), len(words), applied)

    def _text(self, tokens: Ids) -> str:
        """Special tokens are left out, but for those that mark a thought."""
        special = self._special
        if not any(special.get(token) for token in tokens):
            return self.model.tokenizer.decode(tokens, skip_special_tokens=True)
        return self.model.tokenizer.decode([token for token in tokens if special.get(token, True)])

    @cached_property
    def _special(self) -> dict[int, bool]:
        """For each special token, whether it is part of a thought's mark."""
        added = self.model.tokenizer.added_tokens_decoder
        return {index: is_mark(token.content) for index, token in added.items() if token.special}

    def _limit(self, prompt: Ids, sampling: Sampling) -> int:
        context = self.model.anatomy.context_length
        used = 1 if self.model.anatomy.encoder_decoder else len(prompt)
        return min(sampling.max_new_tokens, context - used + 1) if context else sampling.max_new_tokens

    def _batches(self, ordered: list[Ids], own_keys: int, shared: bool) -> list[list[Ids]]:
        """A row holds the keys of at most `own_keys` tokens."""
        model = self.model
        most, memory = CPU_ROWS, float(CPU_CACHE_BYTES)
        if model.device.type == "cuda":
            most, memory = GPU_ROWS, (device_memory(model.device) or 0) / 6
        if model.budget:
            # The other half is for the pass that reads the prompts.
            memory = min(memory, model.budget.spare / 2)
        if not model.anatomy.decodes_batches:
            most = 1
        size = int(np.clip(memory // (model.anatomy.cached_per_token * model.dtype.itemsize * own_keys), 1, most))
        mixed = shared or model.anatomy.encoder_decoder
        runs = [ordered] if mixed else [list(run) for _, run in groupby(sorted(ordered, key=len), len)]
        # A step reads all the weights however few its rows, so no batch is left nearly empty.
        places = [(run, np.array_split(np.arange(len(run)), -(-len(run) // size))) for run in runs]
        return [[run[at] for at in batch] for run, batches in places for batch in batches]

    @cached_property
    def _stops(self) -> frozenset[int]:
        return frozenset(end_tokens(self.model) | ({self.prompter.stop_token} if self.prompter.frame else set()))

    @cached_property
    def _speaker(self) -> Speaker | None:
        return speaker_of(self.model, self._stops)
