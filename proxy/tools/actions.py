"""What a reply asks the client to do."""

from collections.abc import Sequence

from proxy.protocols import wire
from proxy.protocols.turn import Action, Json, Message, Tool, ToolCall
from proxy.tools import plain, schema, scripts, shell
from proxy.tools.names import purpose

_COMMAND_KEYS = ("command", "cmd", "commands", "script", "command_line", "CommandLine", "argv")
# Built-in tools that are declared under one name and called under another.
_CALLED_AS = {"computer_use_preview": "computer"}
# A client that declares one of these also runs tools that it does not declare.
_DEFERRING = {"DeferredToolPlaceholder", "ToolSearch", "tool_search"}


def read_actions(client: str | None, reply: Message, tools: Sequence[Tool]) -> list[Action]:
    """The tool calls of a reply, or the commands in its text, checked against `tools`.

    A script that runs several commands gives an action for each, under one call id.
    """
    if not reply.calls and not tools:
        return plain.read_commands(client, reply.text)
    return [action for call in reply.calls for action in _read_call(client, call, tools)]


def _read_call(client: str | None, call: ToolCall, tools: Sequence[Tool]) -> list[Action]:
    # Namespaces let several tools share a name.
    declared = [t for t in tools if call.name in (t.name, _CALLED_AS.get(t.name))]
    # Without a list of tools, as under a stored prompt, no name can be called unknown.
    if tools and not declared and _DEFERRING.isdisjoint(tool.name for tool in tools):
        return [Action(call.id, call.name, fault="unknown_tool")]
    if scripts.is_script(client, call):
        actions = [Action(call.id, call.name, text) for text in scripts.commands(call.arguments)]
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
