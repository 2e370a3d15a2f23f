"""`netlift forget` and `move` beside a running proxy."""

import threading
from concurrent.futures import ThreadPoolExecutor

from proxy.store.log import Log
from proxy.store.reader import read_bodies, read_sessions
from tests.support.logs import readable
from tests.support.proxy import Chat, eventually, two_arms
from tests.support.upstream import Raw, Say, bash, spoken


def test_forget_erases_a_user_even_with_a_reply_on_its_way(serve, upstream, database_url):
    proxy = serve(storage=f'url = "{database_url}"')
    ann = Chat(proxy, headers={"x-netlift-user": "ann-the-private", "x-netlift-session": "diary"})
    bob, other = (Chat(proxy, headers={"x-netlift-user": "bob"}) for _ in range(2))
    upstream.queue(Say(calls=[bash("cat confession")]))
    for chat in (ann, bob, other):
        chat.say("Words that all three typed")
    proxy.sessions(turns=3)

    assert "8 characters" in proxy.run("forget", "--session", other.session[:6], status=2).stderr
    assert "no session" in proxy.run("forget", "--user", "ann", status=2).stderr
    proxy.run("forget", "--session", other.session)
    release = threading.Event()
    answer = spoken("chat", {"model": "m"}, Say("A late confession")).pieces
    upstream.queue(Raw([release, answer], headers={"content-type": "application/json"}))
    with ThreadPoolExecutor() as pool:
        late = pool.submit(ann.result, "The confession itself")
        eventually(lambda: len(upstream.seen) == 4)
        proxy.run("forget", "--user", "ann-the-private")
        release.set()
        assert late.result().is_success
    bob.say("Carry on")

    (line,) = proxy.sessions(turns=2)
    assert [turn["human_text"] for turn in line["turns"]] == [
        "Words that all three typed",
        "Carry on",
    ]
    with Log(database_url) as log:
        text = readable(log)
    assert not [
        w for w in ("private", "diary", "confession", ann.session, other.session) if w in text
    ]

    # The client still has the conversation, and it may go on.
    assert ann.say("Once more").is_success
    resumed = proxy.sessions(turns=3)[-1]
    assert (resumed["enrolled"], resumed["exclusion"]) == (False, "history")
    with Log(database_url) as log:
        (bodies,) = read_bodies(log, *read_sessions(log, [resumed["id"]])).values()
    assert bodies.request["messages"] == ann.history[:-1]


def test_forgetting_the_last_key_holder_opens_nothing(proxy):
    key = proxy.run("keys", "add", "ann-the-private").stdout.strip()
    Chat(proxy, headers={"x-netlift-key": key}).say("Hello")
    proxy.sessions(turns=1)
    assert "still has a key" in proxy.run("forget", "--user", "ann-the-private").stderr
    proxy.run("keys", "revoke", key)
    eventually(lambda: Chat(proxy, headers={"x-netlift-key": key}).say("Hi").status_code == 401)
    proxy.sessions()
    proxy.run("forget", "--user", "ann-the-private")
    assert Chat(proxy).say("Hello").status_code == 401
    proxy.run("forget", "--user", "ann-the-private", status=2)


def test_a_moved_log_carries_on(proxy, upstream, postgres):
    chats = [Chat(proxy), Chat(proxy, headers={"x-netlift-session": "named"})]
    for chat in chats:
        chat.say("Hello")
    before, url = proxy.sessions(turns=2), postgres.empty_database()
    assert "stop `netlift serve`" in proxy.run("move", url, status=2).stderr
    proxy.stop()
    proxy.run("move", url)
    proxy.config.write_text(two_arms(upstream.url, storage=f'url = "{url}"'))
    (proxy.folder / "netlift.db").unlink()
    proxy.start()
    assert proxy.sessions() == before
    for chat in chats:
        chat.say("Go on")
    after = proxy.sessions(turns=4)
    assert [(s["id"], s["arm"], 2) for s in before] == [
        (s["id"], s["arm"], len(s["turns"])) for s in after
    ]
