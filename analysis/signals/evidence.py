"""All that the signals take from a session's text. It holds no text, and so outlives pruning."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from analysis.language.reading import Utterance
from analysis.signals import messages
from analysis.signals.scope import Scope
from analysis.signals.steering import EditFate
from analysis.signals.steps import Step
from proxy.store.log import Log
from proxy.store.reader import read_bodies


class TurnEvidence(Struct, omit_defaults=True):
    follow_up: bool = False  # it brought a message that can be feedback
    findings: dict[int, list[str]] = {}  # by the command's position in the reply
    edits: list[EditFate] = []


Evidence = dict[int, TurnEvidence]  # by turn id; a turn pruned before it was read has none


def gather(
    log: Log, scope: Scope, steps: Sequence[Step], earlier: Mapping[int, TurnEvidence]
) -> tuple[Evidence, dict[int, Utterance]]:
    """The evidence, with `earlier` standing in for pruned turns, and the follow-ups to read."""
    follow_ups = messages.follow_ups(scope)
    bodies = read_bodies(log, scope.session) if follow_ups else {}
    said = {pair[0].turn.id: messages.utterance(*pair, bodies) for pair in follow_ups}
    evidence = {t.turn.id: TurnEvidence(t.turn.id in said) for t in scope.window}
    for turn_id in scope.pruned:
        del evidence[turn_id]
    return evidence | {i: earlier[i] for i in scope.pruned if i in earlier}, said
