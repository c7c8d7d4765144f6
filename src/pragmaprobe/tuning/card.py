"""The card that says how a tuned model was made."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pragmaprobe.models.trained_on import FILE as TRAINED_ON
from pragmaprobe.tuning.recipe import Recipe


def model_card(key: Mapping[str, Any], facts: Mapping[str, Any], recipe: Recipe, record: Mapping[str, Any]) -> str:
    """`record` is run.json. Users' names appear only inside JSON, where they stay text."""
    made = {
        "base": {"name": key["model"], **record["models"][key["model"]]},
        "tuning": {name: value for name, value in key.items() if name not in ("model", "train")} | dict(facts),
        "recipe": recipe.described(),
        "data": record["data"]["train"][key["train"]],
        "settings": record["settings"],
        "environments": record["environments"],
    }
    on_hub = record["models"][key["model"]]["revision"] and not Path(key["model"]).exists()
    heading = [
        f"library_name: {'peft' if key['lora'] else 'transformers'}",
        *([f"base_model: {json.dumps(key['model'].partition('@')[0])}"] if on_hub else []),
        f"tags: [pragmaprobe, {key['objective']}]",
    ]
    asked = "one user turn of its chat template" if key["prompt_format"] == "chat" else "raw text, then `\\nAnswer:`"
    task = f"It was asked each question as {asked}, with no options listed."
    if "instruction" in record["settings"]:
        task = "It was shown each image with the instruction below, and its image encoder was frozen."
    paragraphs = [
        "\n".join(("---", *heading, "---")),
        f"# A model tuned with {key['objective'].upper()}",
        f"Made with pragmaprobe. {task} Its tuned weights are in "
        "float32: a narrower dtype can round a small update away. The licences of its base and its data apply. "
        f"`{TRAINED_ON}` holds the hashes of what it was tuned on, which pragmaprobe leaves out of its tests.",
        recipe.warmup_warning(facts["steps"]),
        "\n".join(("```json", json.dumps(made, indent=2), "```")),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
