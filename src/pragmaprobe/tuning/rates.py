"""The default learning rate, which falls with the model's size. docs/tune.md has the table and its sources."""

import numpy as np

from pragmaprobe.tuning.recipe import Objective

SMALL, LARGE = 135e6, 7e9
SMALL_RATE = 1e-4
"""Chosen on dev questions for SmolLM2-135M, in SFT and in DPO."""
LARGE_SFT_RATE, LARGE_PREFERENCE_RATE = 2e-5, 1e-6
"""The defaults of TRL's SFTConfig and DPOConfig."""
LORA_FACTOR, HIGHEST_RATE = 10, 2e-4
"""TRL's guide to PEFT advises ten times the rate for LoRA, and 2e-4 is the highest that it lists for LoRA."""


def default_rate(parameters: int, objective: Objective, lora: bool) -> float:
    """Between the two sizes the rate follows a power of the size, and outside them it holds."""
    large = LARGE_SFT_RATE if objective == "sft" else LARGE_PREFERENCE_RATE
    rate = one_digit(np.exp(np.interp(np.log(parameters), np.log([SMALL, LARGE]), np.log([SMALL_RATE, large]))))
    return min(one_digit(LORA_FACTOR * rate), HIGHEST_RATE) if lora else rate


def one_digit(rate: float) -> float:
    return float(f"{rate:.0e}")
