"""Codex's code mode, where the one tool is JavaScript that calls the others."""

import re

from proxy.protocols.turn import ToolCall, ToolOutcome
from proxy.tools.formats import Reading

_MAX_CHARS = 200_000
_MAX_COMMANDS = 50

_COMMAND = re.compile(r"""\bcmd["']?\s{0,9}:\s{0,99}(["'`])((?:\\.|(?!\1)[^\\])*+)\1?""", re.S)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.S)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}

_STATUS = re.compile(r"Script (completed|failed|running|terminated)[^\n]*\nWall time [^\n]*\n")
# Within a command's own output the quotes are escaped, so only Codex's record can match.
_RECORD = re.compile(r'"wall_time_seconds": ?[\d.e-]+,\s*"(exit_code|session_id)": ?(-?\d{1,10})')
_REFUSAL = re.compile(r"\nScript error:\n[^\n]{0,80}(?:Rejected\(|rejected)")


def is_script(client: str | None, call: ToolCall) -> bool:
    return (
        call.freeform and call.name == "exec" and (client == "codex" or "tools." in call.arguments)
    )


def commands(script: str) -> list[str]:
    """The commands written as string literals. Those that the script computes are not seen."""
    if "exec_command" not in script:
        return []
    literals = _COMMAND.findall(script[:_MAX_CHARS])[:_MAX_COMMANDS]
    return [_ESCAPE.sub(_unescape, literal) for _, literal in literals]


def _unescape(escape: re.Match[str]) -> str:
    if len(escape[1]) == 1:
        return _CONTROLS.get(escape[1], escape[1])
    return chr(int(escape[1][1:], 16)).encode(errors="replace").decode()


def read_output(text: str) -> tuple[ToolOutcome, list[Reading]] | None:
    """How the script ended, and each command whose record it printed."""
    if not (status := _STATUS.match(text)):
        return None
    records = [
        Reading(int(number)) if field == "exit_code" else Reading(outcome="running")
        for field, number in _RECORD.findall(text[:_MAX_CHARS])[:_MAX_COMMANDS]
    ]
    if status[1] == "terminated" or (status[1] == "failed" and _REFUSAL.search(text[-4000:])):
        return "denied", records
    if status[1] == "completed":
        return "ok", records
    return "running" if status[1] == "running" else "failed", records
