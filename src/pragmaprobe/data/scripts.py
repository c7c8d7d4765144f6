"""Where words begin and end, also in scripts that put no spaces between them."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED = regex.compile(rf"[{UNSPACED}\N{{KATAKANA-HIRAGANA PROLONGED SOUND MARK}}]")
_LETTER = regex.compile(r"[\p{Letter}\p{Mark}\p{Number}]")
_MARK = regex.compile(r"\p{Mark}")
_CONTRACTION = regex.compile(rf"[^\W\d_{UNSPACED}]['\N{{RIGHT SINGLE QUOTATION MARK}}][^\W\d_{UNSPACED}]")
_CLINGS_LEFT = regex.compile(r"[\p{Terminal_Punctuation}\p{Close_Punctuation}\p{Final_Punctuation}…]")
_WIDE_PUNCTUATION = regex.compile(r"[\u3000-\u303f\uff00-\uff20]")


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def is_inside_a_word(text: str, place: int) -> bool:
    """An apostrophe between two letters is part of their word, as in "can't"."""
    around = (text[max(at - 1, 0) : at + 2] for at in (place - 1, place))
    return is_between_letters(text, place) or any(map(_CONTRACTION.fullmatch, around))


def is_between_letters(text: str, place: int) -> bool:
    """Without spaces to go by, a word may end after any whole letter."""
    if not 0 < place < len(text):
        return False
    sides = text[place - 1 : place + 1]
    return bool(_MARK.match(sides[1])) or all(_LETTER.match(side) and not is_unspaced(side) for side in sides)


def space_between(before: str, after: str) -> str:
    """What joins two runs of words."""
    ends = before[-1], after[0]
    is_wide = any(is_unspaced(end) or _WIDE_PUNCTUATION.match(end) for end in ends)
    return "" if is_wide or _CLINGS_LEFT.match(after) else " "


def ends_unspaced(text: str) -> bool:
    """Whether its last letter is of a script that puts no spaces between words."""
    return is_unspaced(next(filter(str.isalpha, reversed(text)), " "))
