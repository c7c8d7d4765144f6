"""Find the rows that are not independent, from the words that they share.

A group is held out whole and counts once in an interval. Too many groups leak between folds and give intervals that
are too narrow; too few only cost power. So rows are joined wherever there is doubt.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

Keys = Sequence[Hashable]
"""One for each row. Rows with the same key belong together, and an empty key joins nothing."""

_TEXTS_OF_AN_ITEM = 4


def joined(*links: Keys) -> list[int]:
    """For each row, the first row that a chain of shared keys leads to."""
    parent = list(range(len(links[0])))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for keys in links:
        first: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key:
                earlier, later = sorted((root(row), root(first.setdefault(key, row))))
                parent[later] = earlier
    return [root(row) for row in range(len(parent))]


def items(texts: Keys, contexts: Keys, *links: Keys) -> list[int]:
    """Join rows that share a text or a context, unless all items draw on that wording, as on a few stock contexts."""
    before, after = partners(texts, contexts), partners(contexts, texts)

    def is_stock_text(text: Hashable) -> bool:
        own = before[text]
        if len(before) == 1 or 2 * len(own) <= len(after):
            return len(before) == 1
        rivals = [len(after[context]) for context in own]
        return min(rivals) > 1 and len(own) > 2 * max(rivals)

    stock_texts = set(filter(is_stock_text, before))
    stock_contexts = {
        context for context, own in after.items() if len(own) > _TEXTS_OF_AN_ITEM and 4 * len(own) >= len(before)
    }
    own_texts = [text not in stock_texts and text for text in texts]
    own_contexts = [context not in stock_contexts and context for context in contexts]
    by_both = joined(own_texts, own_contexts, *links)
    # Contexts from a common pool chain one item to the next, until most rows are one group.
    return by_both if 2 * max(Counter(by_both).values()) <= len(texts) else joined(own_texts, *links)


def partners(keys: Keys, others: Keys) -> dict[Hashable, set[Hashable]]:
    """The different `others` that each key occurs with."""
    found: dict[Hashable, set[Hashable]] = defaultdict(set)
    for key, other in zip(keys, others, strict=True):
        if key:
            found[key] |= {other} if other else set()
    return dict(found)
