"""A model as lm-eval sees it. Importing this needs the `retention` extra."""

import copy
from typing import Any

from lm_eval.models.huggingface import HFLM

from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.head import float32_head
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.model import Model

GPU_BATCH_SIZE = 8


class LMEvalAdapter(HFLM):
    """lm-eval would run the shots again for each option, where the engine runs them once."""

    def __init__(self, model: Model) -> None:
        # A batch writes until its last row ends, and on a CPU a row costs nearly as much in a batch as alone.
        batch_size = 1 if model.device.type == "cpu" else GPU_BATCH_SIZE
        # lm-eval gives its tokenizer a pad token.
        super().__init__(model.network, tokenizer=copy.deepcopy(model.tokenizer), batch_size=batch_size)
        self._scorer = model

    def _loglikelihood_tokens(self, requests: list[Any], **options: Any) -> list[tuple[float, bool]]:
        """The flag, whether greedy decoding gives the option, is read by none of the metrics that we report."""
        items = [Item(tuple(prompt), tuple(option)) for _, prompt, option in requests]
        if self.backend != "causal" or not all(item.answer and len(item.ids) <= self.max_length for item in items):
            with float32_head(self._scorer):
                return list(super()._loglikelihood_tokens(requests, **options))
        return [(float(each), False) for each in engine.run(self._scorer, items, cache=False).logprobs]
