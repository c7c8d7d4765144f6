"""The facts that a run's results depend on, and how they are compared with those that its folder holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

_MAY_HOLD_A_KEY = "request_options"
_ONCE = "unrepeatable "


@runtime_checkable
class Fact(Protocol):
    """A fact with a comparison of its own. Where it agrees, the folder keeps the value that it has."""

    @property
    def recorded(self) -> Any:
        """What run.json gets."""

    def conflict(self, held: Any) -> str | None:
        """A clause that says what differs. `held` is None where an older run did not record the fact."""


@dataclass(frozen=True)
class Added:
    """An option that older runs did not record, with the value that it had in them."""

    recorded: Any
    before: Any

    def conflict(self, held: Any) -> str | None:
        held, wanted = _as_json(self.before if held is None else held), _as_json(self.recorded)
        return None if held == wanted else f"it is {json.dumps(held)} there, and {json.dumps(wanted)} here"


class _Unrepeatable:
    """Holds only while the folder is open, as for a model with a user's hooks."""


UNREPEATABLE = _Unrepeatable()


class Conflict(Exception):
    """Its message is a clause."""


def as_recorded(wanted: Any, opening: str) -> Any:
    """`opening` tells this opening of the folder from all others."""
    if isinstance(wanted, Mapping):
        return _as_json({key: as_recorded(value, opening) for key, value in wanted.items()})
    if wanted is UNREPEATABLE:
        return _ONCE + opening
    return _as_json(wanted.recorded if isinstance(wanted, Fact) else wanted)


def agreed(name: str, held: Any, wanted: Any, opening: str) -> Any:
    """What to record from now on, if the two agree."""
    if isinstance(wanted, Fact):
        if clause := wanted.conflict(held):
            raise Conflict(f"{name}: {clause}")
        return as_recorded(wanted, opening) if held is None else held
    if isinstance(held, dict) and isinstance(wanted, Mapping):
        both = {key: agreed(f"{name}: {key}", held.get(key), wanted.get(key), opening) for key in {**held, **wanted}}
        return {key: both[key] for key in wanted}
    if held == (own := as_recorded(wanted, opening)):
        return own
    if wanted is UNREPEATABLE or (isinstance(held, str) and held.startswith(_ONCE)):
        model = name.rpartition(": ")[0]
        raise Conflict(f"{model} carries or carried hooks, so nothing shows that it made these results")
    if _MAY_HOLD_A_KEY in name:
        raise Conflict(f"{name} differs")
    there, here = ("given" if isinstance(value, dict) else json.dumps(value) for value in (held, own))
    raise Conflict(f"{name} is {there} there, and {here} here")


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))
