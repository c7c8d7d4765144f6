"""Leave out and count a published set's broken rows, which its users cannot be asked to mend."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.progress import say

Read = TypeVar("Read")
Arguments = ParamSpec("Arguments")


def attempt(
    read: Callable[Arguments, Read], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Read | PragmaprobeError:
    try:
        return read(*arguments, **options)
    except PragmaprobeError as fault:
        return fault


def sound(attempts: Iterable[Read | PragmaprobeError]) -> tuple[list[Read], str]:
    """The rows that could be read, and a sentence to add to the set's credit. A file of mostly faults is refused."""
    rows, faults = list[Read](), list[PragmaprobeError]()
    for each in attempts:
        if isinstance(each, PragmaprobeError):
            faults.append(each)
        else:
            rows.append(each)
    if not faults:
        return rows, ""
    if len(faults) > len(rows):
        raise PragmaprobeError(f"{faults[0]} Most of the rows are broken; get the published file again.")
    count = f"Broken rows left out: {len(faults)} of {len(rows) + len(faults)}."
    say(f"{count} The first is {faults[0]}")
    return rows, f" {count}"
