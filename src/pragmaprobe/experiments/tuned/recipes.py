"""Each model's learning rate for each method: the one that is given, or the default for its size."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pragmaprobe.data.arm_key import UNTUNED
from pragmaprobe.experiments.options import TrainingSettings
from pragmaprobe.models.model import Model
from pragmaprobe.progress import say
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.rates import default_rate, one_digit

S = TypeVar("S", bound=TrainingSettings)
_FORMAT_1_DEFAULTS = (1e-4, [1e-5, 3e-5, 1e-4, 3e-4])


def rates_of(
    record: Mapping[str, Any], settings: TrainingSettings, name: str, meta_model: Model, arm: Arm
) -> list[float]:
    """One rate, or those of a search. A run that began with a default keeps it. `record` is run.json."""
    if settings.given_rates:
        return settings.given_rates
    if (held := _held(record).get(name, {}).get(arm.method)) and held["default"]:
        return held["learning_rate"] if isinstance(held["learning_rate"], list) else [held["learning_rate"]]
    default = default_rate(meta_model.network.num_parameters(), arm.objective, bool(arm.scope.lora))
    default = min(default, settings.highest_default_rate)
    return [one_digit(factor * default) for factor in settings.rate_factors] or [default]


def recipe_of(record: Mapping[str, Any], settings: S, name: str, meta_model: Model, arm: Arm) -> S:
    """The settings with this arm's rate, for a study that does not search."""
    return settings.model_copy(update={"learning_rate": rates_of(record, settings, name, meta_model, arm)[0]})


def pin_recipes(run: RunFolder, settings: TrainingSettings, name: str, meta_model: Model, arms: Iterable[Arm]) -> None:
    """A method has one recipe in a run, apart from the rate, which each model has for itself."""
    for method, arm in {arm.method: arm for arm in arms}.items():
        rates, held = rates_of(run.record, settings, name, meta_model, arm), _held(run.record)
        rate = rates if len(rates) > 1 else rates[0]
        shown = run.record.get("recipes", {}).get(method, {}).get("learning_rate", rate)
        run.pin_entry("recipes", method, settings.described() | {"learning_rate": shown})

        own = held.get(name, {})
        if method not in own and not settings.given_rates:
            say(
                f"The learning rate of {method} for {name} is {', '.join(f'{each:g}' for each in rates)}, by its "
                f"{meta_model.network.num_parameters():,} parameters: between our measurement at 135M and TRL's "
                "default."
            )
        entry = {"learning_rate": rate, "default": own.get(method, {}).get("default", not settings.given_rates)}
        run.record["learning_rates"] = held | {name: {method: entry} | own}
        run.pin_entry("learning_rates", name, own | {method: entry})

        by_model = {
            model: each[method]["learning_rate"]
            for model, each in run.record["learning_rates"].items()
            if method in each
        }
        shown = rate if all(each == rate for each in by_model.values()) else by_model
        run.note(recipes=run.record["recipes"] | {method: run.record["recipes"][method] | {"learning_rate": shown}})


def _held(record: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By model and method. A run with no such section has one rate for each method, which all its models share."""
    if "recipes" not in record:
        return {}
    if "learning_rates" in record:
        return record["learning_rates"]
    shared = {
        method: {"learning_rate": recipe["learning_rate"], "default": recipe["learning_rate"] in _FORMAT_1_DEFAULTS}
        for method, recipe in record["recipes"].items()
    }
    return dict.fromkeys(record.get("models", ()), shared)


def release_untried_recipes(run: RunFolder) -> None:
    """Until an arm has a result or a checkpoint, a command that failed can be mended, as with a smaller batch."""
    has_arm = any(part["key"].get("layers", UNTUNED["layers"]) != UNTUNED["layers"] for part in run.parts())
    if not has_arm and not run.holds_weights():
        run.release("recipes")
