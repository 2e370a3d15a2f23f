"""How a command ended, in the formats that belong to no one client.

Every format trusts only the part of a result that the client wrote, never the command's output.
"""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from proxy.protocols import wire
from proxy.protocols.turn import ToolOutcome, ToolOutput

EDGE = 2000  # characters read at each end of a result
CODE = r"(-?\d{1,10})"
_MAX_JSON = 1_000_000


class CommandEnd(Struct, frozen=True):
    exit_code: int | None = None
    outcome: ToolOutcome | None = None  # where the exit code does not tell it
    output: str = ""  # where one result holds those of several commands


ExitFormat = Callable[[ToolOutput], CommandEnd | None]

_CODE_KEYS = ("exit_code", "returncode", "exitCode", "return_code", "returnCode", "exit_status")
_LEADING_CODE = re.compile(rf'\s*\{{\s*"(?:{"|".join(_CODE_KEYS)})"\s*:\s*{CODE}\s*,')


def json_fields(output: ToolOutput) -> CommandEnd | None:
    """A JSON object with the code at its top level or in its `metadata`."""
    if not output.text[:EDGE].lstrip().startswith("{"):
        return None
    body = wire.decode_object(output.text) if len(output.text) < _MAX_JSON else None
    if body is None:
        found = _LEADING_CODE.match(output.text, 0, EDGE)
        return CommandEnd(int(found[1])) if found else None
    fields = wire.as_object(body.get("metadata")) | body
    outcome = from_exception(wire.as_text(fields.get("exception_info")))
    stopped = fields.get("timed_out") is True or fields.get("timedOut") is True
    if stopped and not fields.keys().isdisjoint(_CODE_KEYS):
        outcome = "timeout"
    codes = (integer(str(fields[key])) for key in _CODE_KEYS if key in fields)
    code = next((code for code in codes if code is not None), None)
    return CommandEnd(code, outcome) if code is not None or outcome else None


def from_exception(text: str) -> ToolOutcome | None:
    if text == "action was not executed":
        return "denied"
    return "timeout" if "timed out after" in text[-EDGE:] else None


_LAST_LINE = re.compile(
    rf"(?:\A|\n\n)Command (?:exited with code {CODE}|(timed out after [\d.]+ seconds|aborted))\Z"
)


def last_line(output: ToolOutput) -> CommandEnd | None:
    """A closing sentence."""
    found = _LAST_LINE.search(output.text[-200:])
    return CommandEnd(integer(found[1] or ""), cut_short(found[2])) if found else None


def cut_short(reason: str | None) -> ToolOutcome | None:
    if not reason:
        return None
    return "timeout" if "timed out" in reason or "timeout" in reason else "denied"


def by_pattern(output: ToolOutput, patterns: Sequence[re.Pattern[str]]) -> CommandEnd | None:
    """The user's own formats. A long result is searched at its two ends only."""
    text = output.text
    if len(text) > 2 * EDGE:
        text = f"{text[:EDGE]}\n{text[-EDGE:]}"
    for pattern in patterns:
        if (found := pattern.search(text)) and (code := integer(found[1] or "")) is not None:
            return CommandEnd(code)
    return None


def integer(text: str) -> int | None:
    return int(text) if re.fullmatch(CODE, text.strip()) else None
