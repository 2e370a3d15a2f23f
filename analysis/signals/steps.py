"""What the agent did, call by call, and how reliably."""

from collections import defaultdict, deque
from collections.abc import Container, Sequence

from msgspec import Struct

from analysis.trial import SessionOutcome
from proxy.store.reader import LoggedTurn
from proxy.turn import Action, ToolResult

# So that one runaway loop cannot dominate.
MOST_COMMANDS = 200
MOST_CALLS = 1_000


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
    waiting: dict[tuple[int | None, str], deque[Step]] = defaultdict(deque)
    begun = False
    for logged in turns:
        turn = logged.turn
        works = turn.id in own and turn.kind in ("main", "subagent")
        for arrived in logged.results:
            result = arrived.result
            if asked := waiting.get((arrived.issued_by, result.call_id)):
                step = asked.popleft()
                step.result, step.answered_in = result, turn.id
            # A result that came with the first request is from before the draw.
            elif works and begun and _is_further(arrived.issued_by, result, steps):
                action = Action(result.call_id, result.tool or "")
                steps.append(Step(turn.id, None, action, result, turn.id))
        for position, action in enumerate(logged.actions if works else ()):
            steps.append(Step(turn.id, position, action))
            waiting[turn.id, action.call_id].append(steps[-1])
        begun |= works
    return steps


def _is_further(issued_by: int | None, result: ToolResult, steps: Sequence[Step]) -> bool:
    """Whether a result that no call awaits is a command's, and no repeat of one just counted."""
    recent = (s for s in steps[-20:] if s.result and s.turn_id != issued_by)
    return result.is_command and all(step.action.call_id != result.call_id for step in recent)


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
