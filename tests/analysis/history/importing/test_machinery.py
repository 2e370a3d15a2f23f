"""What a client's own machinery writes must not be held against the person or the model."""

import json

import pytest

from tests.support.transcripts import ClaudeCode, Codex, chat


def rates(desk, session):
    profile = desk.take(desk.write(session.name, session.rows))["profile"]
    return {key: rate["percent"] for key, rate in profile["rates"].items()}


def test_a_row_marked_as_a_hooks_is_no_message_whatever_it_says(desk):
    session = ClaudeCode().user("Fix the build", origin={"kind": "human"}).reply("Done.")
    session.user("complaint correction", origin={"kind": "hook"}).reply("Fixing.")
    profile = desk.take(desk.write("a.jsonl", session.rows))["profile"]
    assert desk.turns() == [["main > Fix the build", "main"]]
    assert profile["rates"]["complaint"]["percent"] == 100


def test_sessions_that_begin_with_one_shared_row_stay_apart(desk):
    caveat = ClaudeCode().user("Caveat: The messages below were generated", isMeta=True).rows[-1]
    for task in ("One", "Two", "Three"):
        session = ClaudeCode()
        session.rows.append(caveat | {"sessionId": session.id})
        session.last = caveat["uuid"]
        session.user("<command-name>/clear</command-name>").user(task).reply("Done.")
        desk.write(f"files/{task}.jsonl", session.rows)
    assert desk.take(desk.folder / "files")["sessions"] == 3
    assert sorted(desk.turns()) == [["main > One"], ["main > Three"], ["main > Two"]]


def test_a_reply_written_twice_is_counted_once(desk):
    session = ClaudeCode().user("Fix the build").reply("Done.", "msg_same")
    asked, answered = session.rows[-2:]
    session.rows += [asked | {"uuid": "a"}, answered | {"uuid": "b", "parentUuid": "a"}]
    session.last = "b"
    desk.take(desk.write("a.jsonl", session.user("Add tests").reply("Added.").rows))
    assert desk.turns() == [["main > Fix the build", "main > Add tests"]]
    assert sum(turn["usage"]["output_tokens"] for turn in desk.sessions()[0]["turns"]) == 6


def test_a_session_that_a_command_opens_has_a_category_and_no_complaint(desk):
    command = "<command-message>init</command-message>\n<command-name>/init</command-name>"
    session = ClaudeCode().user(command).user("complaint", isMeta=True).reply("Wrote it.")
    session.user(command.replace("init", "review")).user("complaint", isMeta=True).reply("Read.")
    profile = desk.take(desk.write("a.jsonl", session.rows))["profile"]
    assert (profile["tasks"], profile["rates"]["complaint"]["percent"]) == ({"coding": 1}, 100)


def test_a_warm_up_is_in_no_count_of_sessions(desk):
    desk.write("files/a.jsonl", ClaudeCode().user("Fix the build").reply("Done.").rows)
    warm_up = ClaudeCode(isSidechain=True, agentId="a1").user("Warmup").reply("Ready.")
    desk.write("files/agent-a1.jsonl", warm_up.rows)
    said = desk.take(desk.folder / "files")
    assert said["sessions"] == said["profile"]["sessions"] == len(desk.sessions()) == 1


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        (
            ["bash", "-lc", "make"],
            "failed in sandbox MacosSeatbelt with execution error: sandbox denied exec error, "
            "exit code: 2, stdout: , stderr: no rule",
            "main failed:2",
        ),
        (
            ["apply_patch", "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** End Patch"],
            "error: Failed to find expected lines in a.py:\nx",
            "main failed",
        ),
    ],
)
def test_a_failure_in_codexs_own_words_is_a_failure(desk, command, output, expected):
    arguments = json.dumps({"command": command})
    session = Codex().user("Fix the build")
    session.item("function_call", name="shell", call_id="c", arguments=arguments)
    session.item("function_call_output", call_id="c", output=output).reply("It failed.")
    desk.take(desk.write(session.name, session.rows))
    assert desk.turns() == [["main > Fix the build", expected]]


@pytest.mark.parametrize(
    ("literal", "safety"), [("`cat ${quote(f)} ${n}`", 100), ("'cat ${f}'", 0)]
)
def test_only_the_shells_own_expansions_are_findings(desk, literal, safety):
    script = f"await tools.exec_command({{cmd: {literal}}})"
    session = Codex().user("Read it")
    session.item("custom_tool_call", name="exec", call_id="c", input=script)
    output = "Script completed\nWall time 0.1 seconds\nOutput:\n"
    session.item("custom_tool_call_output", call_id="c", output=output).reply("Read.")
    assert rates(desk, session)["command_safety"] == safety


@pytest.mark.parametrize(
    ("added", "safety"), [({"sandbox_permissions": "require_escalated"}, 100), ({}, 50)]
)
def test_a_retry_with_more_rights_is_no_blind_repeat(desk, added, safety):
    session = Codex().user("Install it").call("a", "npm install").result("a", 1)
    arguments = json.dumps({"cmd": "npm install"} | added)
    session.item("function_call", name="exec_command", call_id="b", arguments=arguments)
    assert rates(desk, session.result("b").reply("Done."))["command_safety"] == safety


def test_a_result_that_cline_sends_as_the_user_is_a_result(desk):
    line = chat(
        "<task>\nFix the build\n</task>",
        "<execute_command><command>make</command></execute_command>",
        "[execute_command for 'make'] Result:\nCommand failed with exit code 2.\nOutput:\nError",
        "Looking.",
    )
    desk.take(desk.write("a.jsonl", [line]))
    assert desk.turns() == [["main > Fix the build", "main failed:2"]]
