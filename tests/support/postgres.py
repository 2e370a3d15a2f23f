"""A throwaway PostgreSQL on loopback, and fixtures that run a test on both databases.

Import the fixtures into a conftest.py. They skip when no server is installed.
"""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.proxy import eventually


def free_port():
    """It refuses connections until a server binds it, and the system gives it to no one else."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))  # never listens, so it leaves loopback to a server with SO_REUSEADDR
    return holder.getsockname()[1]


class Postgres:
    def __enter__(self):
        # Debian keeps the server's programs off the PATH.
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        initdb = next(iter(debian), None) or shutil.which("initdb")
        if initdb is None:
            pytest.skip("PostgreSQL is not installed (apt-get install postgresql)")
        self._programs = Path(initdb).resolve().parent
        # It refuses to run as root, and pytest's own folders are closed to other users.
        self.user = "nobody" if os.geteuid() == 0 else None
        self._folder = tempfile.mkdtemp(prefix="netlift-postgres-")
        if self.user:
            shutil.chown(self._folder, self.user)
        options = ("--username=netlift", "--auth=trust", "--encoding=UTF8", "--locale=C")
        initialising = self._spawn("initdb", "--no-sync", *options, stdout=subprocess.DEVNULL)
        assert initialising.wait() == 0
        self.port = free_port()
        self.start()
        return self

    def __exit__(self, *details):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = ("-F", "-h", "127.0.0.1", "-p", str(self.port), "-k", "")
        self._process = self._spawn("postgres", *options, "-c", "log_min_messages=panic")
        eventually(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open and nothing answers, as when the network is cut."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        _signal_all(children, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_all([*children, server], signal.SIGCONT)

    def empty_database(self, name="scratch"):
        """Its URL. Emptying a database takes far less time and disk than making another."""
        with (
            psycopg.connect(self._url("postgres"), autocommit=True) as connection,
            suppress(psycopg.errors.DuplicateDatabase),
        ):
            connection.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(self._url(name)) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://netlift@127.0.0.1:{self.port}/{database}"

    def _spawn(self, program, *arguments, **options):
        command = [self._programs / program, "-D", self._folder, *arguments]
        return subprocess.Popen(command, user=self.user, cwd=self._folder, **options)

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'netlift.db'}"
    return request.getfixturevalue("postgres").empty_database()
