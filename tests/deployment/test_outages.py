"""An outage may move a session for as long as it lasts, and must lose nothing in silence."""

import shutil
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import psycopg
import pytest

from tests.support.fleet import Conversation, fleet
from tests.support.postgres import free_port
from tests.support.proxy import Chat, eventually
from tests.support.upstream import Raw, Say, unique


@pytest.fixture(scope="module")
def running(postgres, tmp_path_factory):
    with fleet(postgres, tmp_path_factory.mktemp("fleet")) as started:
        for replica in started.replicas:
            replica.reload(replica.config_with(a="weight = 1e-9"))  # so that sessions draw b
        yield started


@pytest.fixture
def site(running):
    running.recover()
    return running


def crossed_over(site):
    return sum(arm["delivery"]["crossed_over"] for arm in site.report()["arms"])


def test_sessions_that_strayed_in_an_outage_are_back_on_their_arm_and_counted(site):
    one, two = site.replicas
    talks = [Conversation(form) for form in ("history", "named", "stateful") * 2]
    for talk in talks:
        talk.say(one)
    before, crossed = len(site.sessions()), crossed_over(site)
    one.cut()
    two.cut()
    for talk in talks:
        talk.say(one)
        talk.say(two)
    site.recover()
    # Half of them never come back, and must be counted all the same.
    for talk in talks[:3]:
        talk.say(two)
        talk.say(one)
    assert [talk.arms for talk in talks] == ["bbabb"] * 3 + ["bba"] * 3
    sessions = site.sessions()
    assert len(sessions) == before
    assert [[turn["human_text"] for turn in s["turns"]] for s in sessions[-6:]] == [
        list(talk.served) for talk in talks
    ]
    assert crossed_over(site) == crossed + 6

    one.run("forget", "--session", sessions[-1]["id"])
    assert site.admin("SELECT count(*) FROM strays WHERE home IS NOT NULL") == [(3,)]


def test_a_weight_saved_during_an_outage_applies_after_it(site):
    one, _ = site.replicas
    one.cut()
    one.reload(one.config_with(b="weight = 0"))
    site.recover()
    talks = [Conversation("history") for _ in range(10)]
    for talk in talks:
        talk.say(one)
    assert {(s["arm"], s["enrolled"]) for s in site.sessions()[-10:]} == {("a", True)}
    one.reload(one.config_with(a="weight = 1e-9"))


@pytest.mark.parametrize(("form", "turns"), [("stateful", 3), ("history", 33)])
def test_a_session_that_opts_out_midway_keeps_its_arm(site, form, turns):
    talk = Conversation(form)
    talk.say(site.replicas[0])
    for number in range(turns):
        talk.say(site.replicas[number % 2], {"x-netlift-opt-out": "1"})
    assert talk.arms == "b" * (turns + 1)
    assert len(site.sessions()[-1]["turns"]) == 1


def test_one_odd_request_is_no_outage(site):
    one, _ = site.replicas
    items = [{"type": "compaction", "encrypted_content": unique("c")} for _ in range(20_000)]
    assert one.http.post("/v1/responses", json={"model": "coder", "input": items}).is_success
    (talk := Conversation("history")).say(one)
    assert (talk.arms, one.http.get("/healthz").json()["status"]) == ("b", "ok")


def test_a_stop_while_the_database_is_silent_loses_nothing(site, postgres):
    one, two = site.replicas
    (talk := Conversation("history")).say(one)
    with postgres.frozen():
        for _ in range(20):
            talk.say(one)
        assert one.stop() == 0
    assert "spooled_turns" in [warning["code"] for warning in site.report()["warnings"]]
    site.recover()
    talk.say(two)
    assert talk.arms == "b" * 22
    assert [turn["human_text"] for turn in site.sessions()[-1]["turns"]] == list(talk.served)
    assert not list(one.folder.glob("*-spool/*.batch"))


def test_an_owner_that_cannot_be_looked_up_is_not_nobody(site):
    """Last, since it brings keys."""
    one, two = site.replicas
    ann, bob = ({"x-netlift-key": one.run("keys", "add", u).stdout.strip()} for u in ("ann", "bob"))
    (hers := Conversation("stateful", ann)).say(one)
    assert two.http.get("/v1/models", headers=bob).is_success
    one.cut()
    two.cut()
    site.upstream.forget()
    assert [hers.say(replica, bob).status_code for replica in (one, two)] == [503, 503]
    assert not site.upstream.seen
    assert hers.say(one).is_success


def test_turns_of_a_locked_sqlite_log_wait_on_disk_for_the_next_start(proxy):
    chat = Chat(proxy)
    chat.say("Begin")
    proxy.sessions()
    with closing(sqlite3.connect(proxy.folder / "netlift.db", isolation_level=None)) as log:
        log.execute("BEGIN EXCLUSIVE")
        for _ in range(80):
            chat.say("Go on")
        assert proxy.stop() == 0
    spool = proxy.folder / "netlift-spool"
    assert {path.stat().st_mode & 0o077 for path in (spool, *spool.iterdir())} == {0}
    proxy.start()
    chat.say("Still there?")
    (session,) = proxy.sessions(turns=82)
    assert all(turn["reply"] for turn in session["turns"])
    assert [turn["human_text"] for turn in session["turns"]] == [
        "Begin",
        *["Go on"] * 80,
        "Still there?",
    ]


def test_a_turn_that_a_kill_cuts_off_is_counted(proxy, upstream):
    Chat(proxy).say("Begin")
    proxy.sessions()
    upstream.queue(Raw([threading.Event()]))
    with proxy.asking("/v1/chat/completions", {"model": "coder", "messages": []}):
        eventually(lambda: len(upstream.seen) == 2)
        proxy.restart(signal.SIGKILL)
    eventually(
        lambda: (
            "could not record 1 turns"
            in proxy.run("report", "--include-open", "--format=json").stdout
        )
    )


def test_pgbouncer_in_transaction_mode_and_options_that_only_libpq_knows(
    serve, postgres, upstream, tmp_path
):
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("PgBouncer is not installed (apt-get install pgbouncer)")
    postgres.empty_database()
    port = free_port()
    (settings := tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\nscratch = host=127.0.0.1 port={postgres.port} user=netlift\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n"
        + "user = nobody\n"
        * (postgres.user is not None)
    )
    url = f"postgresql://netlift@127.0.0.1:{port}/scratch?channel_binding=prefer&connect_timeout=9"

    def listens():
        try:
            return psycopg.connect(url).close() is None
        except psycopg.OperationalError:
            return False

    with subprocess.Popen([program, "-q", settings]) as bouncer:
        try:
            eventually(listens)
            proxy = serve(storage=f'url = "{url}"')
            upstream.script = lambda _: Say(unique("A reply"))
            for chat in [Chat(proxy) for _ in range(30)] * 2:
                chat.say("Hello")
            assert [(s["enrolled"], len(s["turns"])) for s in proxy.sessions()] == [(True, 2)] * 30
            assert "database" not in proxy.stderr
            proxy.stop()
        finally:
            bouncer.kill()
