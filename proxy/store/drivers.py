"""Single statements for the request path, without SQLAlchemy's cost for each."""

import asyncio
import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import aiosqlite

from proxy.store.log import LogUnavailable, sqlite_path

Rows = Sequence[Sequence[Any]]


class Driver(Protocol):
    """SQL has ? placeholders. Each statement commits by itself."""

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows: ...

    async def write(self, sql: str, parameters: Sequence[Any] = ()) -> Rows: ...

    async def close(self) -> None: ...


async def connect(url: str) -> Driver:
    if path := sqlite_path(url):
        return _Sqlite(await _open_sqlite(path), await _open_sqlite(path))
    import asyncpg  # Most installations never need it.

    try:
        pool = await asyncpg.create_pool(url, min_size=1, max_size=8, reset=_keep_state, timeout=10)
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        # Such as an option in the URL that only libpq knows.
        cause = str(error) or type(error).__name__
        raise LogUnavailable(f"cannot connect to the database in storage.url: {cause}") from None
    return _Postgres(pool)


async def _open_sqlite(path: Path) -> aiosqlite.Connection:
    connection = await aiosqlite.connect(path, isolation_level=None, timeout=2)
    await connection.execute("PRAGMA synchronous = NORMAL")
    await connection.execute("PRAGMA secure_delete = ON")
    # A checkpoint waits for the disk, so the log's writer normally gets there first.
    await connection.execute("PRAGMA wal_autocheckpoint = 10000")
    return connection


class _Sqlite:
    """Reads have their own connection, and so go on while a write waits for a lock."""

    def __init__(self, reader: aiosqlite.Connection, writer: aiosqlite.Connection) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        return list(await self._reader.execute_fetchall(sql, parameters))

    async def write(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        return list(await self._writer.execute_fetchall(sql, parameters))

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()


class _Postgres:
    def __init__(self, pool: Any) -> None:
        self._pool = pool

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        async with self._pool.acquire() as connection:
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
