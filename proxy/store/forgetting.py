"""Erases a person or a session."""

from collections.abc import Sequence

from sqlalchemy import select, update

from proxy.store import erasure
from proxy.store.log import Log
from proxy.store.schema import TABLES

# Links are not indexed by session, since that would cost every request. Each batch scans them.
_SESSIONS_AT_ONCE = 2_000


def sessions_of(log: Log, user: str) -> list[str]:
    tables = (TABLES["assignments"].c, TABLES["turns"].c)
    first, second = (select(c.session_id).where(c.user_name == user) for c in tables)
    with log.transaction() as connection:
        return list(connection.scalars(first.union(second)))


def forget_sessions(log: Log, ids: Sequence[str]) -> None:
    for start in range(0, len(ids), _SESSIONS_AT_ONCE):
        with log.transaction() as connection:
            erasure.exclude_writers(connection)
            erasure.drop_stale_marks(connection)
            erasure.erase_sessions(connection, ids[start : start + _SESSIONS_AT_ONCE])


def forget_revoked_keys(log: Log, user: str) -> int:
    """The rows stay, nameless: a log with no key at all would let everyone in."""
    keys = TABLES["client_keys"]
    revoked = (keys.c.user_name == user) & keys.c.revoked_at.is_not(None)
    with log.transaction() as connection:
        return connection.execute(update(keys).where(revoked).values(user_name="")).rowcount
