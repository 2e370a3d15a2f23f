"""Prompt caches. Nothing in them expires."""

import hashlib
from itertools import accumulate

from tests.support.strict.prompt import require

_MOST_MARKERS = 4
_LOOKBACK_BLOCKS = 20
_STEP_TOKENS = 128


class Cache:
    def __init__(self):
        self._prefixes = set()

    def use(self, prompt):
        """Returns the tokens read, the tokens written, and those written for an hour."""
        digest, keys = hashlib.sha256(f"{prompt.vendor} {prompt.model_name}".encode()), []
        for block in prompt.blocks:
            digest.update(repr((block.kind, block.text)).encode())
            keys.append(digest.digest())
        sizes = list(accumulate(block.tokens for block in prompt.blocks))
        return (self._marked if prompt.needs_markers else self._automatic)(prompt, keys, sizes)

    def _automatic(self, prompt, keys, sizes):
        read = max(
            (n for key, n in zip(keys, sizes, strict=True) if key in self._prefixes), default=0
        )
        self._prefixes.update(keys)
        read = read // _STEP_TOKENS * _STEP_TOKENS * (read >= prompt.model.least_cached)
        fresh_price, *_, write_price = prompt.model.prices
        charged = write_price > fresh_price and sizes[-1] >= prompt.model.least_cached
        return read, (sizes[-1] - read) * charged, 0

    def _marked(self, prompt, keys, sizes):
        """Only a marked prefix is stored, and it is found only from a marker a little after it."""
        marks = {i: block.marker for i, block in enumerate(prompt.blocks) if block.marker}
        require(
            len(marks) <= _MOST_MARKERS,
            f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.",
        )
        lifetimes = list(marks.values())
        require(lifetimes == sorted(lifetimes), "A ttl='1h' block must not come after a '5m' one")
        marks = {i: ttl for i, ttl in marks.items() if sizes[i] >= prompt.model.least_cached}
        near = {j for i in marks for j in range(max(i - _LOOKBACK_BLOCKS, 0), i + 1)}
        read = max((sizes[j] for j in near if keys[j] in self._prefixes), default=0)
        self._prefixes.update(keys[i] for i in marks)
        for_an_hour = [sizes[i] for i, ttl in marks.items() if ttl == "1h"]
        return (
            read,
            max([read, *(sizes[i] for i in marks)]) - read,
            max([read, *for_an_hour]) - read,
        )
