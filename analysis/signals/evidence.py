"""All that the signals take from a session's text. It holds no text, and so outlives pruning."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from analysis.signals.commands import session_findings
from analysis.signals.edits import edit_fates
from analysis.signals.scope import Scope
from analysis.signals.steering import EditFate
from analysis.signals.steps import MOST_CALLS, Step, counted
from analysis.signals.texts import Texts


class TurnEvidence(Struct, omit_defaults=True):
    follow_up: bool = False  # it brought a message that can be feedback
    findings: dict[int, list[str]] = {}  # by the command's position in the reply
    edits: list[EditFate] = []


Evidence = dict[int, TurnEvidence]  # by turn id; a turn pruned before it was read has none


def gather(
    scope: Scope,
    steps: Sequence[Step],
    texts: Texts,
    follow_ups: Collection[int],
    earlier: Evidence,
) -> Evidence:
    """`earlier` stands in for the turns that are pruned."""
    evidence = {t.turn.id: TurnEvidence(t.turn.id in follow_ups) for t in scope.window}
    spoke = [logged.turn.id for logged in scope.window if logged.human_text is not None]
    for step, findings in session_findings(counted(steps), texts.output, spoke):
        evidence[step.turn_id].findings[step.position or 0] = findings
    # It takes one message to accept an edit, and another to correct.
    for edit in edit_fates(scope, steps[:MOST_CALLS], texts) if len(follow_ups) > 1 else ():
        evidence[edit.made_in].edits.append(edit)
    for turn_id in scope.pruned:
        del evidence[turn_id]
    return evidence | {turn_id: earlier[turn_id] for turn_id in scope.pruned & earlier.keys()}
