"""Rows that are ready for the log. Writing them twice does no harm."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, select

from proxy.store import erasure
from proxy.store.erasure import WrittenTurn
from proxy.store.log import execute_many, insert_sql
from proxy.store.schema import TABLES

Statement = tuple[str, list[Any]]

_LEADS = (insert_sql("links"), insert_sql("strays"))  # each has a turn id second


class Entry(Struct, array_like=True, gc=False):
    """What stands or falls together: the rows of one turn, or a single other row."""

    statements: list[Statement]
    turn: WrittenTurn | None = None


class Dependent(Struct):
    """A turn whose text is stored as a change to that of a turn in an earlier batch."""

    session_id: str
    parent_id: int
    standing_alone: Callable[[], list[Statement]]


class Batch(Struct):
    entries: list[Entry] = []
    dependents: list[Dependent] = []
    size: int = 0  # bytes, roughly

    @property
    def turns(self) -> list[WrittenTurn]:
        return [entry.turn for entry in self.entries if entry.turn]

    @property
    def oldest_link(self) -> int | None:
        """The oldest turn that strayed, or whose links were not committed with its reply."""
        rows = (
            row for e in self.entries if not e.turn for sql, row in e.statements if sql in _LEADS
        )
        return min((row[1] for row in rows if row[1]), default=None)

    def write(self, connection: Connection) -> None:
        erasure.exclude_erasures(connection)
        _execute(connection, (s for entry in self.entries for s in entry.statements))
        turns = self.turns
        if marks := erasure.marks(connection, {turn.session_id for turn in turns}):
            # A session can be forgotten or pruned, and then go on.
            for turn in self.dependents:
                if turn.session_id in marks and not _has_text(connection, turn.parent_id):
                    _execute(connection, turn.standing_alone())
            erasure.settle(connection, turns, marks)


def _execute(connection: Connection, statements: Iterable[Statement]) -> None:
    grouped = defaultdict(list)
    for sql, row in statements:
        grouped[sql].append(row)
    # Updates come after the inserts of the rows that they change.
    for sql, rows in sorted(grouped.items(), key=lambda item: item[0].lstrip()):
        if sql.startswith("INSERT"):
            # Replicas that store the same contents in different orders would deadlock.
            rows.sort(key=itemgetter(0))
        execute_many(connection, sql, rows)


def _has_text(connection: Connection, turn_id: int) -> bool:
    turns = TABLES["turns"].c
    query = select(turns.id).where(turns.id == turn_id, turns.manifest.is_not(None))
    return connection.scalar(query) is not None
