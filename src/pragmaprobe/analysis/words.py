"""Sentences as counts of their words: what can be told with no model at all."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex

from pragmaprobe.analysis.spaces import Layers
from pragmaprobe.data.scripts import UNSPACED

MOST_WORDS = 5000
MOST_COUNTS = 50_000_000
"""Over all sentences. Past 10,000 of them, this leaves room for fewer words."""

_TOKEN = regex.compile(rf"[^\W{UNSPACED}]+|\S")


def most_words(sentences: int) -> int:
    return min(MOST_WORDS, MOST_COUNTS // sentences)


def words_of(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def bag_of_words(texts: Sequence[str]) -> Layers:
    """One layer that counts the commonest words and punctuation marks; in scripts without spaces, the characters.

    A word that only one sentence has cannot help with another, and is left out.
    """
    bags = [Counter(words_of(text)) for text in texts]
    spread = Counter(word for bag in bags for word in bag)
    columns = {word: at for at, (word, count) in enumerate(spread.most_common(most_words(len(texts)))) if count > 1}
    counts = np.zeros((len(texts), 1, max(len(columns), 1)), dtype=np.float32)
    for row, bag in zip(counts, bags, strict=True):
        for word in bag.keys() & columns.keys():
            row[0, columns[word]] = bag[word]
    return counts
