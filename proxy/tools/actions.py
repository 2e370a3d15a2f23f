"""What a reply asks the client to do."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from proxy.clients.known import ask_all, known_client, of_all
from proxy.protocols import wire
from proxy.protocols.turn import Action, Json, Message, Tool, ToolCall
from proxy.tools import schema, shell

Purpose = Literal["shell", "poll", "read", "edit", "other"]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_POLLS = {"command_status", *of_all("polls")}
_SHELLS = {"bash", "shell", "sh", "zsh", "powershell", "terminal", "exec", "command", "cmd"}
_NOT_SHELLS = {"slash", "kill", "sql", "query", "redis"}
_READERS = {
    *("read", "view", "cat", "open", "get", "fetch", "load", "show", "list", "ls", "download"),
    *("search", "grep", "glob", "find", "lookup", "editor", "web", "webfetch", "http", "browser"),
}
_EDITORS = {"patch", "edit", "write"}
_MAX_TEXT_CHARS = 100_000
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "command_line", "CommandLine", "argv")
# Built-in tools that are declared under one name and called under another.
_CALLED_AS = {"computer_use_preview": "computer"}
_DEFERRING = set(of_all("deferring_tools"))


@lru_cache(maxsize=1024)
def purpose(tool: str) -> Purpose:
    """What a tool does, judged by its name."""
    words = {word.lower() for word in _WORD.findall(tool.rpartition("__")[2][:200])}
    if tool in _POLLS:
        return "poll"
    if words & _READERS:
        return "read"
    if tool in ("run", "execute") or (words & _SHELLS and not words & _NOT_SHELLS):
        return "shell"
    return "edit" if words & _EDITORS else "other"


def read_actions(client: str | None, reply: Message, tools: Sequence[Tool]) -> list[Action]:
    """The tool calls of a reply, or the commands in its text, checked against `tools`.

    A script that runs several commands gives an action for each, under one call id.
    """
    if not reply.calls and not tools:
        return ask_all("text_actions", known_client(client), reply.text[:_MAX_TEXT_CHARS]) or []
    return [action for call in reply.calls for action in _read_call(client, call, tools)]


def called_tools(call: ToolCall) -> list[str]:
    """The tools that a script calls, or the call's own."""
    return ask_all("script_tools", known_client(None), call) or [call.name]


def _read_call(client: str | None, call: ToolCall, tools: Sequence[Tool]) -> list[Action]:
    # Namespaces let several tools share a name.
    declared = [t for t in tools if call.name in (t.name, _CALLED_AS.get(t.name))]
    # Without a list of tools, as under a stored prompt, no name can be called unknown.
    if tools and not declared and _DEFERRING.isdisjoint(tool.name for tool in tools):
        return [Action(call.id, call.name, fault="unknown_tool")]
    if (commands := ask_all("script_commands", known_client(client), call)) is not None:
        actions = [Action(call.id, call.name, text) for text in commands]
        return actions or [Action(call.id, call.name)]
    runs = purpose(call.name) == "shell"
    if call.freeform:
        return [Action(call.id, call.name, call.arguments if runs else None)]
    arguments = wire.decode_object(call.arguments.strip() or "{}")
    if arguments is None:
        return [Action(call.id, call.name, fault="invalid_json")]
    broken = declared and all(schema.violates(arguments, t.parameters) for t in declared)
    command = _command(arguments) if runs else None
    return [Action(call.id, call.name, command, "schema" if broken else None)]


def _command(arguments: Json) -> str | None:
    for key in _COMMAND_KEYS:
        value = arguments.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
            return "\n".join(value) if key == "commands" else shell.from_argv(value)
    return None
