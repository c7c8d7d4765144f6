"""Faults that the user can mend."""


class PragmaprobeError(ValueError):
    """A fault whose message names the file, row or option, what is wrong with it, and what to do."""


class CannotWrite(PragmaprobeError, OSError):
    """The disk is full, or the folder is not ours to change."""


def first_line(error: BaseException) -> str:
    """Shorten a library's message for quoting inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def excerpt(text: str, length: int = 50) -> str:
    """Quote a user's text on one line."""
    return repr(text if len(text) <= length else text[:length] + "...")


def missing_extra(need: str, extra: str) -> PragmaprobeError:
    return PragmaprobeError(f"{need}. In your clone of pragmaprobe, run: pip install '.[{extra}]'")
