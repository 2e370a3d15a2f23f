"""Commands and results that travel in plain messages rather than as tool calls."""

import re
from collections.abc import Iterator, Sequence
from html import unescape
from zlib import crc32

from proxy.protocols.turn import Action, ToolOutput
from proxy.tools import formats
from proxy.tools.formats import Reading

TOOL = "text_command"

_MAX_CHARS = 100_000
_MAX_COMMANDS = 20
_MARKED_BLOCK = re.compile(
    r"(?:```mswea_bash_command[ \t\r]*\n|<mswea_bash_command>)"
    r"(.*?)(?:\n```|</mswea_bash_command>|\Z)",
    re.S,
)
_SHELL_BLOCK = re.compile(
    r"```(?:bash|sh|shell|zsh|fish|cmd|powershell)[ \t\r]*\n(.*?)(?:\n```|\Z)", re.S
)
_NOT_RUN = re.compile(r"Commands? not executed\. ")
_FAILED_EDIT = re.compile(r"# \d+ SEARCH/REPLACE blocks? failed to match")
_NOTIFICATION_STARTS = ("<task-notification>", "<system-reminder>", "[SYSTEM NOTIFICATION")
_NOTIFICATION_FIELD = re.compile(r"<([a-z-]{1,20})>([^<]*)</\1>")
_SUMMARY = re.compile(r'(?:Background|Shell) command "(.*)" ([^"]*)', re.S)
_SUMMARY_CODE = re.compile(r"exit code (-?\d{1,10})")


def read_commands(client: str | None, text: str) -> list[Action]:
    """A code block is a command only to an agent that runs it. In a chat window it is advice."""
    text = text[:_MAX_CHARS]
    if client == "aider":
        # It offers each line of a block that is not an edit.
        blocks = [block for block in _SHELL_BLOCK.findall(text) if "<<<<<<<" not in block]
        lines = (line.strip() for block in blocks for line in block.splitlines())
        commands = [line for line in lines if line and not line.startswith("#")][:_MAX_COMMANDS]
        return [Action(_call_id(text, n), TOOL, command) for n, command in enumerate(commands)]
    blocks = _MARKED_BLOCK.findall(text)
    if not blocks and client == "mini-swe-agent":
        blocks = _SHELL_BLOCK.findall(text)
    if len(blocks) > 1:
        # mini-swe-agent runs none of them.
        return [Action(_call_id(text, 0), TOOL, fault="schema")]
    return [Action(_call_id(text, 0), TOOL, block.strip()) for block in blocks]


def read_message(
    client: str | None, text: str, waiting: Sequence[Action], patterns: Sequence[re.Pattern[str]]
) -> list[tuple[Action, Reading]]:
    """The results that one user message reports."""
    written = [action for action in waiting if action.tool == TOOL]
    if client == "aider":
        return _read_aider(text, written)
    if written and _NOT_RUN.match(text):
        return [(written[0], Reading(outcome="denied"))]
    output = ToolOutput("", text)
    reading = formats.tagged(output)
    if written:
        reading = reading or formats.json_fields(output)
    # A person may quote a failure, so a pattern must fit from the message's first character.
    fitting = [pattern for pattern in patterns if pattern.match(text[: formats.EDGE])]
    reading = reading or formats.by_pattern(output, fitting)
    if reading is None:
        return []
    return [(written[0] if written else Action(_call_id(text, 0), TOOL), reading)]


def _read_aider(text: str, written: list[Action]) -> list[tuple[Action, Reading]]:
    if _FAILED_EDIT.match(text):
        return [(Action(_call_id(text[:30], 0), "edit"), Reading(outcome="failed"))]
    shown = text[:_MAX_CHARS] if text.startswith("Output from ") else ""
    ran = (action for action in written if f"Output from {action.command}\n" in shown)
    return [(action, Reading(outcome="unreadable")) for action in ran]


def read_notifications(text: str) -> Iterator[tuple[Action, Reading]]:
    """Claude Code and Qwen Code announce the end of a background command in a later message."""
    if not text.startswith(_NOTIFICATION_STARTS):
        return
    for block in text[:_MAX_CHARS].split("<task-notification>")[1 : _MAX_COMMANDS + 1]:
        fields = dict(reversed(_NOTIFICATION_FIELD.findall(block[: 2 * formats.EDGE])))
        if not (summary := _SUMMARY.fullmatch(unescape(fields.get("summary", "")))):
            continue
        given = _SUMMARY_CODE.findall(summary[2]) or [fields.get("exit-code", "")]
        if (code := formats.integer(given[-1])) is not None:
            call_id = fields.get("tool-use-id") or fields.get("task-id", "")
            command = unescape(fields.get("command", "")) or None
            yield Action(call_id, "background_command", command), Reading(code)


def _call_id(text: str, position: int) -> str:
    return f"text_{crc32(text[:_MAX_CHARS].encode(errors='replace')):08x}_{position}"
