"""What a reply asks the client to do."""

import re
from collections.abc import Sequence
from zlib import crc32

from proxy.clients import known_client
from proxy.protocols import wire
from proxy.tools import schema, shell
from proxy.turn import Action, Json, Message, Tool, ToolCall

TEXT_TOOL = "text_command"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_SHELL_WORDS = {"bash", "shell", "sh", "zsh", "powershell", "terminal", "exec", "command", "cmd"}
_SHELL_NAMES = {"run", "execute"}
_NOT_SHELL_WORDS = {"slash", "kill", "status", "output", "read", "list", "sql", "redis"}
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "command_line", "CommandLine", "argv")
_MAX_TEXT = 100_000
_MAX_TEXT_COMMANDS = 20
_FENCED_COMMAND = re.compile(
    r"^```(?:bash|sh|shell|mswea_bash_command)[ \t]*\r?\n(.*?)(?:\r?\n```|\Z)", re.M | re.S
)


def read_actions(client: str | None, reply: Message, tools: Sequence[Tool]) -> list[Action]:
    """The tool calls of a reply, or the commands in its text, checked against `tools`."""
    if reply.calls or tools:
        declared = {tool.name: tool for tool in tools}
        return [_read_call(call, declared) for call in reply.calls]
    # A code block is a command only to an agent that runs it; to a chat window it is advice.
    known = known_client(client)
    return text_commands(reply.text) if known.runs_code_blocks else []


def text_commands(text: str) -> list[Action]:
    commands = _FENCED_COMMAND.findall(text[:_MAX_TEXT])[:_MAX_TEXT_COMMANDS]
    return [
        Action(text_call_id(text, position), TEXT_TOOL, command.strip())
        for position, command in enumerate(commands)
    ]


def text_call_id(text: str, position: int) -> str:
    return f"text_{crc32(text[:_MAX_TEXT].encode(errors='replace')):08x}_{position}"


def is_shell_tool(name: str) -> bool:
    found = {word.lower() for word in _WORDS.findall(name[:200])}
    return name in _SHELL_NAMES or (
        not found.isdisjoint(_SHELL_WORDS) and found.isdisjoint(_NOT_SHELL_WORDS)
    )


def _read_call(call: ToolCall, declared: dict[str, Tool]) -> Action:
    # Without a list of tools, as under a stored prompt, no name can be called unknown.
    if declared and call.name not in declared:
        return Action(call.id, call.name, fault="unknown_tool")
    runs = is_shell_tool(call.name)
    if call.freeform:
        return Action(call.id, call.name, call.arguments if runs else None)
    arguments = wire.decode_object(call.arguments.strip() or "{}")
    if arguments is None:
        return Action(call.id, call.name, fault="invalid_json")
    parameters = declared[call.name].parameters if declared else None
    broken = parameters is not None and schema.violates(arguments, parameters)
    command = _command(arguments) if runs else None
    return Action(call.id, call.name, command, "schema" if broken else None)


def _command(arguments: Json) -> str | None:
    for key in _COMMAND_KEYS:
        value = arguments.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
            return "\n".join(value) if key == "commands" else shell.from_argv(value)
    return None
