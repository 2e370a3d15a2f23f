import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil

from tests.support.proxy import Chat, eventually
from tests.support.upstream import Say


def workers_of(proxy):
    children = psutil.Process(proxy.process.pid).children()
    return [c for c in children if running(c) and "--multiprocessing-fork" in c.cmdline()]


def running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@contextmanager
def suspended(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_workers_share_sessions_are_replaced_and_drain(serve, upstream):
    proxy = serve("--workers", "2")
    proxy.http.close()
    proxy.http = httpx.Client(base_url=proxy.url, headers={"connection": "close"}, timeout=120)
    eventually(lambda: len(workers_of(proxy)) == 2)
    chats = [Chat(proxy) for _ in range(6)]

    def one_turn_each(without):
        # Requests then have to go to the other worker.
        with suspended(without):
            assert all(chat.say("Go on").is_success for chat in chats)

    first, second = workers_of(proxy)
    one_turn_each(without=first)
    proxy.sessions(turns=6)
    one_turn_each(without=second)
    proxy.sessions(turns=12)
    first.kill()
    eventually(lambda: len(set(workers_of(proxy)) - {first}) == 2)
    one_turn_each(without=second)
    proxy.sessions(turns=18)
    counts = re.findall(r"^netlift_requests_total\S* (\S+)", proxy.http.get("/metrics").text, re.M)
    assert sum(map(float, counts)) == 18

    workers = workers_of(proxy)
    upstream.script = lambda _: Say("Finished after the signal", delay=1)
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda chat: chat.say("Last"), chats)
        eventually(lambda: len(upstream.seen) == 24)
        proxy.process.send_signal(signal.SIGTERM)
        assert all(reply.is_success for reply in replies)
    assert proxy.process.wait(60) == 0 and not any(map(running, workers))
    sessions = proxy.sessions()
    assert len(sessions) == 6
    for session in sessions:
        assert [turn["arm"] for turn in session["turns"]] == [session["arm"]] * 4


def test_workers_do_not_outlive_a_killed_supervisor(serve):
    proxy = serve("--workers", "2")
    assert Chat(proxy).say("Hello").is_success
    workers = workers_of(proxy)
    proxy.stop(signal.SIGKILL)
    assert len(workers) == 2
    eventually(lambda: not any(map(running, workers)))
