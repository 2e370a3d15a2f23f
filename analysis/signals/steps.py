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


class Step(Struct):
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


def read_steps(turns: Sequence[LoggedTurn], own: Container[int]) -> list[Step]:
    """The calls that the agent and its sub-agents made in the `own` turns, with their results."""
    steps: list[Step] = []
    by_call: dict[str, list[Step]] = defaultdict(list)
    begun = False
    for logged in turns:
        turn = logged.turn
        works = turn.id in own and turn.kind in ("main", "subagent")
        for arrived in logged.results:
            result, issued_by = arrived.result, arrived.issued_by
            alike = by_call[result.call_id]
            if step := _awaiting(alike, issued_by):
                step.result, step.answered_in = result, turn.id
                continue
            # A script may run commands that its text does not show. But a result that came with
            # the first request is from before the draw, and one with no issuer may be a repeat.
            is_new = issued_by in own if issued_by else begun and not alike
            if works and is_new and result.is_command:
                action = Action(result.call_id, result.tool or "")
                steps.append(Step(turn.id, None, action, result, turn.id))
                alike.append(steps[-1])
        for position, action in enumerate(logged.actions if works else ()):
            steps.append(Step(turn.id, position, action))
            by_call[action.call_id].append(steps[-1])
        begun |= works
    return steps


def _awaiting(alike: Sequence[Step], issued_by: int | None) -> Step | None:
    """Some servers reuse call ids, and a background command answers twice."""
    recent = alike[-_MOST_PARALLEL:]
    issuer = issued_by or (recent[-1].turn_id if recent else None)
    unanswered = (s for s in recent if s.turn_id == issuer and s.result is None)
    running = (s for s in reversed(recent) if s.result and s.result.outcome == "running")
    return next(unanswered, None) or next(running, None)


def counted(steps: Sequence[Step]) -> Sequence[Step]:
    commands = [index for index, step in enumerate(steps[:MOST_CALLS]) if step.is_command]
    return steps[: commands[MOST_COMMANDS] if len(commands) > MOST_COMMANDS else MOST_CALLS]


def count_steps(outcome: SessionOutcome, steps: Sequence[Step]) -> None:
    calls = [step for step in steps if step.position is not None]
    outcome.tool_calls = len(calls)
    outcome.invalid_tool_calls = sum(step.invalid for step in calls)
    outcome.commands = sum(step.is_command for step in steps)
    results = [s.result for s in steps if s.result and s.result.is_command][:MOST_COMMANDS]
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
