"""Name an arm, and say how it was made."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pragmaprobe.models.model import Model
from pragmaprobe.models.trained_on import FILE as TRAINED_ON
from pragmaprobe.tuning.arms import Scope, count_trainable
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.recipe import Objective, Recipe

Key = Mapping[str, Any]
UNTUNED = {"train": "none", "objective": "base", "lora": 0, "layers": "base", "seed": None}


@dataclass(frozen=True)
class Arm:
    train: str
    objective: Objective
    scope: Scope
    seed: int

    @property
    def key(self) -> dict[str, Any]:
        values = (self.train, self.objective, self.scope.lora, self.scope.layers_name, self.seed)
        return dict(zip(UNTUNED, values, strict=True))

    @property
    def method(self) -> str:
        """Arms of one method share a recipe."""
        return self.objective + f" with LoRA of rank {self.scope.lora}" * bool(self.scope.lora)

    def __str__(self) -> str:
        return f"{self.method}, layers {self.scope.layers_name}, seed {self.seed}"


def arm_facts(outline: Model, arm: Arm, train: Preferences, recipe: Recipe) -> dict[str, Any]:
    layers, trainable = arm.scope.blocks(outline), count_trainable(outline, arm.scope)
    steps = recipe.steps(len(train.questions))
    return {
        "first_layer": layers.first,
        "last_layer": layers.last,
        "trainable_parameters": trainable,
        "trainable_share": trainable / outline.network.num_parameters(),
        "learning_rate": recipe.learning_rate,
        "questions": len(train.questions),
        "pairs": train.pairs,
        "steps": steps,
        "warmup_steps": recipe.rising_steps(steps),
        "dropped_too_long": train.too_long,
        "dropped_repeated_options": train.repeated_options,
    }


def model_card(key: Key, facts: Mapping[str, Any], recipe: Recipe, record: Mapping[str, Any]) -> str:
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
        f"Made with pragmaprobe. {task} Its weights are in "
        "float32: a narrower dtype can round a small update away. The licences of its base and its data apply. "
        f"`{TRAINED_ON}` holds the hashes of what it was tuned on, which pragmaprobe leaves out of its tests.",
        recipe.warmup_warning(facts["steps"]),
        "\n".join(("```json", json.dumps(made, indent=2), "```")),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
