"""Whether corrections land, and whether accepted work survives them."""

import math
from collections.abc import Sequence

from msgspec import Struct

from analysis.signals.tasks import Signal
from analysis.trial import HumanSignals


class EditFate(Struct, frozen=True, array_like=True):
    made_in: int  # turn ids
    undone_in: int | None


class Correction(Struct):
    """A correction, and every message after it that still finds fault."""

    rounds: list[Signal]
    settled_in: int | None = None  # the turn of the first message that finds none

    @property
    def landed(self) -> bool:
        """Silence does not show that it did."""
        return len(self.rounds) == 1 and self.settled_in is not None

    def spans(self, turn_id: int | None) -> bool:
        return self.rounds[0].turn_id <= (turn_id or 0) < (self.settled_in or math.inf)


def corrections(signals: Sequence[Signal]) -> list[Correction]:
    found: list[Correction] = []
    for signal in signals:
        if found and found[-1].settled_in is None:
            if signal.finds_fault:
                found[-1].rounds.append(signal)
            else:
                found[-1].settled_in = signal.turn_id
        elif "correction" in signal.reading.labels:
            found.append(Correction([signal]))
    return found


def at_stake(signals: Sequence[Signal], edits: Sequence[EditFate]) -> list[tuple[EditFate, bool]]:
    """The accepted edits that still stood when a correction came, and whether one undid them."""
    episodes = corrections(signals)
    staked = []
    for edit in edits:
        accepted = next((s for s in signals if s.confirms and s.reacts_to >= edit.made_in), None)
        begins = (episode.rounds[0].turn_id for episode in episodes)
        if accepted and any(accepted.turn_id < at <= (edit.undone_in or math.inf) for at in begins):
            staked.append((edit, any(episode.spans(edit.undone_in) for episode in episodes)))
    return staked


def count_steering(
    human: HumanSignals, signals: Sequence[Signal], edits: Sequence[EditFate]
) -> None:
    episodes, staked = corrections(signals), at_stake(signals, edits)
    human.corrections = len(episodes)
    human.corrections_landed = sum(episode.landed for episode in episodes)
    human.correction_rounds = sum(len(episode.rounds) for episode in episodes)
    human.accepted_edits = len(staked)
    human.accepted_edits_discarded = sum(discarded for _, discarded in staked)
