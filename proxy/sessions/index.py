"""What the request path asks of the log: which session is this, and which arm is it on.

A database that fails never fails a request. Recent answers are then served from memory, and
writes are left to the log's writer until `check` finds the database well again.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import structs

from proxy.sessions.matching import Lookup
from proxy.store.drivers import Driver, Rows
from proxy.store.epochs import Epoch
from proxy.store.log import insert_sql
from proxy.store.records import LINKS_PER_KEY, Assignment, ClientKey, Link

logger = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 30
_REMEMBERED_LINKS = 20_000
_REMEMBERED_SESSIONS = 5_000

_COLUMNS = Assignment.__struct_fields__
_ASSIGNMENT = ", ".join(f"a.{column}" for column in _COLUMNS)
_KEYS = f"SELECT {', '.join(ClientKey.__struct_fields__)} FROM client_keys"
# A draw counts only under the newest epoch, so a pause takes hold at once on every replica.
_ASSIGN = f"""
    INSERT INTO assignments ({", ".join(_COLUMNS)}) SELECT {", ".join("?" * len(_COLUMNS))}
    WHERE NOT EXISTS (SELECT 1 FROM epochs WHERE experiment = ? AND number > ?)
    ON CONFLICT (session_id, experiment) DO UPDATE
    SET {", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[2:])}
    WHERE assignments.exclusion = 'awaiting_prompt'
    AND coalesce(excluded.exclusion, '') <> 'awaiting_prompt'
    AND (assignments.epoch <> excluded.epoch OR excluded.probability IS NULL
        OR assignments.arm = excluded.arm AND assignments.levels = excluded.levels)
    RETURNING 1"""
_OWN_LINKS = f"""
    SELECT * FROM (SELECT * FROM links WHERE key = ? ORDER BY turn_id DESC LIMIT 5000) AS newest
    WHERE session_id = ? LIMIT {LINKS_PER_KEY}"""
_LATEST_EPOCHS = """
    SELECT data FROM epochs AS e
    WHERE number = (SELECT max(number) FROM epochs WHERE experiment = e.experiment)"""
_FEEDBACK = """
    INSERT INTO feedback (session_id, name, value, created_at) VALUES (?, ?, ?, ?)
    ON CONFLICT (session_id, name) DO UPDATE
    SET value = excluded.value, created_at = excluded.created_at"""

Key = TypeVar("Key")
Value = TypeVar("Value")


class Unavailable(Exception):
    """The database did not answer, or not in time."""


class BackgroundWriter(Protocol):
    problem: str | None

    def defer(self, sql: str, row: Sequence[Any]) -> None: ...


@lru_cache(maxsize=256)
def _lookup_sql(keys: int, links: int) -> str:
    newest = f"SELECT * FROM links WHERE key = ? ORDER BY turn_id DESC LIMIT {links}"
    found = " UNION ALL ".join(f"SELECT * FROM ({newest}) AS k{n}" for n in range(keys))
    joined = f"({found}) AS l LEFT JOIN assignments AS a ON a.session_id = l.session_id"
    return f"SELECT l.*, {_ASSIGNMENT} FROM {joined}"


class SessionIndex:
    def __init__(self, driver: Driver, writer: BackgroundWriter) -> None:
        self.problem: str | None = None
        self._driver = driver
        self._writer = writer
        self._readable = True
        self._behind_until = 0.0  # memory may know things that the database does not yet
        self._links: OrderedDict[bytes, Link] = OrderedDict()
        self._assignments: OrderedDict[str, dict[str, Assignment]] = OrderedDict()

    async def look_up(self, keys: Sequence[bytes], links_per_key: int = LINKS_PER_KEY) -> Lookup:
        found = Lookup()
        try:
            rows = await self._read(_lookup_sql(len(keys), links_per_key), keys) if keys else ()
        except Unavailable:
            rows = ()
        for row in rows:
            link = Link(*row[:5])
            # A session in several experiments has a row for each.
            if link not in (links := found.links.setdefault(link.key, []))[-LINKS_PER_KEY:]:
                links.append(link)
            if row[5] is not None:
                found.assignments.setdefault(link.session_id, {})[row[6]] = Assignment(*row[5:])
        if self.problem or time.monotonic() < self._behind_until:
            for link in filter(None, map(self._links.get, keys)):
                if link not in (links := found.links.setdefault(link.key, [])):
                    links.append(link)
                stored = found.assignments.get(link.session_id, {})
                found.assignments[link.session_id] = self.recall(link.session_id) | stored
        return found

    async def own_links(self, key: bytes, session_id: str) -> list[Link]:
        """One session's newest links, of a key that many sessions have."""
        try:
            return [Link(*row) for row in await self._read(_OWN_LINKS, (key, session_id))]
        except Unavailable:
            return []

    def recall(self, session_id: str) -> dict[str, Assignment]:
        return self._assignments.get(session_id, {})

    def remember(self, assignment: Assignment) -> None:
        others = self.recall(assignment.session_id)
        known = others | {assignment.experiment: assignment}
        _keep(self._assignments, assignment.session_id, known, _REMEMBERED_SESSIONS)

    async def assign(self, proposal: Assignment, epoch: int) -> Assignment | None:
        """The assignment that holds, which a racing request may have made first.

        None means that `epoch` is no longer the newest, or that a side request has drawn another
        arm meanwhile. Raises Unavailable.
        """
        if await self._write(_ASSIGN, (*structs.astuple(proposal), proposal.experiment, epoch)):
            return proposal
        existing = await self.assignment(proposal.session_id, proposal.experiment)
        unsettled = existing and existing.exclusion == "awaiting_prompt" != proposal.exclusion
        return None if unsettled else existing

    async def assignment(self, session_id: str, experiment: str) -> Assignment | None:
        sql = f"SELECT {_ASSIGNMENT} FROM assignments AS a WHERE session_id = ? AND experiment = ?"
        rows = await self._read(sql, (session_id, experiment))
        return Assignment(*rows[0]) if rows else None

    def assign_later(self, assignment: Assignment) -> None:
        self._writer.defer(insert_sql("assignments"), structs.astuple(assignment))

    async def link(self, links: Sequence[Link]) -> None:
        for link in links:
            _keep(self._links, link.key, link, _REMEMBERED_LINKS)
        try:
            await self._write(insert_sql("links", len(links)), [v for link in links for v in link])
        except (Unavailable, asyncio.CancelledError) as interruption:
            for link in links:
                self._writer.defer(insert_sql("links"), link)
            if not isinstance(interruption, Unavailable):
                raise

    async def unlink(self, link: Link) -> bool:
        """Whether it was this call that removed the link."""
        self._links.pop(link.key, None)
        sql = "DELETE FROM links WHERE key = ? AND turn_id = ?"
        try:
            return bool(await self._write(f"{sql} RETURNING 1", link[:2]))
        except Unavailable:
            return True

    async def add_feedback(self, session_id: str, name: str, value: float) -> None:
        await self._write(_FEEDBACK, (session_id, name, value, time.time()))

    async def latest_epochs(self) -> dict[str, Epoch]:
        rows = await self._read(_LATEST_EPOCHS)
        epochs = (msgspec.json.decode(data, type=Epoch) for (data,) in rows)
        return {epoch.experiment: epoch for epoch in epochs}

    async def client_keys(self) -> dict[str, ClientKey]:
        return {row[0]: ClientKey(*row) for row in await self._read(_KEYS)}

    async def check(self) -> None:
        """See whether a failed database is back, so that no request has to wait to find out."""
        if not self.problem:
            return
        await self._attempt("read", "SELECT 1 FROM links LIMIT 1", ())
        self._readable = True
        if not self._writer.problem:
            await self._attempt("write", "DELETE FROM links WHERE key = ?", (b"",))
            logger.warning("the database is back; new sessions are enrolled again")
            self.problem = None
            self._behind_until = time.monotonic() + _CATCH_UP_SECONDS

    async def _read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        if not self._readable:
            raise Unavailable
        return await self._attempt("read", sql, parameters)

    async def _write(self, sql: str, parameters: Sequence[Any]) -> Rows:
        if self.problem:
            raise Unavailable
        return await self._attempt("write", sql, parameters)

    async def _attempt(self, action: str, sql: str, parameters: Sequence[Any]) -> Rows:
        run = self._driver.read if action == "read" else self._driver.write
        try:
            return await run(sql, parameters)
        except Exception as error:
            problem = f"cannot {action} the database: {str(error) or type(error).__name__}"
            if not self.problem:
                logger.error("%s; new sessions go to the control, unenrolled", problem)
            self.problem = problem
            self._readable &= action != "read"
            raise Unavailable from None


def _keep(recent: OrderedDict[Key, Value], key: Key, value: Value, limit: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
