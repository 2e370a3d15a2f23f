"""How the actions of a reply went."""

import re
from collections.abc import Iterator, Sequence

from proxy.clients import Client, known_client
from proxy.protocols.turn import Action, Message, ToolOutcome, ToolOutput, ToolResult
from proxy.tools import formats, plain, scripts, shell
from proxy.tools.formats import EDGE, Reading
from proxy.tools.names import Purpose, purpose

Patterns = Sequence[re.Pattern[str]]

_TIMEOUT_CODE = 124
_PRINTS_DATA = re.compile(r"(?:^|[;&|] ?)(?:cat|head|tail|jq|curl|echo|printf) ")
_OUTPUT_FIELD = re.compile(r'"(?:\w*output\w*|stdout|stderr)"\s*:')
# mini-swe-agent calls its closing command "not executed" when the person goes on.
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def read_results(
    client: str | None,
    arrived: Sequence[Message],
    actions: Sequence[Action],
    patterns: Patterns = (),
) -> list[ToolResult]:
    """The results in the messages that `arrived` in answer to a reply's `actions`, in order.

    A command that is still running is not yet `is_command`: the result that ends it is.
    """
    known = known_client(client)
    waiting = list(actions)
    results: list[ToolResult] = []
    by_hand = False
    for message in arrived:
        for output in message.outputs:
            results += _read_output(known, output, waiting, patterns)
        found = [pair for part in message.parts for pair in plain.read_notifications(part)]
        if message.role == "user" and not message.outputs:
            if not by_hand:
                found += plain.read_message(client, message.text, waiting, patterns)
            # In mini-swe-agent a person can run a command, whose result comes next.
            by_hand = message.text.startswith("User command: ")
        for action, reading in found:
            _take(waiting, action.call_id)
            results.append(_result(action, reading, message.text, purpose(action.tool) == "shell"))
    return results


def _take(waiting: list[Action], call_id: str) -> Action | None:
    """Some servers give parallel calls one id, so each action answers for one result only."""
    for position, action in enumerate(waiting):
        if action.call_id == call_id:
            return waiting.pop(position)
    return None


def _read_output(
    client: Client, output: ToolOutput, waiting: list[Action], patterns: Patterns
) -> Iterator[ToolResult]:
    action = _take(waiting, output.call_id) or Action(output.call_id, "")
    if action.tool in ("exec", "wait", "") and (script := scripts.read_output(output.text)):
        siblings = list(iter(lambda: _take(waiting, output.call_id), None))
        yield from _script_results([action, *siblings], *script)
        return
    role = purpose(action.tool)
    if reading := _read_ending(client, output, action, role, patterns):
        yield _result(action, reading, output.text, role != "edit")
    else:
        outcome = _without_ending(client, output, action, role)
        yield _result(action, Reading(outcome=outcome), output.text, role == "shell")


def _script_results(
    actions: list[Action], outcome: ToolOutcome, records: list[Reading]
) -> Iterator[ToolResult]:
    bare = Action(actions[0].call_id, actions[0].tool)
    # Records can be told apart only by their order.
    paired = len(records) == len(actions)
    for position, record in enumerate(records):
        action = actions[position] if paired else actions[0] if len(actions) == 1 else bare
        yield _result(action, record, "", is_command=True)
    unreported = [action for action in actions[len(records) :] if action.command]
    if outcome == "ok" and unreported:
        for action in unreported:
            yield _result(bare if records else action, Reading(outcome="unreadable"), "", True)
    elif outcome == "denied" and unreported:
        yield _result(unreported[0], Reading(outcome=outcome), "", is_command=True)
    elif outcome != "ok" or not records:
        yield _result(bare, Reading(outcome=outcome), "", is_command=False)


def _read_ending(
    client: Client, output: ToolOutput, action: Action, role: Purpose, patterns: Patterns
) -> Reading | None:
    """How the process behind a result ended, if the result tells."""
    if output.timed_out or output.exit_code is not None:
        return Reading(output.exit_code, "timeout" if output.timed_out else None)
    if role == "read":
        return None
    if role == "poll" and (status := formats.task_status(output)):
        return status
    for name in client.formats:
        if name == "json_fields" and _may_be_printed_json(action, output):
            continue
        if reading := formats.READERS[name](output):
            return reading
    # Where silence means success, anything in the result is the command's own output.
    return (
        None if client.silent_success and role == "shell" else formats.by_pattern(output, patterns)
    )


def _may_be_printed_json(action: Action, output: ToolOutput) -> bool:
    """`cat status.json` shows an exit code too, but with no output beside it."""
    prints = _PRINTS_DATA.search((action.command or "")[:EDGE])
    return bool(prints) and not _OUTPUT_FIELD.search(output.text[:EDGE])


def _without_ending(
    client: Client, output: ToolOutput, action: Action, role: Purpose
) -> ToolOutcome:
    notice = _notice(client, output)
    if notice and notice != "failed":
        return notice
    # A lenient client runs a call that breaks its schema, and says that nothing went wrong.
    if action.fault and not (output.is_error is False and client.silent_success):
        return "unknown_tool" if action.fault == "unknown_tool" else "invalid_arguments"
    if notice or output.is_error:
        return "failed"
    like_claude_code = action.tool == "Bash" and output.is_error is False
    return "ok" if role != "shell" or client.silent_success or like_claude_code else "unreadable"


def _notice(client: Client, output: ToolOutput) -> ToolOutcome | None:
    for outcome, marker in client.notices.items():
        # Claude Code flags its refusals. Unflagged, the same words are a command's output.
        credible = output.is_error is not False or outcome == "running"
        if credible and marker.match(output.text, 0, EDGE):
            return outcome
    return None


def _result(action: Action, reading: Reading, text: str, is_command: bool) -> ToolResult:
    outcome = reading.outcome or _by_exit_code(reading.exit_code, action.command, text[:EDGE])
    if outcome == "denied" and _SUBMIT in (action.command or ""):
        outcome, is_command = "ok", False
    ran = is_command and outcome not in ("running", "unknown_tool", "invalid_arguments")
    tool = action.tool or None
    return ToolResult(action.call_id, tool, outcome, reading.exit_code, action.command, ran)


def _by_exit_code(code: int | None, command: str | None, output: str) -> ToolOutcome:
    if not code:
        return "ok"
    if code == _TIMEOUT_CODE:
        return "timeout"
    return "benign" if command and shell.is_answer(command, code, output) else "failed"
