"""Seeded damage to good JSON, which reaches further into a reader than random bytes do.

NETLIFT_FUZZ=100 runs a hundred times as many cases.
"""

import copy
import os

SCALE = int(os.environ.get("NETLIFT_FUZZ", 1))
ODD_VALUES = (
    *(None, True, 0, -1, 1.5, 2**63, 1e308, "", " ", "\0", "x" * 300, "{", "[]", "null", "é𝄞"),
    *([], [None], [[]], [{}], ["x"], {}, {"type": None}, {"type": "text"}, {"id": {}}),
)


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


def damaged(value, chance):
    """A copy in which a few values are dropped, made odd, or swapped for others of its own."""
    value = copy.deepcopy(value)
    for _ in range(chance.randint(1, 3)):
        if not (places := list(_places(value))):
            break
        (holder, key), (other, other_key) = chance.choices(places, k=2)
        if (lot := chance.random()) < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(
                other[other_key] if lot < 0.4 else chance.choice(ODD_VALUES)
            )
    return value
