import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec import structs
from sqlalchemy import inspect

from proxy.errors import NetliftError
from proxy.store.epochs import Allocation, Epoch
from proxy.store.log import REVISIONS, Log, upgrade
from proxy.store.schema import METADATA, TABLES
from tests.support.logs import Scribe
from tests.support.postgres import free_port

FIRST = Epoch("coder", 1, 0.0, Allocation("a", {"a": 1}, {"a": 1}, {}))


def test_migrations_make_the_schema(log):
    with log.transaction() as connection:
        METADATA.drop_all(connection)
        connection.exec_driver_sql("DELETE FROM alembic_version")
        upgrade(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISIONS[-1]
        assert compare_metadata(context, METADATA) == []
        for name, table in TABLES.items():
            # Rows are read and written by position, which Alembic does not compare.
            made = inspect(connection)
            assert [c["name"] for c in made.get_columns(name)] == table.columns.keys()
            primary = made.get_pk_constraint(name)["constrained_columns"]
            assert primary == table.primary_key.columns.keys()


def test_racing_epoch_changes_lose_none(log):
    def advance(latest):
        return structs.replace(latest, number=latest.number + 1) if latest else FIRST

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: log.change_epoch("coder", advance), range(20)))
    assert [epoch.number for epoch in log.epochs("coder")] == list(range(1, 21))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("DROP TABLE alembic_version", "not a netlift log"),
        ("UPDATE alembic_version SET version_num = 'netlift_99'", "newer netlift"),
    ],
)
def test_an_unknown_schema_is_refused(log, change, complaint):
    with log.transaction() as connection:
        connection.exec_driver_sql(change)
    with pytest.raises(NetliftError, match=complaint):
        Log(log.url, create=True)


def test_the_file_and_its_journal_are_private(tmp_path):
    with Log(f"sqlite:///{tmp_path / 'netlift.db'}", create=True) as log:
        Scribe(log, "s").say("Hello")
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == {f"netlift.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


@pytest.mark.parametrize("login", ["ann:hunter2hunter2@{}/log", "ann@{}/log?password=hunter2"])
def test_an_error_never_shows_the_password(login):
    with pytest.raises(NetliftError, match="cannot use the log") as refusal:
        Log("postgresql://" + login.format(f"127.0.0.1:{free_port()}"))
    assert "hunter2" not in str(refusal.value)
