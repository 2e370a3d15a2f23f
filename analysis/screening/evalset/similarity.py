"""Near-duplicate texts: those that share most of their runs of three characters."""

import re
import unicodedata

_NEAR = 0.8
_EDGE_CHARS = 1_500
_NOT_WORDS = re.compile(r"[\W_]+")

Shingles = frozenset[str]


def shingles(text: str) -> Shingles:
    """Blind to case, spacing and punctuation. A long text is known by its two ends."""
    if len(text) > 2 * _EDGE_CHARS:
        text = text[:_EDGE_CHARS] + text[-_EDGE_CHARS:]
    plain = _NOT_WORDS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip() or text
    return frozenset(plain[start : start + 3] for start in range(max(len(plain) - 2, 1)))


def near(one: Shingles, other: Shingles) -> bool:
    """By Jaccard's index."""
    shared = len(one & other)
    return shared >= _NEAR * (len(one) + len(other) - shared)
