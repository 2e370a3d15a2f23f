"""The ways in which clients write down how a command ended.

Each reader trusts only the part of a result that the client wrote, never the command's output.
"""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from proxy.protocols import wire
from proxy.protocols.turn import ToolOutcome, ToolOutput

EDGE = 2000  # characters read at each end of a result
_MAX_JSON = 1_000_000
_CODE = r"(-?\d{1,10})"


class Reading(Struct, frozen=True):
    exit_code: int | None = None
    outcome: ToolOutcome | None = None  # where the exit code does not tell it


Reader = Callable[[ToolOutput], Reading | None]

_HEADER = re.compile(
    # A patch applied through the shell has its header inside an empty one.
    r"(?:Wall time: [^\n]*\nOutput:\n(?=Exit code: \d+\nWall time))?"
    r"(?:(?:Chunk ID|Wall time|Duration|Exit code|Total output lines|Original token count):[^\n]*\n"
    r"|Process (?:exited|running) with [^\n]*\n)+(?:Output|stdout|stderr):",
    re.I,
)
_HEADER_CODE = re.compile(rf"^(?:Exit code:|Process exited with code) {_CODE}\s*$", re.M | re.I)
_TIMED_OUT = re.compile(r"\ncommand timed out after \d+ milliseconds")


def header(output: ToolOutput) -> Reading | None:
    """Codex: labelled lines above `Output:`."""
    if not (found := _HEADER.match(output.text, 0, EDGE)):
        return None
    if code := _HEADER_CODE.search(found[0]):
        stopped = int(code[1]) and _TIMED_OUT.match(output.text, found.end())
        return Reading(int(code[1]), "timeout" if stopped else None)
    return Reading(outcome="running") if "Process running" in found[0] else None


_ERROR_LINE = re.compile(
    rf"(?:Error: )?Exit code {_CODE}(?:\r?\n(Command timed out|\[Request interrupted)?|\Z)"
)


def error_line(output: ToolOutput) -> Reading | None:
    """Claude Code: a first line, on a result that is flagged as an error."""
    found = _ERROR_LINE.match(output.text) if output.is_error is not False else None
    return Reading(int(found[1]), _cut_short(found[2])) if found else None


def _cut_short(reason: str | None) -> ToolOutcome | None:
    if not reason:
        return None
    return "timeout" if "timed out" in reason or "timeout" in reason else "denied"


_TAGGED = re.compile(
    rf"\s*(?:<exception>(?P<why>.*?)</exception>\s*)?<returncode>{_CODE}</returncode>", re.S
)


def tagged(output: ToolOutput) -> Reading | None:
    """mini-swe-agent: a `<returncode>` before the output."""
    found = _TAGGED.match(output.text, 0, 50 * EDGE)
    return Reading(int(found[2]), _exception(found["why"] or "")) if found else None


def _exception(text: str) -> ToolOutcome | None:
    if text == "action was not executed":
        return "denied"
    return "timeout" if "timed out after" in text[-EDGE:] else None


_CODE_KEYS = ("exit_code", "returncode", "exitCode", "return_code", "returnCode", "exit_status")
_LEADING_CODE = re.compile(rf'\s*\{{\s*"(?:{"|".join(_CODE_KEYS)})"\s*:\s*{_CODE}\s*,')


def json_fields(output: ToolOutput) -> Reading | None:
    """A JSON object with the code at its top level or in its `metadata`."""
    if not output.text[:EDGE].lstrip().startswith("{"):
        return None
    body = wire.decode_object(output.text) if len(output.text) < _MAX_JSON else None
    if body is None:
        found = _LEADING_CODE.match(output.text, 0, EDGE)
        return Reading(int(found[1])) if found else None
    fields = wire.as_object(body.get("metadata")) | body
    outcome = _exception(wire.as_text(fields.get("exception_info")))
    stopped = fields.get("timed_out") is True or fields.get("timedOut") is True
    if stopped and not fields.keys().isdisjoint(_CODE_KEYS):
        outcome = "timeout"
    codes = (integer(str(fields[key])) for key in _CODE_KEYS if key in fields)
    code = next((code for code in codes if code is not None), None)
    return Reading(code, outcome) if code is not None or outcome else None


_TRAILER = re.compile(rf"\nExit Code: (?:{_CODE}|\(none\))\nSignal: ")


def labelled_trailer(output: ToolOutput) -> Reading | None:
    """Qwen Code: labelled lines below the output."""
    if not (codes := _TRAILER.findall(output.text[-EDGE:])):
        return None
    return Reading(int(codes[-1])) if codes[-1] else Reading(outcome="failed")


_LAST_LINE = re.compile(
    rf"(?:\A|\n\n)Command (?:exited with code {_CODE}|(timed out after [\d.]+ seconds|aborted))\Z"
)


def last_line(output: ToolOutput) -> Reading | None:
    """pi, and opencode with our plugin: a closing sentence."""
    found = _LAST_LINE.search(output.text[-200:])
    return Reading(integer(found[1] or ""), _cut_short(found[2])) if found else None


_SHELL_METADATA = re.compile(
    r"<(?:shell|bash)_metadata>\n[^<]*(exceeding timeout|User aborted)[^<]*</\w+>[^\n]*\Z"
)


def shell_metadata(output: ToolOutput) -> Reading | None:
    """opencode: a closing note on a command that it stopped."""
    found = _SHELL_METADATA.search(output.text[-500:])
    return Reading(outcome=_cut_short(found[1])) if found else None


_TASK_STATUS = re.compile(
    rf"(?:<(?:retrieval_status|task_id|task_type)>[^<]*</\w+>\s*)*<status>(\w+)</status>"
    rf"\s*(?:<exit_code>{_CODE}</exit_code>)?"
)


def task_status(output: ToolOutput) -> Reading | None:
    """Claude Code's polling tools: tags above the output."""
    if not (found := _TASK_STATUS.match(output.text, 0, EDGE)):
        return None
    if found[2]:
        return Reading(int(found[2]))
    return Reading(outcome="running") if found[1] == "running" else None


def by_pattern(output: ToolOutput, patterns: Sequence[re.Pattern[str]]) -> Reading | None:
    """The user's own formats. A long result is searched at its two ends only."""
    text = output.text
    if len(text) > 2 * EDGE:
        text = f"{text[:EDGE]}\n{text[-EDGE:]}"
    for pattern in patterns:
        if (found := pattern.search(text)) and (code := integer(found[1] or "")) is not None:
            return Reading(code)
    return None


def integer(text: str) -> int | None:
    return int(text) if re.fullmatch(_CODE, text.strip()) else None


READERS: dict[str, Reader] = {
    reader.__name__: reader
    for reader in (
        header,
        error_line,
        tagged,
        json_fields,
        labelled_trailer,
        last_line,
        shell_metadata,
    )
}
