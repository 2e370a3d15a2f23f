"""How an auditor writes a message's labels, in the terminal and in a sheet alike."""

import re

from analysis.language.reading import DEFINITIONS, LABELS

_CHOICES = ("none", *LABELS)
_NUMBERS = {str(number): choice for number, choice in enumerate(_CHOICES)}

LEGEND = ", ".join(f"{number} {choice}" for number, choice in _NUMBERS.items())
GUIDE = "\n".join(
    [
        "Give each message every label that applies, by name or number. The person:",
        *(f"  {n} {label}: {DEFINITIONS[label]}" for n, label in enumerate(LABELS, 1)),
        "  0 none: does none of these, as in most messages.",
    ]
)


def parse_labels(answer: str) -> tuple[str, ...]:
    """Raises ValueError for anything unclear, since a guess would pass for the truth."""
    words = {_NUMBERS.get(word, word) for word in re.findall(r"\d|[^\d\s,;.+/&|]+", answer.lower())}
    if words != {"none"} and not (words and words <= set(LABELS)):
        raise ValueError(f"write none, or one or more labels ({LEGEND})")
    return tuple(label for label in LABELS if label in words)
