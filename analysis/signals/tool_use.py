"""What the agent did, call by call, and how reliably."""

from collections import defaultdict
from collections.abc import Container, Sequence

from msgspec import Struct

from analysis.trial import SessionOutcome
from proxy.protocols.turn import Action, ToolResult
from proxy.store.reader import LoggedTurn

# So that one runaway loop cannot dominate.
MOST_COMMANDS = 200
MOST_CALLS = 1_000

_MOST_PARALLEL = 100


class ToolUse(Struct):
    turn_id: int  # whose reply asked for it
    position: int | None  # among that reply's actions; None if the log holds only its result
    action: Action
    result: ToolResult | None = None
    answered_in: int | None = None  # the turn that brought the result

    @property
    def is_command(self) -> bool:
        unlogged = self.position is None and self.result is not None and self.result.is_command
        return unlogged or self.action.command is not None

    @property
    def invalid(self) -> bool:
        refused = self.result and self.result.outcome in ("unknown_tool", "invalid_arguments")
        return bool(self.action.fault or refused)

    @property
    def failed(self) -> bool | None:
        return self.result.failed if self.result else None


def read_tool_uses(turns: Sequence[LoggedTurn], own: Container[int]) -> list[ToolUse]:
    """The calls that the agent and its sub-agents made in the `own` turns, with their results."""
    uses: list[ToolUse] = []
    by_call: dict[str, list[ToolUse]] = defaultdict(list)
    begun = False
    for logged in turns:
        turn = logged.turn
        works = turn.id in own and turn.kind in ("main", "subagent")
        for arrived in logged.results:
            result, issued_by = arrived.result, arrived.issued_by
            alike = by_call[result.call_id]
            if use := _awaiting(alike, issued_by):
                use.result, use.answered_in = result, turn.id
                continue
            # A script may run commands that its text does not show. But a result that came with
            # the first request is from before the draw, and one with no issuer may be a repeat.
            is_new = issued_by in own if issued_by else begun and not alike
            if works and is_new and result.is_command:
                action = Action(result.call_id, result.tool or "")
                uses.append(ToolUse(turn.id, None, action, result, turn.id))
                alike.append(uses[-1])
        for position, action in enumerate(logged.actions if works else ()):
            uses.append(ToolUse(turn.id, position, action))
            by_call[action.call_id].append(uses[-1])
        begun |= works
    return uses


def _awaiting(alike: Sequence[ToolUse], issued_by: int | None) -> ToolUse | None:
    """Some servers reuse call ids, and a background command answers twice."""
    recent = alike[-_MOST_PARALLEL:]
    issuer = issued_by or (recent[-1].turn_id if recent else None)
    unanswered = (s for s in recent if s.turn_id == issuer and s.result is None)
    running = (s for s in reversed(recent) if s.result and s.result.outcome == "running")
    return next(unanswered, None) or next(running, None)


def within_caps(uses: Sequence[ToolUse]) -> Sequence[ToolUse]:
    commands = [index for index, use in enumerate(uses[:MOST_CALLS]) if use.is_command]
    return uses[: commands[MOST_COMMANDS] if len(commands) > MOST_COMMANDS else MOST_CALLS]


def count_tool_uses(outcome: SessionOutcome, uses: Sequence[ToolUse]) -> None:
    calls = [use for use in uses if use.position is not None]
    outcome.tool_calls = len(calls)
    outcome.invalid_tool_calls = sum(use.invalid for use in calls)
    outcome.commands = sum(use.is_command for use in uses)
    results = [s.result for s in uses if s.result and s.result.is_command][:MOST_COMMANDS]
    outcome.commands_unreadable = sum(result.outcome == "unreadable" for result in results)
    run = 0
    for failed in (result.failed for result in results if result.failed is not None):
        outcome.commands_known += 1
        if failed:
            outcome.commands_failed += 1
            outcome.failure_runs += run == 0
            run += 1
        elif run:
            outcome.recovered_runs += 1
            outcome.recovery_steps += run
            run = 0
