"""A colour for each factor, model or arm."""

import itertools
from collections.abc import Iterable, Iterator

import matplotlib
from matplotlib.colors import hsv_to_rgb, to_hex

GREY = "#555555"
# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
LEVEL_COLOURS = (*_COLOURS[2:], *_COLOURS[:2])
_GOLDEN = (5**0.5 - 1) / 2


def colours(labels: Iterable[str], /) -> dict[str, str]:
    """Colour factors or arms, in their order."""
    return dict(zip(labels, _unending(_users_cycle() or _COLOURS), strict=False))


def model_colours(models: Iterable[str], /) -> dict[str, str]:
    """Colour models. The first two colours are those of form and intent, so they come last."""
    return dict(zip(models, _unending(_users_cycle() or LEVEL_COLOURS), strict=False))


def _users_cycle() -> list[str]:
    """Empty unless the user has replaced matplotlib's own colours."""
    own, default = (
        [to_hex(colour, keep_alpha=True) for colour in settings["axes.prop_cycle"].by_key().get("color", ())]
        for settings in (matplotlib.rcParams, matplotlib.rcParamsDefault)
    )
    return [] if own == default else own


def _unending(first: Iterable[str]) -> Iterator[str]:
    """No colour comes twice, or a legend could not tell two labels apart. Steps by the golden ratio spread the hues."""
    yield from first
    for step in itertools.count():
        red, green, blue = hsv_to_rgb(((0.76 + step * _GOLDEN) % 1, 0.8, (0.55, 0.75, 0.95)[step % 3]))
        yield to_hex((red, green, blue))
