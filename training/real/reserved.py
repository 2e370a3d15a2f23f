"""Owners whose messages are kept for scoring, and must never be trained on."""

import hashlib
from pathlib import Path

# Each line is the start of the SHA-256 of an owner's name in lower case.
_PREFIXES = tuple(Path(__file__).with_name("reserved.txt").read_text(encoding="utf-8").split())


def is_reserved(repo: str) -> bool:
    owner = repo.partition("/")[0].lower()
    return hashlib.sha256(owner.encode()).hexdigest().startswith(_PREFIXES)
