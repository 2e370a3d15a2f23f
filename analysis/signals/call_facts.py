"""Reads from a call's text what it was for: reading, editing, checking or something else."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from analysis.signals.commands import purposes
from analysis.signals.commands.script import read_script
from analysis.signals.file_changes import FileChange, call_changes, command_changes
from analysis.signals.tool_use import CallFacts, ToolUse, by_tool_name
from analysis.signals.turns import SessionText
from proxy.tools.actions import called_tools, purpose
from proxy.tools.checks import Check, read_check
from proxy.tools.summaries import read_summary

# No check speaks to notes and scratch files, so editing one leaves its result standing.
_UNCHECKED_PATH = re.compile(r"/tmp/[^/]*$|.*\.(?:md|mdx|rst|adoc)$", re.IGNORECASE)


def read_call_facts(
    uses: Sequence[ToolUse], texts: SessionText
) -> Iterator[tuple[ToolUse, CallFacts]]:
    """A poll that brings a command's end stands for that command."""
    running: list[str] = []
    for use in uses:
        command, result = use.action.command, use.result
        if use.position is None:
            continue
        call = texts.call(use)
        tools = called_tools(call) if call else [use.action.tool]
        if command and result and result.outcome == "running":
            running.append(command)
        elif running and result and result.is_command and {*map(purpose, tools)} == {"poll"}:
            command = running.pop()
        facts = _command_facts(command, use, texts) if command else _tool_facts(tools)
        # A script can both patch files and run commands.
        if call and (not command or (call.freeform and _is_first_of_call(use, texts))):
            changes = list(call_changes(call))
            if changes and not command:
                facts = CallFacts(edits=_edits(changes))
            elif changes:
                facts = structs.replace(facts, edits=_edits(changes), idle=False)
        yield use, facts


def _tool_facts(tools: Sequence[str]) -> CallFacts:
    """A script is idle only if every tool that it calls is."""
    each = [by_tool_name(tool) for tool in tools]
    return next((facts for facts in each if not facts.idle), each[0])


def _is_first_of_call(use: ToolUse, texts: SessionText) -> bool:
    return (use.position or 0) < len(texts.reply(use.turn_id).calls)


def _edits(changes: Iterable[FileChange]) -> bool:
    return any((c.added or c.removed) and not _UNCHECKED_PATH.match(c.path) for c in changes)


def _command_facts(command: str, use: ToolUse, texts: SessionText) -> CallFacts:
    script = read_script(command)
    if purposes.only_reads(script):
        return CallFacts(idle=True, purposes=purposes.purposes(script))
    edits = purposes.edits_in_place(script) or _edits(command_changes(command))
    check = read_check(command)
    checked = _check_facts(check, command, use, texts) if check.kinds else None
    facts = checked or CallFacts([*purposes.purposes(script), *sorted(check.kinds)])
    return structs.replace(facts, edits=edits)


def _check_facts(check: Check, command: str, use: ToolUse, texts: SessionText) -> CallFacts | None:
    """None where the failure seems to be another step's."""
    kinds = set(check.kinds)
    passed: bool | None = None
    if use.result is None or use.result.outcome in ("denied", "running") or use.invalid:
        pass
    elif use.failed is False and not check.hidden:
        passed = True
    elif use.failed and check.alone and len(kinds) == 1:
        passed = False
    else:
        summary = read_summary(command, texts.output(use))
        if summary.tests_failed and "test" in kinds:
            passed, kinds = False, {"test"}
        elif summary.failed or (use.failed and check.alone):
            passed = False
        elif summary.tests_passed:
            passed = True
        elif use.failed:
            return None
        elif "test" not in kinds and use.failed is False:
            passed = True  # builds and linters say nothing when all is well
    if passed and check.compiles:
        kinds.add("build")
    return CallFacts(is_check=True, passed=passed, purposes=sorted(kinds))
