"""A second opinion from a message's spelling, which the encoder's sense of meaning blurs."""

import re
import zlib
from itertools import pairwise

from analysis.language.graph import Floats

BUCKETS = 1 << 15

_LENGTHS = (2, 3, 4, 5)
_WORD = re.compile(r"\w+|\S")


def buckets(model_input: str) -> list[int]:
    """Where the text's runs of characters and pairs of words hash to."""
    text = f"^ {model_input} $"
    runs = {text[at : at + length] for length in _LENGTHS for at in range(len(text) - length + 1)}
    pairs = {f"{first}_{second}" for first, second in pairwise(_WORD.findall(text))}
    return sorted({zlib.crc32(gram.encode()) % BUCKETS for gram in runs | pairs})


def logits(model_input: str, table: Floats) -> Floats:
    """What the text adds to each of `reactions.FLAGS`."""
    rows = table[buckets(model_input)]
    scores: Floats = rows.sum(axis=0) * len(rows) ** -0.5
    return scores
