"""Time capture at several row budgets, and on the padded path, and say how much of the time the matrix products take.

python benchmarks/budget.py [--repeats 3] [--model NAME] [--random] [--dtype DTYPE]
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from races.capture import TEMPLATED
from races.timing import timed
from speed import chosen_model, model_options, show

from pragmaprobe.models.capture import capture_item
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.prompts import Prompter

BUDGETS = (256, 512, 1024, 2048)


def main() -> None:
    options = model_options(__doc__).parse_args()
    model = chosen_model(options)
    prompter, capture_spec = Prompter(model, "chat"), CaptureSpec(tuple(range(model.depth + 1)))
    items = [capture_item(prompter, text) for text in TEMPLATED]
    padded = replace(model, anatomy=replace(model.anatomy, tree_obstacle="it is being measured"))
    runs = {f"tree, {size}": partial(engine.run, model, items, capture_spec, budget=size) for size in BUDGETS}
    runs["padded"] = partial(engine.run, padded, items, capture_spec)
    seconds = np.median([[timed(run)[0] for run in runs.values()] for _ in range(options.repeats)], axis=0)
    show("Path", *runs)
    show("Seconds", *(f"{each:.1f}" for each in seconds))
    if model.device.type == "cpu":
        with torch.profiler.profile() as profile:
            whole, _ = timed(partial(engine.run, model, items, capture_spec))
        events = sorted(profile.key_averages(), key=lambda event: -event.self_cpu_time_total)[:6]
        print(", ".join(f"{event.key} {event.self_cpu_time_total / 1e6 / whole:.0%}" for event in events))


if __name__ == "__main__":
    main()
