"""Where words begin and end, also in scripts that put no spaces between them."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED = regex.compile(rf"[{UNSPACED}\N{{KATAKANA-HIRAGANA PROLONGED SOUND MARK}}]")
_LETTER = regex.compile(r"[\p{Letter}\p{Mark}\p{Number}]")
_MARK = regex.compile(r"\p{Mark}")
_CLINGS_LEFT = regex.compile(r"[\p{Terminal_Punctuation}\p{Close_Punctuation}\p{Final_Punctuation}…]")
_WIDE_PUNCTUATION = regex.compile(r"[\u3000-\u303f\uff00-\uff20]")


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def is_inside_a_word(text: str, place: int) -> bool:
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
