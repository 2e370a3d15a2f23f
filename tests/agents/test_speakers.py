"""Each Claude Code session is both served and imported, and must be read the same either way."""

import json
from itertools import groupby

import pytest

from proxy.protocols.turn import ToolCall
from tests.agents.notation import story
from tests.support.proxy import Proxy, two_arms
from tests.support.transcripts import ClaudeCode, Desk, classifier  # noqa: F401
from tests.support.upstream import Say, Upstream

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."
STOPPED = "[Request interrupted by user for tool use]"
DEFAULT = 'default_upstream = "scripted"'
PLAN = "# Fix the broken build\n\nThe flags are wrong."


def begun():
    return ClaudeCode().user("Fix the build").reply("Started.")


def told(text, **fields):
    return begun().user(text, **fields).reply("Noted.")


def denied(text, name="Bash"):
    session = ClaudeCode().user("Fix the build").call("toolu_denied", "make", name=name)
    block = {"type": "tool_result", "tool_use_id": "toolu_denied", "is_error": True}
    return session.user([block | {"content": text}])


def gone_back(steps, text):
    session = begun().user("Use ninja").reply("Using ninja.")
    session.last = session.rows[-steps].get("uuid")
    return session.user(text).reply("Once more.")


def expanded(arguments):
    command = (
        f"<command-message>init</command-message>\n<command-name>/init</command-name>{arguments}"
    )
    return ClaudeCode().user(command).user("This is all wrong.", isMeta=True).reply("Wrote it.")


FIRST = "main > Fix the build"
NOBODY = [FIRST, "main"]
SESSIONS = {
    "a teammate": (
        told(
            "Another Claude session sent a message:\n"
            '<teammate-message teammate_id="tester">\nIt is broken.\n</teammate-message>'
        ),
        NOBODY,
    ),
    "a notification with a trailer": (
        told("<task-notification>\n<status>done</status>\n</task-notification>\nSee a1.output"),
        NOBODY,
    ),
    "a hook": (told("Stop hook feedback:\nThat is wrong.", origin={"kind": "hook"}), NOBODY),
    "a block that we do not know": (told("<ci-watch id='7'>\nIt failed.\n</ci-watch>"), NOBODY),
    "a command": (expanded(""), ["main > /init"]),
    "a command with arguments": (expanded("<command-args>docs</command-args>"), ["main > docs"]),
    "an interruption": (
        begun().user("[Request interrupted by user]").user("Use ninja").reply("Yes."),
        [FIRST, "main !interrupted > Use ninja"],
    ),
    "an interrupted command": (
        denied(f"Exit code 137\n{STOPPED}").user(STOPPED).user("Too slow").reply("Yes."),
        [FIRST, "main denied:137 !interrupted > Too slow"],
    ),
    "a bare refusal": (
        denied(REFUSED).user(STOPPED).user("Use ninja").reply("Yes."),
        [FIRST, "main denied !refused > Use ninja"],
    ),
    "a refusal with a reason": (
        denied(f"{REFUSED} To tell you how to proceed, the user said:\nUse ninja").reply("Yes."),
        [FIRST, "main denied !refused:Use ninja > Use ninja"],
    ),
    "a reason that is repeated as text": (
        denied(f"{REFUSED} So the user said:\nNo")
        .user("[Tool call refused by user] No")
        .reply("."),
        [FIRST, "main denied !refused:No > No"],
    ),
    "the same in other words": (
        denied(f"{REFUSED} The user provided the following reason for the rejection:  No").reply(
            "."
        ),
        [FIRST, "main denied !refused:No > No"],
    ),
    "a permission rule": (
        denied("Permission to use Bash with command make has been denied.").reply("Oh."),
        [FIRST, "main denied !refused by rule"],
    ),
    "a hook that blocks a call": (
        denied("PreToolUse:Bash hook error: [guard.sh]: not on main").reply("Oh."),
        [FIRST, "main denied !refused by rule"],
    ),
    "a call that fell with its sibling": (
        denied("<tool_use_error>Sibling tool call errored</tool_use_error>").reply("Oh."),
        [FIRST, "main denied"],
    ),
    "a question that the person would rather talk about": (
        denied(
            f"{REFUSED} So the user said:\nThe user wants to clarify these",
            "AskUserQuestion",
        ).reply("Ask away."),
        [FIRST, "main denied"],
    ),
    "a plan sent back": (
        denied(f"{REFUSED} So the user said:\nToo long", "ExitPlanMode").reply("Shorter."),
        [FIRST, "main denied !refused:Too long > Too long"],
    ),
    "an edit": (gone_back(3, "Use make"), [FIRST, "main > Use ninja", "main !rewound > Use make"]),
    "a regeneration": (gone_back(3, "Use ninja"), [FIRST, "main > Use ninja", "main !rewound"]),
    "an edit of the first prompt": (
        gone_back(5, "Fix the docs"),
        [FIRST, "main > Use ninja", "main !rewound > Fix the docs"],
    ),
    "the first prompt again": (
        gone_back(5, "Fix the build"),
        [FIRST, "main > Use ninja", "main !rewound"],
    ),
    "another model": (
        begun()
        .user("Again")
        .reply("Yes.", model="model-b")
        .user("Good")
        .reply(".", model="model-b"),
        [FIRST, "main !changed_model:model-b > Again", "main > Good"],
    ),
}


def blocks(row):
    content = row["message"]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def serve_rows(proxy, upstream, session, user):
    """Sends the request that stands behind each reply."""
    rows = {row["uuid"]: row for row in session.rows if "uuid" in row}
    for reply in (row for row in rows.values() if row["type"] == "assistant"):
        chain, row = [], reply
        while row := rows.get(row["parentUuid"]):
            chain.insert(0, row)
        history = [
            {"role": role, "content": [block for row in run for block in blocks(row)]}
            for role, run in groupby(chain, lambda row: row["type"])
        ]
        (said,) = blocks(reply)
        calls = (
            [ToolCall(said["id"], said["name"], json.dumps(said["input"]))] if "id" in said else []
        )
        upstream.queue(Say(said.get("text", ""), calls))
        model = reply["message"]["model"].replace("big-model", "coder")
        body = {"model": model, "max_tokens": 99, "messages": history}
        headers = {"x-claude-code-session-id": session.id, "x-netlift-user": user}
        proxy.http.post("/v1/messages", json=body, headers=headers).raise_for_status()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with Upstream() as upstream, Proxy(folder, two_arms(upstream.url, server=DEFAULT)) as proxy:
        for name, (session, _) in SESSIONS.items():
            serve_rows(proxy, upstream, session, name)
        return proxy.sessions(turns=len(upstream.seen))


def stories(log):
    return {session["label"]: list(map(story, session["turns"])) for session in log}


EXPECTED = {session.id: expected for session, expected in SESSIONS.values()}


@pytest.mark.parametrize("name", SESSIONS)
def test_served(served, name):
    session, expected = SESSIONS[name]
    assert stories(served)[session.id] == expected


def test_imported(tmp_path):
    desk = Desk(tmp_path)
    desk.take(*(desk.write(f"{s.id}.jsonl", s.rows) for s, _ in SESSIONS.values()))
    assert stories(desk.sessions()) == EXPECTED


def test_an_export_keeps_them_and_pruning_takes_only_their_text(served, tmp_path):
    desk = Desk(tmp_path, storage='retention = "1ms"', experiment='follow_up = "1ms"')
    desk.run("import", desk.write("export.jsonl", served))
    assert stories(desk.sessions()) == EXPECTED
    desk.run("prune", "--force")
    pruned = [i for s in desk.sessions() for turn in s["turns"] for i in turn["interventions"]]
    kept = [i for s in served for turn in s["turns"] for i in turn["interventions"]]
    assert pruned == [item | {"reason": item["reason"] and ""} for item in kept]


def test_turns_on_another_model_stay_in_the_session_and_in_no_arm(served):
    (session,) = (session for session in served if session["user"] == "another model")
    assert [turn["arm"] for turn in session["turns"]] == [session["arm"], None, None]


def planned(plan=PLAN):
    use = {"type": "tool_use", "id": "toolu_plan", "name": "ExitPlanMode"}
    return ClaudeCode().user("Fix the build").reply(use | {"input": {"plan": plan} if plan else {}})


def built(planner, transcript=True, plan=PLAN):
    text = f"Implement the following plan:\n\n{plan}"
    if transcript:
        text += (
            "\n\nIf you need specific details from before exiting plan mode, "
            f"read the full transcript at: /home/ann/.claude/projects/app/{planner.id}.jsonl"
        )
    builder = ClaudeCode()
    builder.now = planner.now
    return builder.user(text).reply("Built.").user("Thanks").reply("Welcome.")


JOINED = [FIRST, "main", "main > Thanks"]


def test_a_plan_carried_out_in_a_fresh_context_is_one_session(proxy, upstream):
    by_path, by_text = planned(plan=None), planned()
    serve_rows(proxy, upstream, by_path, "ann")
    serve_rows(proxy, upstream, by_text, "bob")
    proxy.restart()
    builder = built(by_path)
    title = {"x-claude-code-request-class": "auxiliary", "x-claude-code-session-id": builder.id}
    body = {"model": "coder", "max_tokens": 9, "messages": [{"role": "user", "content": "Name it"}]}
    proxy.http.post("/v1/messages", json=body, headers=title | {"x-netlift-user": "ann"})
    serve_rows(proxy, upstream, builder, "ann")
    serve_rows(proxy, upstream, built(by_text, transcript=False), "bob")
    for _ in range(2):
        serve_rows(proxy, upstream, built(by_text, transcript=False), "eve")
    serve_rows(proxy, upstream, built(by_text), "eve")
    units = [session for session in proxy.sessions(turns=13) if session["enrolled"]]
    assert [list(map(story, unit["turns"])) for unit in units] == [
        *[JOINED] * 2,
        *[[f"main > {PLAN}", "main > Thanks"]] * 3,
    ]
    assert all(turn["arm"] == unit["arm"] for unit in units for turn in unit["turns"])


@pytest.mark.parametrize("transcript", [True, False])
def test_imported_plans_join_in_whatever_order_their_files_come(tmp_path, transcript):
    desk, planner = Desk(tmp_path), planned()
    refusal = {"type": "tool_result", "tool_use_id": "toolu_plan", "is_error": True}
    planner.user([refusal | {"content": REFUSED}]).user(STOPPED)
    second = built(planner, transcript).user("Plan more")
    second.reply(
        {"type": "tool_use", "id": "p2", "name": "ExitPlanMode", "input": {"plan": "More"}}
    )
    chain = [built(second, transcript, "More"), planner, second]
    paths = [desk.write(f"{n}.jsonl", session.rows) for n, session in enumerate(chain)]
    assert desk.take(*paths)["sessions"] == 1
    (session,) = desk.sessions()
    assert list(map(story, session["turns"])) == [*JOINED, "main > Plan more", *JOINED[1:]]


@pytest.mark.parametrize("masked", ["REDACTED", ".REDACTED", "[redacted]"])
def test_plans_whose_paths_were_masked_alike_stay_apart(tmp_path, masked):
    desk, planner = Desk(tmp_path), planned()
    planner.id = masked
    paths = [desk.write(f"{plan}.jsonl", built(planner, plan=plan).rows) for plan in ("A", "B")]
    assert desk.take(*paths)["sessions"] == 2


def test_a_session_that_opted_out_is_not_imported(proxy):
    desk, private, other = Desk(proxy.folder), begun(), begun()
    headers = {"x-claude-code-session-id": private.id, "x-netlift-opt-out": "1"}
    body = {"model": "coder", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    proxy.http.post("/v1/messages", json=body, headers=headers).raise_for_status()
    desk.run("keys", "add", "ann", "--opt-out")
    said = desk.run("import", desk.write("a.jsonl", private.rows)).stderr
    assert "opted out: 1 session" in said
    desk.run("import", desk.write("b.jsonl", other.rows), "--user", "ann")
    assert desk.sessions() == []
