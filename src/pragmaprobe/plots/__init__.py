"""Draw one panel of a study's result, alone or on an Axes of your own figure.

Every function takes a `Result`, or a dict of its tables, and returns the Axes. They share these arguments.

- `model`, `prompt_format`, `seed`: the rows to draw. By default, the first model in its headline format.
- `region`: in a run with several, the one to draw by layer. By default, the first.
- `labels`, `colors`: a new name or a colour for a factor, a model, an arm or a test set, as in `{"form": "Syntax"}`.
- `legend`: whether the panel gets a legend of its own.
- `ax`: the Axes to draw on. Without it, a new pyplot figure is made.
"""

from pragmaprobe.plots.accuracies import probes
from pragmaprobe.plots.arms import depth, trajectory
from pragmaprobe.plots.changes import shift, similarity
from pragmaprobe.plots.distances import crossover
from pragmaprobe.plots.maps import trace
from pragmaprobe.plots.regions import surprisal

__all__ = ["crossover", "depth", "probes", "shift", "similarity", "surprisal", "trace", "trajectory"]
