"""Removes the copies of deleted rows that a database keeps in its own files."""

import time

from sqlalchemy.exc import DBAPIError

from proxy.store.log import Log, LogUnavailable
from proxy.store.schema import TABLES

_PATIENCE_SECONDS = 20


def compact(log: Log) -> None:
    """Rewrite SQLite's file from its live rows, or have PostgreSQL release its dead ones."""
    try:
        with log.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM" if log.path else f"VACUUM {', '.join(TABLES)}")
        empty_journal(log)
    except (DBAPIError, LogUnavailable) as error:
        cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
        raise LogUnavailable(
            f"the rows are erased, but the database may still hold old copies ({cause}); "
            "run `netlift prune --compact` once that is mended"
        ) from None


def empty_journal(log: Log) -> None:
    """SQLite's write-ahead log holds pages as they were before the erasure."""
    if not log.path:
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with log.transaction() as connection:
        # Agents' writes wait for as long as this waits for a reader, so it tries in short goes.
        connection.exec_driver_sql("PRAGMA busy_timeout = 100")
        while (
            busy := connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        ) and time.monotonic() < deadline:
            time.sleep(0.3)
        connection.detach()  # the pool must not lend out this short timeout
    if busy:
        raise LogUnavailable(f"another program keeps a transaction open on {log.name}")
