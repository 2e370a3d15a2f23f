import json
import socket

import pytest

from proxy.protocols.turn import Message, Tool, ToolCall
from proxy.tools import read_actions

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def called(name, arguments, *tools, freeform=False, client=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    reply = Message("assistant", calls=(ToolCall("c1", name, text, freeform),))
    return read_actions(client, reply, tools)


def written(client, text, *tools):
    return [
        (a.command, a.fault) for a in read_actions(client, Message("assistant", (text,)), tools)
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "command"),
    [
        ("Bash", {"command": "ls"}, "ls"),
        ("exec_command", {"cmd": "ls"}, "ls"),
        ("run_terminal_cmd", {"command": "ls"}, "ls"),
        ("mcp__files__runShell", {"script": "ls"}, "ls"),
        ("local_shell", {"command": ["bash", "-lc", "ls"]}, "ls"),
        ("shell", {"commands": ["cd a", "ls"]}, "cd a\nls"),
        ("shell", {"command": ["ls", 1]}, None),
        ("str_replace_editor", {"command": "view"}, None),
        ("SlashCommand", {"command": "/help"}, None),
    ],
)
def test_command_text(name, arguments, command):
    assert [action.command for action in called(name, arguments)] == [command]


@pytest.mark.parametrize(
    ("name", "arguments", "fault"),
    [
        ("read", {"path": "a"}, None),
        ("write", {"path": "a"}, "unknown_tool"),
        ("read", '{"path": "a', "invalid_json"),
        ("read", "[]", "invalid_json"),
        ("read", "[" * 100_000, "invalid_json"),
        ("read", {"path": 1}, "schema"),
        ("read", "", "schema"),
        ("clock", "", None),
        ("computer", {}, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults(name, arguments, fault):
    tools = Tool("read", SCHEMA), Tool("clock"), Tool("computer_use_preview")
    assert [action.fault for action in called(name, arguments, *tools)] == [fault]


def test_free_text_is_not_invalid_json():
    assert called("apply_patch", "*** Begin", Tool("apply_patch"), freeform=True)[0].fault is None


def test_a_call_may_fit_either_of_two_namesakes():
    assert (
        called("read", {}, Tool("read", {"type": "object"}), Tool("read", SCHEMA))[0].fault is None
    )


def test_local_references_are_followed():
    schema = {"properties": {"file": {"$ref": "#/$defs/file"}}, "$defs": {"file": SCHEMA}}
    assert called("read", {"file": {}}, Tool("read", schema))[0].fault == "schema"


def test_remote_references_are_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        schema = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}
        assert called("read", {}, Tool("read", schema))[0].fault is None
        with pytest.raises(BlockingIOError):
            server.accept()


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "strang"},
        {"$ref": "#"},
        {"$ref": "#/$defs/0", "$defs": DOUBLING},
        {"properties": {"path": {"pattern": "(a+)+$"}}},
        {"patternProperties": {"^p": {}}, "additionalProperties": False},
    ],
)
def test_a_broken_or_costly_schema_is_not_the_models_fault(schema):
    assert called("read", {"path": "a" * 80 + "!"}, Tool("read", schema))[0].fault is None


def test_commands_within_a_script():
    script = r"""await Promise.all([tools.exec_command({cmd: "echo \"a\"\nls", workdir: "."}),
        tools.exec_command({"cmd": 'pwd'}), tools.exec_command({cmd: `date`})])"""
    actions = called("exec", script, Tool("exec"), freeform=True, client="codex")
    assert [action.command for action in actions] == ['echo "a"\nls', "pwd", "date"]


def test_code_blocks_are_commands_only_where_they_are_run():
    text = "Look:\n```bash\n# first\nls\npwd\n```"
    assert written(None, text) == []
    assert written("mini-swe-agent", text, Tool("bash")) == []
    assert written("mini-swe-agent", text) == [("# first\nls\npwd", None)]
    assert written("mini-swe-agent", f"{text}\n{text}") == [(None, "schema")]
    assert written("aider", text) == [("ls", None), ("pwd", None)]
    assert written("aider", "run.sh\n```bash\n<<<<<<< SEARCH\nls\n```") == []
    assert written(None, "```mswea_bash_command\nls\n```") == [("ls", None)]
    assert written(None, "<mswea_bash_command>ls</mswea_bash_command>") == [("ls", None)]


def test_a_deferred_tool_is_not_unknown():
    reply = Message("assistant", calls=(ToolCall("1", "WebFetch", "{}"),))
    (action,) = read_actions("claude-code", reply, [Tool("Bash"), Tool("DeferredToolPlaceholder")])
    assert action.fault is None
