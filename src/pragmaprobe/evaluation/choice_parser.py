"""Read which option a written reply chose. A reply that leaves it in doubt chose none."""

import re
from collections.abc import Sequence

from pragmaprobe.data.questions import plain
from pragmaprobe.models.thoughts import after_thinking

_MARKER = re.compile(r"\[\s*(?:final )?answer\s*\]\s*[:,]?", re.IGNORECASE)
_NUMBER = r"""["']?(?:option|choice|number)?\s*[(\[<]?(\d{1,3})(?![\w%]|[.,:]\d)[)\]>]?"""
_NUMBERED = re.compile(rf"(?:[->]\s*)?{_NUMBER}")
_ANOTHER = re.compile(rf"\s*(?:[,/&-]|,?\s*(?:and|or)\b)\s*{_NUMBER}")
_LABEL = re.compile(r"""(?m)(?:^["'(]?(\d{1,3})\)|\boption (\d{1,3})\s*[):])""")
_BEST = r"(?:correct|right|best|most (?:likely|appropriate|plausible|fitting|relevant|suitable|accurate))"
_IS = r"(?: here| to (?:this|the) question)?(?:\s*:|(?: is| (?:would|will|must|should) be):?)\s*"
_CHOOSE = r"(?:choose|pick|select|go with|i(?: have|'ve)? (?:chosen?|picked|selected))"
_VERDICT = re.compile(rf"\b(?:answer|(?:final|my) choice){_IS}(?=(?P<choice>[^\n]{{1,500}}))")
_LEANING = re.compile(
    rf"\b(?:{_BEST} (?:option|choice|interpretation|reading|response|one){_IS}|{_CHOOSE} )"
    rf"(?=(?P<choice>[^\n]{{1,500}}))"
    rf"|\boption (?P<number>\d+)\)? (?:is (?:therefore |thus |clearly )?(?:the )?(?:{_BEST}|answer)|best)\b"
)
_CONCLUSION = re.compile(
    r"(?:\b(?:so|therefore|thus|hence|it is|it's|it must be|points to|leaves),?\s*|[.!?] (?=option))"
    r"(?P<choice>(?:option )?\d+\)?[.!]?)\Z"
)
_DOUBT = re.compile(
    r"\b(?:not|never|no|nor|neither|cannot|if|whether|suppose|wrong|incorrect|might|could|at first|initially)\b|n't\b"
)


def parse_choice(reply: str, options: Sequence[str], *, cut_off: bool = False) -> int | None:
    """The chosen option's place, from 0.

    Only what follows the last `[Answer]` is read, and a choice right after that marker decides. Next in weight are a
    choice that ends the reply, and then the last verdict ("the answer is 3"). Weaker signs count if they all agree.
    A reply that was cut off counts only if it has the marker, or opens with a verdict or a bare number.
    """
    texts = [_bare(option) for option in options]
    *reasoning, ending = map(str.strip, _MARKER.split(_unadorned(after_thinking(reply))))
    if not ending:
        return parse_choice(reasoning[0], options) if len(reasoning) == 1 and not cut_off else None
    lines = [line for line in map(str.strip, ending.splitlines()) if line]
    listed = {place for line in lines if (place := _from_line(line, texts, whole=True)) is not None}
    opening = _from_line(lines[0], texts, whole=False)
    verdicts = _choices(_VERDICT, ending, texts)
    if cut_off and not reasoning:
        if _VERDICT.match(ending.removeprefix("the ")):
            return verdicts[-1] if verdicts else None
        bare = len(lines) > 1 and lines[0].isdecimal() and {*listed, *verdicts} <= {opening}
        return opening if bare else None

    alone = listed <= {opening} and (opening in listed or sum(bool(_NUMBERED.match(line)) for line in lines) == 1)
    if reasoning and alone and (opening in listed or _LABEL.match(lines[0])):
        return opening
    if len(listed) == 1 and (closing := _from_line(lines[-1], texts, whole=True)) is not None:
        return closing
    if decided := verdicts + _choices(_CONCLUSION, ending, texts):
        return decided[-1]
    signs = set(_choices(_LEANING, ending, texts))
    labelled = _LABEL.match(lines[0]) or re.match(r"\d+\W*(?:because|since|as)\b", lines[0])
    unlabelled = reasoning and not re.match(r"option \d+ \w", lines[0])
    if alone and (opening in listed or ((labelled or unlabelled) and len(set(_LABEL.findall(ending))) <= 1)):
        signs.add(opening)
    return signs.pop() if len(signs) == 1 else None


def first_answer(reply: str) -> str:
    """In raw text a model goes on to invent questions, and to answer them."""
    own = reply.partition("\nOptions:")[0]
    found = re.search(rf"{_MARKER.pattern}\s*[^\n]*\n", own, re.IGNORECASE)
    return own[: found.end()] if found else own


def _from_line(line: str, texts: Sequence[str], *, whole: bool) -> int | None:
    """`whole` asks for a line that holds nothing but a number, an option's text, or the two together."""
    if _bare(line) in texts and not _bare(line).isdecimal():
        return _only(_bare(line), texts)
    if not (found := _NUMBERED.match(line)):
        return None
    place, rest = int(found[1]) - 1, line[found.end() :]
    if not 0 <= place < len(texts):
        return None
    # Asked for the number and then the option, a model may give the option with its number again.
    rest = re.sub(rf"^\s*,?\s*(?:option )?{found[1]}[):]", "", rest)
    if _bare(rest) == texts[place]:
        return place
    conflict = _ANOTHER.match(rest) or (_bare(rest) and _bare(rest) in texts)
    return None if conflict or (whole and _bare(rest)) else place


def _choices(pattern: re.Pattern[str], text: str, texts: Sequence[str]) -> list[int | None]:
    """What the pattern's matches name, leaving out the doubted ones. None stands for an unclear choice."""
    choices = []
    for found in pattern.finditer(text):
        named = found["choice"] or found["number"]
        clause = re.split(r"[.!?\n,;:]", text[max(found.start() - 200, 0) : found.start() + 1])[-1]
        if not _DOUBT.search(clause) and (_NUMBERED.match(named) or _bare(named) in texts):
            choices.append(_from_line(named, texts, whole=False))
    return choices


def _only(text: str, texts: Sequence[str]) -> int | None:
    return texts.index(text) if texts.count(text) == 1 else None


def _unadorned(text: str) -> str:
    text = re.sub(r"\\boxed\{(?:\\text\{)?([^{}]*)\}+", r"\1", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return "\n".join(plain(line) for line in re.sub(r"[*_`#$]", "", text).splitlines())


def _bare(text: str) -> str:
    return " ".join(_unadorned(text).split()).strip(" .,:;!-\"'()\N{EN DASH}\N{EM DASH}")
