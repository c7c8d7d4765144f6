"""The columns that tell a sweep's arms apart, in every table that holds them."""

ARM = ["model", "prompt_format", "train", "objective", "lora", "layers"]
"""With `seed`, the key of an arm. The untuned model has `base` as its objective and its layers."""
UNTUNED = {"train": "none", "objective": "base", "lora": 0, "layers": "base", "seed": None}
