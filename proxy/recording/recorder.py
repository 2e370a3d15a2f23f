"""Turns finished exchanges into rows, and commits them together."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import zstandard
from cachetools import LRUCache
from msgspec import Struct, structs
from sqlalchemy import Connection, Executable, select
from sqlalchemy import text as sql_text

from proxy.masking import Masker
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Action, Json, Request
from proxy.protocols.wire import canonical_json
from proxy.recording import extraction
from proxy.recording.extraction import Extract
from proxy.store import erasure, packing
from proxy.store.log import Log, LogUnavailable, execute_many, insert_sql
from proxy.store.records import Turn
from proxy.store.schema import TABLES

_REMEMBERED_PARTS = 50_000
_REMEMBERED_TURNS = 1_000
_ROW_BYTES = 300
_MAX_ERROR_CHARS = 2_000
_HAS_TEXT = sql_text("SELECT 1 FROM turns WHERE id = :id AND manifest IS NOT NULL")


class Exchange(Struct):
    turn: Turn
    request: Request
    reply: Json | None  # in the client's API, as if unstreamed
    size: int = 0  # bytes, to bound the queue


class _Parent(Struct):
    turn_id: int
    hashes: list[bytes]


def content_hash(user: str | None, part: object) -> bytes:
    digest = hashlib.sha256((user or "").encode() + b"\0")
    digest.update(canonical_json(part))
    return digest.digest()[:16]


def _hash_each(user: str | None, parts: list[Any]) -> list[bytes]:
    return [content_hash(user, part) for part in parts]


class Recorder:
    """Not thread-safe. Rows stay here until a commit succeeds."""

    def __init__(
        self,
        log: Log,
        masker: Masker,
        patterns: Sequence[re.Pattern[str]] = (),
        hash_parts: Callable[[str | None, list[Any]], list[bytes]] = _hash_each,
    ) -> None:
        self.log = log
        self._hash_parts = hash_parts
        self.masker = masker
        self.patterns = patterns
        self.pending_bytes = 0
        self._pending: dict[int, Turn] = {}
        self._failing = False
        self._statements: dict[str, list[Sequence[Any]]] = defaultdict(list)
        self._pending_contents: set[tuple[str, bytes]] = set()
        self._compress = zstandard.ZstdCompressor(level=3).compress
        # The cost of a session counts too, or many short ones would outweigh their parts.
        self._parents: LRUCache[tuple[str, str], _Parent] = LRUCache(
            _REMEMBERED_PARTS, lambda parent: min(len(parent.hashes) + 20, _REMEMBERED_PARTS)
        )
        self._actions: LRUCache[int, list[Action]] = LRUCache(_REMEMBERED_TURNS)

    @property
    def pending_turns(self) -> int:
        return len(self._pending)

    def add(self, exchange: Exchange) -> Extract:
        found = self._extract(exchange)
        self.add_derived(exchange.turn, exchange, found)
        return found

    def add_derived(self, turn: Turn, exchange: Exchange | None, found: Extract) -> None:
        """A turn whose extract is known already, with its text if that is kept."""
        manifest = self._pack(exchange) if exchange else None
        self._insert_extract(turn, found)
        turn.error = turn.error and self.masker.mask_text(turn.error)[:_MAX_ERROR_CHARS]
        self.insert("turns", *structs.astuple(turn), manifest)
        self._pending[turn.id] = turn

    def add_extract(self, exchange: Exchange) -> None:
        """Only the rows that are derived from the turn's text."""
        self._insert_extract(exchange.turn, self._extract(exchange))

    def _extract(self, exchange: Exchange) -> Extract:
        turn, request = exchange.turn, exchange.request
        reply = PROTOCOLS[turn.api].read_reply(exchange.reply or {}).message
        found = extraction.extract(turn, request, reply, self._asked(turn, request), self.patterns)
        turn.extractor = extraction.version(self.patterns)
        self._actions[turn.id] = found.actions
        return found

    def _insert_extract(self, turn: Turn, found: Extract) -> None:
        session = turn.session_id
        for position, action in enumerate(found.actions):
            command = action.command and self.masker.mask_text(action.command)
            details = (action.call_id, action.tool, action.fault, command)
            self.insert("tool_calls", session, turn.id, position, *details)
        for position, (key, (result, issued_by)) in enumerate(found.results.items()):
            code = wire.as_integer(result.exit_code)
            ended = (result.call_id, result.tool, result.outcome, code, result.is_command)
            self.insert("tool_results", session, key, turn.id, position, issued_by, *ended)
        for position, (key, text) in enumerate(found.prompts.items()):
            # In this shape, a plain user message and its human text are one content.
            message = {"role": "user", "content": text}
            digest = content_hash(turn.user_name, message)
            if text:
                self._store(session, digest, message)
            self.insert("prompts", session, key, turn.id, position, digest, found.opening)
        for position, (key, item) in enumerate(found.interventions.items()):
            reason = item.reason and self.masker.mask_text(item.reason)
            facts = (item.kind, item.by, item.call_id, reason, item.model)
            self.insert("interventions", session, key, turn.id, position, *facts)

    def insert(self, table: str, *row: object) -> None:
        self.queue(insert_sql(table), row)

    def queue(self, sql: str, row: Sequence[Any]) -> None:
        # PostgreSQL refuses NUL in text.
        clean = [v.replace("\0", "\ufffd") if type(v) is str else v for v in row]
        self._statements[sql].append(clean)
        self.pending_bytes += _ROW_BYTES + sum(len(v) for v in row if type(v) in (str, bytes))

    def commit(self) -> None:
        if self._statements:
            self._failing = True
            with self.log.transaction() as connection:
                self.write(connection)
            self.clear()

    def write(self, connection: Connection) -> None:
        erasure.exclude_erasures(connection)
        # Updates come after the inserts of the rows that they change.
        for sql, rows in sorted(self._statements.items(), key=lambda item: item[0].lstrip()):
            if sql.startswith("INSERT"):
                # Replicas that store the same contents in different orders would deadlock.
                rows.sort(key=itemgetter(0))
            execute_many(connection, sql, rows)
        erasure.settle(connection, self._pending.values())

    def clear(self) -> None:
        self._statements.clear()
        self._pending_contents.clear()
        self._pending.clear()
        self.pending_bytes = 0
        self._failing = False

    def _asked(self, turn: Turn, request: Request) -> list[Action]:
        """The anchor's calls. Only a stateful request does not carry them itself."""
        known = self._actions.get(turn.anchor_id or 0)
        if known is not None or not (turn.anchor_id and request.state_ids):
            return known or []
        calls = TABLES["tool_calls"].c
        query = select(calls.call_id, calls.tool, calls.command, calls.fault).where(
            calls.session_id == turn.session_id, calls.turn_id == turn.anchor_id
        )
        return [Action(*row) for row in self._try_query(query.order_by(calls.position)) or ()]

    def _was_erased(self, turn_id: int) -> bool:
        """A session can be forgotten or pruned, and then go on."""
        return turn_id not in self._pending and self._try_query(_HAS_TEXT, id=turn_id) == []

    def _try_query(self, query: Executable, **values: object) -> list[Any] | None:
        if not self._failing:
            try:
                with self.log.transaction() as connection:
                    return list(connection.execute(query, values))
            except LogUnavailable:
                self._failing = True
        return None

    def _pack(self, exchange: Exchange) -> bytes:
        turn = exchange.turn
        skeleton, parts = packing.split(exchange.request.body)
        reply_skeleton, reply_parts = packing.split(exchange.reply or {})
        parts = [skeleton, *parts, *reply_parts]
        hashes = self._hash_parts(turn.user_name, parts)
        parent = self._parents.get((turn.session_id, turn.kind))
        if parent and self._was_erased(parent.turn_id):
            parent = None
        stored = set(parent.hashes if parent else ())
        for digest, part in zip(hashes, parts, strict=True):
            if digest not in stored:
                self._store(turn.session_id, digest, part)
        self._parents[turn.session_id, turn.kind] = _Parent(turn.id, hashes)
        manifest = packing.Manifest(
            parent.turn_id if parent else None,
            packing.delta(parent.hashes if parent else (), hashes),
            None if exchange.reply is None else self.masker.mask_json(wire.encode(reply_skeleton)),
        )
        return self._compress(packing.encode_manifest(manifest))

    def _store(self, session_id: str, digest: bytes, part: object) -> None:
        if (session_id, digest) not in self._pending_contents:
            self._pending_contents.add((session_id, digest))
            self.insert(
                "contents", digest, self._compress(self.masker.mask_json(wire.encode(part)))
            )
            self.insert("content_uses", digest, session_id)
