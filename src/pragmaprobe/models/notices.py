"""Say a thing about a model once, however often it is called."""

from weakref import WeakKeyDictionary

from pragmaprobe.models.model import Model
from pragmaprobe.progress import say

# Kept by network, since `score` and `capture` wrap a bare network anew at every call.
_SAID: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


def notify(model: Model, *notices: str) -> None:
    said = _SAID.setdefault(model.network, set())
    for notice in notices:
        if notice and notice not in said:
            said.add(notice)
            say(notice)
