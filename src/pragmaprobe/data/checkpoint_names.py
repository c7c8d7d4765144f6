"""A checkpoint's name says which model it belongs to, from which run of training, and at which step.

A run folder files its parts under these names, so they are stored format.
"""

import re
from dataclasses import dataclass

FINAL = ", final"
_OWN_STEP = re.compile(r", (?:step (\d{1,15})|final)$")
_STEP = re.compile(r"(?<![a-z])(?:checkpoint|ckpt|step|epoch)[-_= ]?(\d{1,15})(?!\d)", re.IGNORECASE)
_USUAL_STEP = re.compile(r"((?:^|[/\\])checkpoint-|@step)(\d{1,15})[/\\]?$")
"""As a Trainer names its folders, and as Pythia names its revisions."""


@dataclass(frozen=True)
class Place:
    model: str
    run: str
    step: int | None
    training: str
    """Equal for the checkpoints that come from one run of training."""


def run_name(label: str, run: str) -> str:
    return f"{label}, run {run}"


def step_name(name: str, step: int | None) -> str:
    """No step stands for a Trainer's final model, where no checkpoint holds that."""
    return name + FINAL if step is None else f"{name}, step {step}"


def without_step(name: str) -> str:
    """The name that a Trainer's folder was given, from that of one of its checkpoints."""
    return _OWN_STEP.sub("", name)


def place_of(name: str) -> Place:
    """A user's own name, such as `out/checkpoint-500` or `dpo-epoch2`, stays whole, and gives its step too."""
    model, _, run = without_step(name).partition(", run ")
    if (own := _OWN_STEP.search(name)) and own[1]:
        return Place(model, run, int(own[1]), without_step(name))
    if own or run or not (steps := list(_STEP.finditer(name))):
        return Place(model + (own[0] if own else ""), run, None, name)
    return Place(name, "", int(steps[-1][1]), _STEP.sub("", name))


def split_step(name: str) -> tuple[str, int | None]:
    """For `out/checkpoint-500`, the name `out/checkpoint-*` and 500. A name that ends otherwise has no step."""
    found = _USUAL_STEP.search(name)
    return (f"{name[: found.end(1)]}*", int(found[2])) if found else (name, None)
