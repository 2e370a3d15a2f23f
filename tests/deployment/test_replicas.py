"""Two proxies on one PostgreSQL, behind nginx's round robin."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from proxy.store.log import Log
from proxy.store.reader import read_sessions
from tests.support.nginx import nginx
from tests.support.proxy import Chat, Proxy, eventually, two_arms
from tests.support.upstream import Raw, Say, Upstream, bash, unique


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        url = postgres.empty_database("replicas")
        config = two_arms(upstream.url, storage=f'url = "{url}"')
        replicas = [Proxy(tmp_path_factory.mktemp("replica"), config) for _ in range(2)]
        # Together, so that both find the database empty.
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, replicas))
        servers = "".join(f"server {r.url.removeprefix('http://')};" for r in replicas)
        balancer = f"""
            upstream netlift {{ {servers} }}
            server {{
                listen 127.0.0.1:PORT;
                location / {{
                    proxy_pass http://netlift;
                    proxy_set_header Host localhost;
                    add_header x-replica $upstream_addr always;
                }}
            }}"""
        port = stack.enter_context(nginx(tmp_path_factory.mktemp("nginx"), balancer))
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        http, log = stack.enter_context(http), stack.enter_context(Log(url))
        yield SimpleNamespace(http=http, log=log, replicas=replicas, upstream=upstream)


def logged(site, session_id, turns):
    def whole():
        (session,) = read_sessions(site.log, [session_id])
        return len(session.turns) >= turns and session.assignments and session

    session = eventually(whole)
    assert len(session.turns) == turns
    return session


def assert_one_arm(site, replies):
    assert {reply.status_code for reply in replies} == {200}
    assert len({reply.headers["x-replica"] for reply in replies}) == 2
    (session_id,) = {reply.headers["x-netlift-session"] for reply in replies}
    session = logged(site, session_id, len(replies))
    (draw,) = session.assignments
    assert draw.enrolled
    assert {t.turn.served_model for t in session.turns} == {f"model-{draw.arm}"}
    return session


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by lineage"])
def test_a_session_keeps_its_arm_across_replicas(site, named):
    conversations = []
    for _ in range(6):
        chat = Chat(site, headers={"x-netlift-session": unique("s")} if named else {})
        site.upstream.queue(Say(calls=[bash("make")]))
        conversations.append([chat.say("Fix it"), chat.result("exit code: 2"), chat.say("Again")])
    sessions = [assert_one_arm(site, replies) for replies in conversations]
    assert len({session.id for session in sessions}) == 6
    for turns in (session.turns for session in sessions):
        assert [turn.human_text for turn in turns] == ["Fix it", None, "Again"]
        assert [len(turn.results) for turn in turns] == [0, 1, 0]


def test_the_next_request_may_leave_the_moment_that_a_stream_finishes(site):
    def converse(history, turns):
        """Each request is sent while the reply before it is still open."""
        history = [*history, {"role": "user", "content": "Go on"}]
        body = {"model": "coder", "messages": history, "stream": True}
        with site.http.stream("POST", "/v1/chat/completions", json=body) as reply:
            text = ""
            for line in filter(None, lines := reply.iter_lines()):
                (choice,) = json.loads(line.removeprefix("data: "))["choices"]
                text += choice["delta"].get("content") or ""
                if choice.get("finish_reason"):
                    break
            history.append({"role": "assistant", "content": text})
            later = converse(history, turns - 1) if turns > 1 else []
            list(lines)
        return [reply, *later]

    for replies in [converse([], 4) for _ in range(5)]:
        assert_one_arm(site, replies)


def test_a_response_id_leads_to_its_session_on_the_other_replica(site):
    replies, previous = [], {}
    for _ in range(4):
        body = {"model": "coder", "input": "Go on"} | previous
        replies.append(site.http.post("/v1/responses", json=body))
        previous = {"previous_response_id": replies[-1].json()["id"]}
    assert_one_arm(site, replies)


def test_racing_first_requests_give_one_draw(site):
    def race(name):
        chats = [Chat(site, headers={"x-netlift-session": name}) for _ in range(8)]
        return list(pool.map(lambda chat: chat.say("Hello"), chats))

    with ThreadPoolExecutor(8) as pool:
        races = [race(unique("s")) for _ in range(6)]
    for replies in races:
        assert_one_arm(site, replies)


def test_a_retry_on_the_other_replica_is_not_a_new_draw(site):
    site.upstream.queue(Raw(b"{}", status=500))
    chat = Chat(site)
    failed, retried = chat.say(unique("Hello")), chat.send()
    assert failed.headers["x-replica"] != retried.headers["x-replica"]
    assert [t.turn.status for t in logged(site, chat.session, 2).turns] == [500, 200]


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_agents_work_through_an_outage(site, postgres, outage):
    def healthy():
        return [r.http.get("/healthz").json()["status"] == "ok" for r in site.replicas]

    named, unnamed = Chat(site, headers={"x-netlift-session": unique("s")}), Chat(site)
    replies = {chat: [chat.say("One"), chat.say("Two")] for chat in (named, unnamed)}
    with getattr(postgres, outage)():
        # Only one replica gave the last reply, so the other must know the session from before.
        for chat in (named, unnamed):
            replies[chat] += [chat.say("Three"), chat.say("Four")]
        newcomer = Chat(site)
        assert newcomer.say("Hello").status_code == 200
        assert healthy() == [False, False]
    eventually(lambda: all(healthy()))
    for chat in (named, unnamed):
        assert_one_arm(site, [*replies[chat], chat.say("Five"), chat.say("Six")])
    (late,) = logged(site, newcomer.session, 1).assignments
    assert (late.arm, late.exclusion) == ("a", "outage")
    after = Chat(site)
    assert_one_arm(site, [after.say("Hello"), after.say("Again")])
