"""How the actions of a reply went."""

import re
from collections.abc import Sequence

from proxy.clients import Client, known_client
from proxy.tools import formats, shell
from proxy.tools.actions import TEXT_TOOL, is_shell_tool, text_call_id
from proxy.tools.formats import EDGE, Reading
from proxy.turn import Action, Message, ToolOutcome, ToolOutput, ToolResult

_POLL_TOOLS = {"write_stdin", "BashOutput", "TaskOutput"}
_TIMEOUT_CODE = 124


def read_results(
    client: str | None,
    arrived: Sequence[Message],
    actions: Sequence[Action],
    patterns: Sequence[re.Pattern[str]] = (),
) -> list[ToolResult]:
    """The results in the messages that `arrived` in answer to a reply's `actions`, in order."""
    known = known_client(client)
    waiting = list(actions)
    results = []
    for message in arrived:
        for output in message.outputs:
            action = _take(waiting, output.call_id)
            results.append(_result(known, output, action, patterns))
        if message.role == "user" and not message.outputs:
            written = next((a.call_id for a in waiting if a.tool == TEXT_TOOL), None)
            output = ToolOutput(written or text_call_id(message.text, 0), message.text)
            if formats.tagged(output):
                results.append(_result(known, output, _take(waiting, output.call_id), patterns))
    return results


def _take(waiting: list[Action], call_id: str) -> Action | None:
    """Some servers give parallel calls one id, so each action answers for one result only."""
    for position, action in enumerate(waiting):
        if action.call_id == call_id:
            return waiting.pop(position)
    return None


def _result(
    client: Client, output: ToolOutput, action: Action | None, patterns: Sequence[re.Pattern[str]]
) -> ToolResult:
    tool, command = (action.tool, action.command) if action else (None, None)
    runs = command is not None or (tool is not None and is_shell_tool(tool))
    reading = None
    if runs or tool is None or tool in _POLL_TOOLS:
        reading = _read(client, output, patterns)
    if reading is None:
        outcome = _without_exit_code(client, output, action, runs)
        return ToolResult(output.call_id, tool, outcome, None, command, runs)
    outcome = reading.outcome or _by_exit_code(reading.exit_code, command, output.text[:EDGE])
    return ToolResult(output.call_id, tool, outcome, reading.exit_code, command, True)


def _read(
    client: Client, output: ToolOutput, patterns: Sequence[re.Pattern[str]]
) -> Reading | None:
    if output.timed_out or output.exit_code is not None:
        return Reading(output.exit_code, "timeout" if output.timed_out else None)
    names = formats.READERS if client.formats is None else client.formats
    readings = (formats.READERS[name](output) for name in names)
    return next(filter(None, readings), None) or formats.by_pattern(output, patterns)


def _by_exit_code(code: int | None, command: str | None, output: str) -> ToolOutcome:
    if not code:
        return "ok"
    if code == _TIMEOUT_CODE:
        return "timeout"
    return "benign" if command and shell.is_answer(command, code, output) else "failed"


def _without_exit_code(
    client: Client, output: ToolOutput, action: Action | None, runs: bool
) -> ToolOutcome:
    if action and action.fault:
        return "unknown_tool" if action.fault == "unknown_tool" else "invalid_arguments"
    if output.is_error and output.text.startswith("The user doesn't want to"):
        return "denied"
    if output.is_error:
        return "failed"
    return "unreadable" if runs and output.is_error is None else "ok"
