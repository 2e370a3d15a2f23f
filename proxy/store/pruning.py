"""Retention: drops the text of old turns, and keeps all else."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import false, or_, select

from proxy.store import erasure
from proxy.store.log import Log
from proxy.store.schema import TABLES

_HOLD_SECONDS = 0.1
_YIELD_SECONDS = 0.15  # longer than SQLite's longest sleep between tries for a lock


class Overdue(NamedTuple):
    """Sessions with text that is past its time."""

    ready: list[str]
    open: list[str]  # still within a follow-up, so their outcomes may yet need it


def find_overdue(log: Log, before: float, open_since: Mapping[str, float]) -> Overdue:
    """`open_since` gives, for each experiment, when its oldest open session could have begun."""
    turns, entries = TABLES["turns"].c, TABLES["assignments"].c
    old = select(turns.session_id).where(turns.started_at < before, turns.manifest.is_not(None))
    recent = ((entries.experiment == e) & (entries.started_at > t) for e, t in open_since.items())
    watched = select(entries.session_id).where(entries.exclusion.is_(None), or_(false(), *recent))
    with log.transaction() as connection:
        overdue = set(connection.scalars(old.distinct()))
        still_open = set(connection.scalars(watched))
    return Overdue(sorted(overdue - still_open), sorted(overdue & still_open))


def prune_sessions(log: Log, ids: Sequence[str], before: float) -> int:
    """Returns the number of turns that lost their text. The proxy writes between transactions."""
    waiting, pruned = list(ids), 0
    while waiting:
        with log.transaction() as connection:
            erasure.exclude_writers(connection)
            deadline = time.monotonic() + _HOLD_SECONDS
            while waiting and time.monotonic() < deadline:
                pruned += erasure.erase_text(connection, waiting.pop(), before)
        time.sleep(_YIELD_SECONDS if waiting else 0)
    with log.transaction() as connection:
        erasure.drop_stale_marks(connection)
    return pruned
