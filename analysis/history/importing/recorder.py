"""The proxy's recorder, for turns that come from files."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from msgspec import structs
from sqlalchemy import select

from proxy.config import Config
from proxy.masking import Masker
from proxy.recording import recorder
from proxy.recording.recorder import Exchange, Recorder
from proxy.store import erasure
from proxy.store.log import Log
from proxy.store.records import Turn
from proxy.store.schema import TABLES

# A running proxy waits for each of these transactions.
_BATCH_BYTES = 2 << 20
_KEYS_AT_ONCE = 500


class FileRecorder(Recorder):
    def __init__(self, log: Log, config: Config, masker: Masker) -> None:
        super().__init__(log, masker, config.tools.exit_code_patterns)
        self._waiting: dict[tuple[str, object], Sequence[Any]] = {}
        self._hashed: dict[int, tuple[object, bytes]] = {}
        self._hashed_for: str | None = None
        marks = TABLES["erasures"].c
        with log.transaction() as connection:
            forgotten = select(marks.key).where(marks.forgotten_at.is_not(None))
            self._forgotten = set(connection.scalars(forgotten))

    def was_forgotten(self, session_id: str) -> bool:
        return erasure.mark_key(session_id) in self._forgotten

    def rows(self, table: str, keys: Iterable[Any]) -> dict[Any, Sequence[Any]]:
        """The first three columns of those turns or links that are stored, or waiting to be."""
        columns = list(TABLES[table].c)[:3]
        found: dict[Any, Sequence[Any]] = {}
        remaining = iter(keys)
        while batch := list(islice(remaining, _KEYS_AT_ONCE)):
            with self.log.transaction() as connection:
                stored = connection.execute(select(*columns).where(columns[0].in_(batch)))
                found |= {row[0]: row for row in stored}
            found |= {k: self._waiting[table, k] for k in batch if (table, k) in self._waiting}
        return found

    def insert(self, table: str, *row: object) -> None:
        self._insert(table, *row)

    def add_as_derived(self, turn: Turn, exchange: Exchange | None) -> None:
        """A turn alone, with its text if it has any. Its calls and results are the caller's."""
        turn.error = turn.error and self.masker.mask_text(turn.error)
        self._insert("turns", *structs.astuple(turn), self._pack(exchange) if exchange else None)
        self._pending[turn.id] = turn

    def add_prompt(self, turn: Turn, key: int, text: str) -> None:
        message = {"role": "user", "content": text}
        digest = recorder.content_hash(turn.user_name, message)
        if text:
            self._store(turn.session_id, digest, message)
        self._insert("prompts", turn.session_id, key, turn.id, 0, digest, False)

    def commit_if_full(self) -> None:
        if self.pending_bytes > _BATCH_BYTES:
            self.commit()

    def clear(self) -> None:
        super().clear()
        self._waiting.clear()

    def _insert(self, table: str, *row: object) -> None:
        super()._insert(table, *row)
        if table in ("turns", "links"):
            self._waiting[table, row[0]] = row[:3]

    def _hashes(self, user: str | None, parts: list[Any]) -> list[bytes]:
        """The turns of a conversation share their message objects, so each is hashed once."""
        known = self._hashed if user == self._hashed_for else {}
        self._hashed_for = user
        self._hashed = {
            id(part): known.get(id(part)) or (part, recorder.content_hash(user, part))
            for part in parts
        }
        return [self._hashed[id(part)][1] for part in parts]
