"""A refusal that the client repairs unseen is no failure of the arm. Any other still is."""

import json
import time
from types import SimpleNamespace

import pytest

from analysis.monitor.traffic import recent_requests
from analysis.refusals import repaired_refusals
from proxy.config import load_config
from proxy.store.log import Log
from tests.support.proxy import Chat
from tests.support.upstream import Raw


def request(number, status, **facts):
    usual = {"session_id": "s", "started_at": number, "kind": "main", "arm": "a", "latency_ms": 50}
    usual |= {"anchor_id": None, "request_checksum": number}
    ending = "complete" if status == 200 else "error"
    return SimpleNamespace(id=number, status=status, ending=ending, **usual | facts)


@pytest.mark.parametrize(
    ("later", "typed", "repaired"),
    [
        ([request(2, 200)], {}, {1}),
        ([request(2, 400), request(3, 200)], {}, {1, 2}),
        ([request(2, 200, kind="compaction", anchor_id=7)], {}, {1}),
        ([request(2, 200)], {1: "Fix it", 2: "Fix it"}, {1}),
        ([request(2, 400)], {}, set()),
        ([request(2, 200)], {1: "Fix it", 2: "Try again"}, set()),
        ([request(2, 200, started_at=60)], {}, set()),
        ([request(2, 200, request_checksum=1)], {}, set()),
        ([request(2, 200, kind="side")], {}, set()),
        ([request(2, 200, arm="b")], {}, set()),
    ],
)
def test_what_counts_as_a_repair(later, typed, repaired):
    assert repaired_refusals([request(1, 400), *later], typed) == repaired


def test_a_repaired_refusal_is_no_failure_to_the_guardrail_or_the_report(serve, upstream):
    proxy = serve()
    upstream.queue(Raw(json.dumps({"error": {"message": "Bad seed"}}).encode(), 400))
    chat = Chat(proxy, headers={"x-netlift-session": "one"}, seed=1)
    assert chat.say("Fix the build").status_code == 400
    del chat.fields["seed"]
    assert chat.send().status_code == 200
    proxy.sessions(turns=2)
    with Log(load_config(proxy.config).storage.url) as log:
        # So that a slow machine does not make the repair look like a person's retry.
        with log.transaction() as connection:
            connection.exec_driver_sql(f"UPDATE turns SET started_at = {time.time()}")
        assert [result.failure for result in recent_requests(log, "coder", time.time())] == [None]
    report = json.loads(proxy.run("report", "--include-open", "--format", "json").stdout)
    [arm] = [arm for arm in report["arms"] if arm["sessions"]]
    assert (arm["delivery"]["repaired_refusals"], arm["behaviour"]["failed_request"]) == (1, 0)
