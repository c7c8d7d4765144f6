"""A spreadsheet's number as its cell shows it."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

_SECTION = re.compile(r';(?=(?:[^"]*"[^"]*")*[^"]*$)')
_TOKEN = re.compile(
    r"""
    "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | (?P<unseen>[_*].|\[[a-z]+\s?\d*\])
    | (?P<number>general | @ | (?:[0\#?]+\\?\ +)?[0\#?]+/(?:[1-9]\d*|[0\#?]+) | [0\#?,]*\.[0\#?]+ | [0\#?][0\#?,]*)
    | (?P<sign>[^\w\[]|[^\x00-\x7f])
    | (?P<unknown>.)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: float, number_format: str) -> str | None:
    """None for a format that is not known here, such as a scientific one, or one with conditions."""
    sections = _SECTION.split(number_format)
    section = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens = [(str(token.lastgroup), token[str(token.lastgroup)]) for token in _TOKEN.finditer(sections[section])]
    kinds = [kind for kind, _ in tokens]
    if "unknown" in kinds or kinds.count("number") > 1 or ("sign", ",") in tokens:
        return None
    # A spreadsheet keeps 15 digits.
    size = Decimal(f"{abs(value):.15g}" if isinstance(value, float) else abs(value)) * 100 ** tokens.count(
        ("sign", "%")
    )
    parts = [_digits(size, text) if kind == "number" else text for kind, text in tokens if kind != "unseen"]
    if None in parts:
        return None
    text = "".join(map(str, parts)).strip()
    return f"-{text}" if value < 0 and section == 0 else text


def _digits(size: Decimal, pattern: str) -> str | None:
    if pattern.lower() in ("general", "@"):
        return f"{size.normalize(_EXACT):f}"
    if "/" in pattern:
        return _fraction(size, pattern)
    whole, point, decimals = pattern.partition(".")
    if whole.endswith(","):
        return None
    rounded = size.quantize(Decimal(1).scaleb(-len(decimals)), context=_EXACT)
    before, _, after = f"{rounded:f}".partition(".")
    before = before.lstrip("0").zfill(whole.count("0"))
    if "," in whole:
        before = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", before)
    return before + point + after.rstrip("0").ljust(decimals.count("0"), "0")


def _fraction(size: Decimal, pattern: str) -> str:
    above, below = pattern.split("/")
    whole = int(size) if " " in above else 0
    if below[0] in "123456789":
        numerator, denominator = int((size - whole) * int(below) + Decimal("0.5")), int(below)
    else:
        numerator, denominator = Fraction(size - whole).limit_denominator(10 ** len(below) - 1).as_integer_ratio()
    if " " in above and numerator in (0, denominator):
        return str(whole + numerator // denominator)
    return f"{whole or ''} {numerator}/{denominator}".strip()
