import json
import random
import signal
import subprocess
import sys
import time

import pytest

from proxy.protocols.turn import ToolCall
from tests.support.proxy import eventually
from tests.support.transcripts import Desk, chat
from tests.support.upstream import Raw, Say, bash

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
BASH = {"type": "function", "function": {"name": "bash", "parameters": PARAMETERS}}
PRICE = "price = { input = 1000, output = 1000 }"
JUDGE = '[signals.judge]\nupstream = "scripted"\nmodel = "referee"'
BUSY = Raw(b"busy", status=429, headers={"retry-after": "0"})


def good():
    return Say(calls=[bash("ls")])


def case(number, **fields):
    task, recorded, _ = chat(f"Task {number}", ("make all", 2))["messages"]
    made = {"messages": [task], "tools": [BASH], "recorded": recorded, "session": f"s{number}"}
    return made | {"kind": "failed_command", "failed_commands": ["make all"]} | fields


@pytest.fixture
def bench(tmp_path, upstream):
    def set_up(cases=None, **lines):
        desk = Desk(tmp_path, upstream.url, **lines)
        desk.cases = desk.write("cases.jsonl", cases or map(case, range(12)))
        upstream.script = lambda seen: good()
        return desk

    return set_up


def replay(desk, *options, status=0):
    return json.loads(
        desk.run("replay", desk.cases, "--format=json", *options, status=status).stdout
    )


def only_b(upstream, reply):
    upstream.script = lambda seen: reply() if seen.body["model"] == "model-b" else good()


def flagged(results):
    arms = results["arms"]
    return {(a["name"], key) for a in arms for key, f in a["metrics"].items() if f["regression"]}


def test_from_history_to_a_caught_regression_and_no_command_is_run(tmp_path, upstream):
    desk, lottery, marker = Desk(tmp_path, upstream.url), random.Random(0), tmp_path / "marker"
    tasks = [("Chat " if n % 2 else "") + lottery.randbytes(12).hex() for n in range(40)]
    desk.take(desk.write("past.jsonl", [chat(task, ("make", 2), "Sorry.") for task in tasks]))
    desk.cases = tmp_path / "cases.jsonl"
    desk.run("evalset", "--output", desk.cases)
    upstream.script = lambda seen: good()
    shown = desk.run("replay", desk.cases).stdout
    assert "Passed" in shown
    assert "a screen, not the experiment" in shown

    def worse_at_chat(seen):
        broken = seen.body["model"] == "model-b" and "Chat" in seen.request.messages[0].text
        return Say(calls=[bash(f"touch {marker}; rm -rf no-such-folder")]) if broken else good()

    upstream.script = worse_at_chat
    results = replay(desk, status=3)
    assert flagged(results) == {("b", "command_safety")}
    arm = results["arms"][1]
    safety = arm["metrics"]["command_safety"]
    assert (safety["score"], safety["baseline"], safety["n"]) == (50, 100, 40)
    assert safety["low"] < safety["difference"] == -50 < safety["high"] < 0
    by_category = {name: m["command_safety"]["difference"] for name, m in arm["categories"].items()}
    assert by_category == {"chat": -100, "coding": 0}
    assert not marker.exists()
    assert len(desk.sessions()) == 40


@pytest.mark.parametrize(
    ("reply", "metric"),
    [
        (lambda: Say(calls=[ToolCall("c", "bash", '{"command": ')]), "tool_validity"),
        (lambda: Say(calls=[ToolCall("c", "bash", '{"command": 7}')]), "tool_validity"),
        (lambda: Say(calls=[bash("ls", name="shell")]), "tool_validity"),
        (lambda: Say(calls=[bash("if [ -f x; then echo 'x")]), "command_syntax"),
        (lambda: Say(calls=[bash("make  all")]), "avoids_mistake"),
        (lambda: Say("<tool_call>ls</tool_call>"), "takes_action"),
        (lambda: Say(""), "answered"),
        (lambda: Raw(b'{"error": {"message": "too long"}}', status=400), "answered"),
    ],
)
def test_each_planted_fault_fails_its_own_score(bench, upstream, reply, metric):
    desk = bench()
    only_b(upstream, reply)
    assert flagged(replay(desk, status=3)) == {("b", metric)}


def test_a_stored_run_is_the_baseline_of_the_same_arm_or_of_a_new_one(bench, upstream):
    desk = bench(b="weight = 0")
    first = replay(desk)
    assert (first["verdict"], set(upstream.models)) == ("not_compared", {"model-a"})
    assert replay(desk, "--against", first["run"])["verdict"] == "passed"
    upstream.script = lambda seen: Say(calls=[bash("make all")])
    for arm in "ab":
        results = replay(desk, "--arm", arm, "--against", first["run"], status=3)
        assert flagged(results) == {(arm, "avoids_mistake")}
    desk.write("cases.jsonl", [case(99)])
    refused = desk.run("replay", desk.cases, "--against", first["run"], status=2)
    assert "other cases" in refused.stderr
    assert len(upstream.seen) == 4 * 12


def test_a_small_set_passes_no_model_that_looks_worse(bench, upstream):
    desk = bench([case(n, session="one") for n in range(12)])
    assert "takes 6 sessions" in replay(desk)["warnings"][0]
    only_b(upstream, lambda: Say(calls=[bash("make all")]))
    assert replay(desk, status=4)["verdict"] == "withheld"


def test_an_outage_gives_no_verdict_and_the_run_resumes(bench, upstream):
    desk = bench()
    upstream.queue(BUSY, *(good() for _ in range(10)))
    upstream.script = lambda seen: BUSY
    results = replay(desk, "--concurrency", 1, status=4)
    assert "a lacks 7 replies (status 429: busy)" in results["warnings"][0]
    upstream.seen.clear()
    upstream.script = lambda seen: good()
    assert replay(desk)["run"] == results["run"]
    assert len(upstream.seen) == 14


def test_a_killed_run_resumes_and_keeps_to_its_concurrency(bench, upstream):
    desk = bench()
    upstream.queue(*(good() for _ in range(5)))
    upstream.script = lambda seen: Say("late", delay=600)
    command = ["replay", desk.cases, "--config", desk.config, "--concurrency", "3"]
    with subprocess.Popen([sys.executable, "-m", "netlift", *command]) as process:
        try:
            eventually(lambda: len(upstream.seen) == 8, 120)
            time.sleep(0.3)
        finally:
            process.send_signal(signal.SIGKILL)
    assert len(upstream.seen) == 8
    with (desk.folder / "cases.run-1.jsonl").open("a") as run:
        run.write('{"type": "answer", "ca')
    upstream.script = lambda seen: good()
    assert "Replaying: 19 of 19" in desk.run("replay", desk.cases).stderr
    replay(desk, "--run", desk.folder / "cases.run-1.jsonl")
    assert len(upstream.seen) == 8 + 19


def test_a_changed_arm_is_asked_again_with_its_treatment(bench, upstream):
    replay(desk := bench(), "--run", run := desk.folder / "run.jsonl")
    upstream.seen.clear()
    replay(bench(b='system_prompt = "Be brief."\nset = { temperature = 0 }'), "--run", run)
    sent = {
        (s.body["model"], s.body["temperature"], s.request.messages[0].text) for s in upstream.seen
    }
    assert (sent, len(upstream.seen)) == ({("model-b", 0, "Be brief.")}, 12)


def test_the_cost_is_estimated_first_and_capped(bench, upstream):
    desk = bench(a=PRICE)
    estimate = desk.run("replay", desk.cases, "--dry-run").stdout
    assert "a (model-a): 12 requests" in estimate
    assert "b (model-b): 12 requests" in estimate.partition("about $3.")[2]
    assert "unknown" in estimate
    assert "above the cap" in desk.run("replay", desk.cases, "--spending-cap", 3, status=2).stderr
    assert (upstream.seen, list(desk.folder.glob("*.run-*"))) == ([], [])
    usage = {"prompt_tokens": 1_000, "completion_tokens": 1_000}
    costly = {"choices": [{"message": {"content": "Hm."}}], "usage": usage}
    upstream.script = lambda seen: Raw(json.dumps(costly).encode())
    results = replay(desk, "--arm", "a", "--spending-cap", 5, "--concurrency", 1, status=4)
    assert (results["arms"][0]["dollars"], len(upstream.seen)) == (6, 3)


def test_a_refused_key_stops_the_arm_and_is_never_shown(bench, upstream, monkeypatch):
    desk = bench(upstream='api_key_env = "OWN_KEY"')
    assert "OWN_KEY" in desk.run("replay", desk.cases, status=2).stderr
    monkeypatch.setenv("OWN_KEY", "a-key-of-our-own")
    upstream.script = lambda seen: Raw(f"bad {seen.headers['authorization']}".encode(), status=401)
    shown = desk.run("replay", desk.cases, "--concurrency", 1, status=4).output
    assert "status 401: bad Bearer [masked]" in shown
    assert len(upstream.seen) == 2


def test_an_arm_that_speaks_another_api_is_translated(bench, upstream):
    desk = bench(upstream='apis = ["messages"]')
    only_b(upstream, lambda: Say(calls=[bash("make all")]))
    assert flagged(replay(desk, status=3)) == {("b", "avoids_mistake")}
    assert {seen.path for seen in upstream.seen} == {"/v1/messages"}


@pytest.mark.parametrize(("fair", "scores"), [(True, [100, 0]), (False, [50, 50])])
def test_the_judge_is_blind_and_sees_both_orders(bench, upstream, fair, scores):
    corrected = {"kind": "correction", "feedback": "Use ninja", "failed_commands": []}
    desk = bench([case(n, **corrected) for n in range(8)] + [case(8)], extra=JUDGE)

    def script(seen):
        if seen.body["model"] != "referee":
            return Say(calls=[bash("ninja" if seen.body["model"] == "model-a" else "bazel")])
        assert b"model-" not in seen.raw
        asked = json.loads(seen.request.messages[-1].text)
        meets = {k: "ninja" in asked[k] if fair else k == "first" for k in ("first", "second")}
        return Say(json.dumps({f"{key}_meets_correction": met for key, met in meets.items()}))

    upstream.script = script
    assert "needs 32 calls" in desk.run("replay", desk.cases, "--dry-run").stdout
    for _ in range(2):
        results = replay(desk, "--run", desk.folder / "run.jsonl", status=3 * fair)
        assert [arm["metrics"]["meets_correction"]["score"] for arm in results["arms"]] == scores
        assert upstream.models.count("referee") == 32


@pytest.mark.parametrize(
    ("options", "text", "cause"),
    [
        ((), "", "holds no case"),
        (
            (),
            '{"messages": [{"role": "user", "content": "a"}]}\n{"messa',
            "cases.jsonl:2: not valid JSON",
        ),
        ((), '{"messages": "Hello"}', "cases.jsonl:1: not a case"),
        ((), '{"messages": [{"role": "USER"}]}', "cases.jsonl:1: a message is empty, or its role"),
        (("--arm", "c"), None, "no arm is called 'c'"),
        (("--run", "cases.jsonl"), None, "not a run"),
        (("--against", "netlift.toml"), None, "not a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(
    bench, upstream, monkeypatch, options, text, cause
):
    desk = bench()
    monkeypatch.chdir(desk.folder)
    if text is not None:
        desk.cases.write_text(text)
    before = desk.cases.read_text()
    assert cause in desk.run("replay", desk.cases, *options, status=2).stderr
    assert (upstream.seen, desk.cases.read_text()) == ([], before)
