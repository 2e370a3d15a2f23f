"""Single statements for the request path, without SQLAlchemy's cost for each."""

import asyncio
import itertools
import re
import sqlite3
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import aiosqlite

from proxy.store.log import LogUnavailable, sqlite_path

Rows = Sequence[Sequence[Any]]

# A checkpoint waits for the disk, so the limit is high and the log's writer gets there first.
_PRAGMAS = """
    PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 10000"""
_PATIENCE_SECONDS = 3
_SLOW_SECONDS = 0.005
_SLOW_RESPITE = 20  # so the loop spends at most a twentieth of its time on slow statements


class Driver(Protocol):
    """SQL has ? placeholders. Each statement commits by itself, or soon raises TimeoutError."""

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows: ...

    async def write(self, sql: str, parameters: Sequence[Any] = ()) -> Rows: ...

    async def close(self) -> None: ...


async def connect(url: str) -> Driver:
    if path := sqlite_path(url):
        return _Sqlite(path, await _open_patient(path), await _open_patient(path))
    import asyncpg  # Most installations never need it.

    try:
        pool = await asyncpg.create_pool(url, min_size=1, max_size=8, reset=_keep_state, timeout=10)
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        # Such as an option in the URL that only libpq knows.
        cause = str(error) or type(error).__name__
        raise LogUnavailable(f"cannot connect to the database in storage.url: {cause}") from None
    return _Postgres(pool)


async def _open_patient(path: Path) -> aiosqlite.Connection:
    connection = await aiosqlite.connect(path, isolation_level=None, timeout=2)
    await connection.executescript(_PRAGMAS)
    return connection


class _Sqlite:
    """A statement runs on the event loop if it need not wait, and on a thread if it must.

    These statements take less time than waking a thread does. Reads have a thread of their own,
    and so go on while a write waits for a lock.
    """

    def __init__(
        self, path: Path, reader: aiosqlite.Connection, writer: aiosqlite.Connection
    ) -> None:
        self._direct = sqlite3.connect(path, isolation_level=None, timeout=0)
        self._direct.executescript(_PRAGMAS)
        self._reader = reader
        self._writer = writer
        self._slow_until = 0.0

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        return await self._run(self._reader, sql, parameters)

    async def write(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        return await self._run(self._writer, sql, parameters)

    async def close(self) -> None:
        self._direct.close()
        await self._reader.close()
        await self._writer.close()

    async def _run(self, patient: aiosqlite.Connection, sql: str, values: Sequence[Any]) -> Rows:
        if (started := time.monotonic()) > self._slow_until:
            try:
                return self._direct.execute(sql, values).fetchall()
            except sqlite3.OperationalError:
                pass  # Usually a lock. Any other fault comes again below.
            finally:
                if (taken := time.monotonic() - started) > _SLOW_SECONDS:
                    self._slow_until = started + taken * _SLOW_RESPITE
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return list(await patient.execute_fetchall(sql, values))


class _Postgres:
    def __init__(self, pool: Any) -> None:
        self._pool = pool

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        async with asyncio.timeout(_PATIENCE_SECONDS), self._pool.acquire() as connection:
            try:
                return [tuple(row) for row in await connection.fetch(_numbered(sql), *parameters)]
            except asyncio.CancelledError:
                # The pool would wait for the server to confirm, and a silent one never does.
                connection.terminate()
                raise

    write = read

    async def close(self) -> None:
        self._pool.terminate()


async def _keep_state(connection: object) -> None:
    """No statement here changes a connection's state, so the pool's reset is a wasted trip."""


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
