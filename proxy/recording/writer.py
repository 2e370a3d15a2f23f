"""Writes turns behind the replies, in batches, on a thread of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from proxy.recording.extraction import Extract
from proxy.recording.recorder import Exchange, Recorder
from proxy.store.log import LogUnavailable, insert_sql
from proxy.store.records import Turn

logger = logging.getLogger(__name__)

_BATCH_SECONDS = 0.2
_BATCH_TURNS = 200
_MAX_QUEUED_BYTES = 256 << 20  # whole requests that wait for this thread
_MAX_PENDING_BYTES = 32 << 20  # compressed rows that wait for a database that is down
_MAX_DEFERRED = 100_000
_EXCHANGE_OVERHEAD_BYTES = 4_000


class Writer:
    """Never blocks or fails its caller. What it cannot keep, it counts as a gap in the log."""

    def __init__(self, recorder: Recorder, observe: Callable[[Turn, Extract], None]) -> None:
        self.recorder = recorder
        self.problem: str | None = None
        self.lost_turns = 0
        self._observe = observe
        self._exchanges: deque[Exchange] = deque()
        self._deferred: deque[tuple[str, Sequence[Any]]] = deque(maxlen=_MAX_DEFERRED)
        self._lock = threading.Lock()
        self._queued_bytes = 0
        self._gap: tuple[float, float, int] | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return len(self._exchanges) + self.recorder.pending_turns

    def record(self, exchange: Exchange) -> None:
        exchange.size += _EXCHANGE_OVERHEAD_BYTES
        with self._lock:
            if has_room := self._queued_bytes < _MAX_QUEUED_BYTES:
                self._queued_bytes += exchange.size
                self._exchanges.append(exchange)
        if not has_room:
            self._lose(1, exchange.turn.started_at)

    def defer(self, sql: str, row: Sequence[Any]) -> None:
        self._deferred.append((sql, row))

    def close(self) -> None:
        """Flush what is left."""
        self._closing.set()
        self._thread.join()
        if self.problem:
            logger.error("%d turns could not be logged: %s", self.backlog, self.problem)

    def _run(self) -> None:
        while not self._closing.wait(_BATCH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        # Deferred rows are taken first, so that the turns that they update are in this batch.
        waiting = len(self._deferred)
        for taken in range(1, len(self._exchanges) + 1):
            # It leaves the queue only once it is pending, so that the backlog always counts it.
            self._take(self._exchanges[0])
            self._exchanges.popleft()
            full = taken % _BATCH_TURNS == 0 or self.recorder.pending_bytes > _MAX_PENDING_BYTES
            if full and not self.problem:
                self._commit()
        while waiting and self.recorder.pending_bytes < 2 * _MAX_PENDING_BYTES:
            self.recorder.queue(*self._deferred.popleft())
            waiting -= 1
        self._commit()

    def _take(self, exchange: Exchange) -> None:
        with self._lock:
            self._queued_bytes -= exchange.size
        if self.problem and self.recorder.pending_bytes > _MAX_PENDING_BYTES:
            self._lose(1, exchange.turn.started_at)
            return
        try:
            self._observe(exchange.turn, self.recorder.add(exchange))
        except Exception as error:
            # The message could quote the turn, so only the fault's type is shown.
            logger.error("a turn could not be logged: %s", type(error).__name__)
            self._lose(1, exchange.turn.started_at)

    def _commit(self) -> None:
        with self._lock:
            gap, self._gap = (None, self._gap) if self.problem else (self._gap, None)
        if gap:
            self.recorder.queue(insert_sql("gaps"), gap)
        try:
            self.recorder.commit()
        except LogUnavailable as error:
            if not self.problem:
                logger.error("%s; turns are held in memory meanwhile", error)
            self.problem = str(error)
        except Exception as error:
            # A row that the database will never take must not block all those behind it.
            logger.error("a batch of turns could not be logged: %s", type(error).__name__)
            self._lose(self.recorder.pending_turns, time.time())
            self.recorder.clear()
        else:
            if self.problem:
                logger.warning("the log is being written again")
                self.problem = None
                self._commit()

    def _lose(self, turns: int, started_at: float) -> None:
        with self._lock:
            self.lost_turns += turns
            first, _, lost = self._gap or (started_at, 0, 0)
            self._gap = (first, time.time(), lost + turns)
