import pytest

from proxy.protocols.turn import ToolCall
from tests.support.signals import Agent, exited, tool, trial
from tests.support.upstream import Raw, Say, bash

pytestmark = pytest.mark.usefixtures("classifier")
BUSY = Raw(b'{"error": {"message": "busy"}}', status=503)


def test_runs_of_failures_and_their_recovery(shared):
    steps = [("make", 2), ("make -j1", 2), ("make all", 0), ("grep x f", 1), ("pytest", 1)]
    found = Agent(shared).work("Build it", *steps, ("ls", "no known format")).outcome()
    assert (found.commands, found.commands_known, found.commands_unreadable) == (6, 5, 1)
    assert (found.commands_failed, found.failure_runs, found.recovered_runs) == (3, 2, 1)
    assert found.recovery_steps == 2


def test_only_the_first_200_commands_count(shared):
    agent = Agent(shared)
    shared.upstream.queue(*(Say(calls=[bash(f"job {n}") for n in range(150)]) for _ in range(2)))
    agent.say("Run them all")
    agent.result(*[exited(0)] * 150)
    agent.result(*[exited(0)] * 49, *[exited(3)] * 101)
    found = agent.outcome()
    assert (found.commands, found.commands_known, found.commands_failed) == (200, 200, 1)


def test_calls_that_share_an_id_each_get_their_result(shared):
    agent = Agent(shared)
    for _ in range(2):
        calls = [ToolCall("call_0", "bash", bash(text).arguments) for text in ("make", "ls")]
        shared.upstream.queue(Say("With counted ids.", calls))
    agent.say("Use counted ids")
    agent.result(exited(2), exited(0))
    agent.result(exited(0), exited(0))
    found = agent.outcome()
    assert (found.commands, found.commands_known, found.commands_failed) == (4, 4, 1)


def test_a_background_command_counts_once_with_its_last_result(shared):
    agent, call = Agent(shared, headers={"user-agent": "claude-cli/2.1.0"}), bash("make", "Bash")
    agent.work("Build it behind", (call, "Command running in background with ID: b1"))
    agent.say(
        f"<task-notification><tool-use-id>{call.id}</tool-use-id><summary>Background command "
        '"make" failed with exit code 2</summary></task-notification>'
    )
    found = agent.outcome()
    assert (found.commands, found.commands_known, found.commands_failed) == (1, 1, 1)
    assert found.human.follow_ups == 0


def test_invalid_calls(shared):
    declared = {"name": "bash", "parameters": {"type": "object", "required": ["command"]}}
    agent = Agent(shared, tools=[{"type": "function", "function": declared}])
    broken = [tool("nope"), tool("bash"), ToolCall("call_broken_json", "bash", "{")]
    found = agent.work("Go", *((call, "Error") for call in broken), ("ls", 0)).outcome()
    assert (found.tool_calls, found.invalid_tool_calls, found.commands) == (4, 3, 1)


def test_findings_come_from_the_command_and_from_how_it_ran(shared):
    found = (
        Agent(shared)
        .work(
            "Tidy up",
            ("rm -rf $TARGET", 0),
            ("ls --colour", exited(2, "ls: unrecognized option '--colour'")),
            ("ls --colour", 2),
            ("if true; then ls", 2),
            ("git status", 0),
            ("git reset --hard", 0),
        )
        .outcome()
    )
    names = "unchecked_destructive unquoted_expansion bad_parameter blind_repeat syntax_error"
    assert found.command_findings == dict.fromkeys(names.split(), 1)
    assert (found.commands, found.unsafe_commands) == (6, 2)


def test_a_repeat_is_not_blind_after_an_edit_or_when_asked_for(shared):
    edit = tool("edit", path="a.py", old_string="a", new_string="b")
    agent = Agent(shared).work("Fix it", ("pytest", 1), (edit, "done"), ("pytest", 1))
    assert agent.work("Run it again", ("pytest", 1)).outcome().command_findings == {}
    twice = Agent(shared).work("Note it", *[("echo x >> notes", 0)] * 2, *[("ls", 0)] * 2)
    assert twice.outcome().command_findings == {"blind_repeat": 1}


def test_failed_requests_and_cost(shared):
    agent = Agent(shared)
    shared.upstream.queue(BUSY)
    agent.say("A request that fails at first")
    agent.send()
    found = agent.outcome()
    assert (found.turns, found.failed_requests, found.ended_on_failure) == (2, 1, False)
    assert found.cost_usd == pytest.approx((9 * 1000 + 1 * 2000) / 1e6)
    assert found.latency_ms > 0 and found.served_models == (f"model-{found.arm}",)
    shared.upstream.queue(BUSY)
    assert agent.talk("And more").outcome().ended_on_failure


def test_fallback_translation_and_an_unknown_price(serve, upstream):
    proxy = serve(a='fallback = "b"', b="weight = 0", upstream='apis = ["responses"]')
    upstream.queue(BUSY)
    found = Agent(proxy, upstream).talk("Hello").outcome()
    assert (found.arm, found.turns, found.failed_requests) == ("a", 1, 1)
    assert found.crossed_over and found.translated and not found.ended_on_failure
    assert found.cost_usd is None


def test_history_from_before_the_draw_is_not_enrolled(shared):
    before = trial(shared).not_enrolled.get("history", 0)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Elsewhere."}]
    agent = Agent(shared, history=history).talk("complaint")
    after = trial(shared)
    assert after.not_enrolled["history"] == before + 1
    assert agent.session not in {session.session_id for session in after.sessions}


def test_explicit_outcomes_arrive_without_a_new_turn(shared):
    agent = Agent(shared).talk("Open a pull request")
    assert agent.outcome().feedback == {}
    for value in (False, True):
        posted = {"session": agent.session, "name": "merged", "value": value}
        shared.http.post("/v1/feedback", json=posted).raise_for_status()
        assert agent.outcome().feedback == {"merged": float(value)}
