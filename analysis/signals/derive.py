"""Derives sessions' signals from their turns and from what was read in them before."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from analysis.language.reading import Reading, TaskProfile
from analysis.signals import evidence, messages, steering, tasks
from analysis.signals.cache import AUDIT, WHOLE_SESSION, Cache, Shelf
from analysis.signals.commands import UNSAFE
from analysis.signals.evidence import Evidence
from analysis.signals.readers import EVIDENCE, Readers, job_of
from analysis.signals.requests import Tariff, count_requests
from analysis.signals.scope import Scope
from analysis.signals.steps import Step, count_steps, counted, read_steps
from analysis.signals.texts import Texts
from analysis.trial import HumanSignals, SessionOutcome
from proxy.store.log import Log

Caveat = Literal[
    "no_classifier",  # it was out of reach, so the next run tries again
    "no_judge",
    "pruned_unread",  # its text was pruned before it was read
    "earlier_reader",  # its text is pruned, so another reader's labels stand
]

NOTES = {
    "pruned_unread": (
        "The text of {} was pruned before it was read. Human signals are missing there, and "
        "commands may count as safe unseen."
    ),
    "earlier_reader": (
        "The text of {} is pruned, so the labels or the category there come from an earlier "
        "classifier, judge or list of categories."
    ),
}


class Derivation:
    """One session. `read_messages` completes it."""

    def __init__(self, log: Log, scope: Scope, shelf: Shelf) -> None:
        self.scope, self.shelf = scope, shelf
        self.steps = read_steps(scope.window, scope.own)
        self.evidence_name = f"{EVIDENCE}{scope.experiment or ''}"
        stored = shelf.get(self.evidence_name, {}).get(WHOLE_SESSION)
        self.earlier = msgspec.msgpack.decode(stored, type=Evidence) if stored else {}
        texts = Texts(log, scope.session)
        self.utterances = messages.utterances(scope, texts)
        self.evidence = evidence.gather(scope, self.steps, texts, self.utterances, self.earlier)
        self.first = messages.first_request(scope)
        self.readings: dict[int, Reading] | None = None  # by turn; None unless all were read
        self.profile: TaskProfile | None = None
        self.caveats: set[Caveat] = set()

    @property
    def edits(self) -> list[steering.EditFate]:
        return [edit for turn in self.evidence.values() for edit in turn.edits]

    def findings(self, step: Step) -> list[str]:
        turn = self.evidence.get(step.turn_id)
        return turn.findings.get(step.position, []) if turn and step.position is not None else []

    def unread(self, reader: str) -> list[int]:
        return [turn for turn in self.utterances if turn not in self.shelf.get(reader, {})]

    def take_readings(self, readers: Readers) -> None:
        scope, reader = self.scope, readers.feedback_version
        missing: Caveat = "no_judge" if readers.judge else "no_classifier"
        if self.first:
            data = self._stored(self.first.turn.id, readers.profile_version, "no_classifier")
            self.profile = msgspec.json.decode(data, type=TaskProfile) if data else None
        follow_ups = [turn_id for turn_id, turn in self.evidence.items() if turn.follow_up]
        found = {turn_id: self._stored(turn_id, reader, missing) for turn_id in follow_ups}
        # A silent session needs no reader, but to count only those would hide every complaint.
        if readers.judge:
            unseen = readers.feedback_is_down and not scope.pruned
        else:
            unseen = not self.profile and (readers.feedback_is_down or self.first is not None)
        if scope.pruned - self.evidence.keys():
            self.caveats.add("pruned_unread")
        elif unseen:
            self.caveats.add("pruned_unread" if scope.pruned else missing)
        elif all(found.values()):
            self.readings = {
                turn_id: msgspec.json.decode(data or b"", type=Reading)
                for turn_id, data in found.items()
            }

    def _stored(self, turn_id: int, reader: str, missing: Caveat) -> bytes | None:
        if data := self.shelf.get(reader, {}).get(turn_id):
            return data
        if turn_id not in self.scope.pruned:
            self.caveats.add(missing)
            return None
        for other in sorted(self.shelf, reverse=True):
            if job_of(other) == job_of(reader) and turn_id in self.shelf[other]:
                self.caveats.add("earlier_reader")
                return self.shelf[other][turn_id]
        self.caveats.add("pruned_unread")
        return None

    def outcome(self, prices: Mapping[str, Tariff]) -> SessionOutcome:
        assignment = self.scope.assignment
        assert assignment is not None
        outcome = SessionOutcome(
            session_id=assignment.session_id,
            started_at=assignment.started_at,
            epoch=assignment.epoch,
            arm=assignment.arm,
            levels=assignment.drawn_levels,
            user=assignment.user_name,
            client=assignment.client,
            entry_chars=assignment.entry_chars,
        )
        if self.profile:
            outcome.category, outcome.difficulty = self.profile.category, self.profile.difficulty
        count_requests(outcome, self.scope, prices)
        steps = counted(self.steps)
        count_steps(outcome, steps)
        findings = [self.findings(step) for step in steps]
        outcome.command_findings = dict(Counter(name for found in findings for name in found))
        outcome.unsafe_commands = sum(any(name in UNSAFE for name in found) for found in findings)
        if self.readings is not None:
            outcome.human = self._human(self.readings)
            outcome.audited = self._audited(self.readings)
        return outcome

    def _human(self, readings: Mapping[int, Reading]) -> HumanSignals:
        signals = tasks.attribute(self.scope, readings)
        human = tasks.summarise(signals)
        steering.count_steering(human, signals, self.edits)
        return human

    def _audited(self, readings: Mapping[int, Reading]) -> HumanSignals | None:
        labels = self.shelf.get(AUDIT, {})
        if not labels.keys() >= {WHOLE_SESSION, *readings}:
            return None
        return self._human(
            {
                turn_id: tasks.relabelled(reading, msgspec.json.decode(labels[turn_id]))
                for turn_id, reading in readings.items()
            }
        )


def read_messages(batch: Sequence[Derivation], readers: Readers, cache: Cache) -> None:
    """Has the classifier read what is new, all at once, and stores all that came from the text."""

    def keep(session: Derivation, turn_id: int, reader: str, data: bytes) -> None:
        if session.shelf.setdefault(reader, {}).get(turn_id) != data:
            session.shelf[reader][turn_id] = data
            cache.put_reading(session.scope.session.id, turn_id, reader, data)

    reader, profiler = readers.feedback_version, readers.profile_version
    follow_ups = [
        (s, turn_id, s.utterances[turn_id]) for s in batch for turn_id in s.unread(reader)
    ]
    requests = [
        (session, first.turn.id, first.human_text)
        for session in batch
        if (first := session.first)
        and first.human_text
        and first.turn.id not in session.shelf.get(profiler, {})
    ]
    readings = readers.read([utterance for *_, utterance in follow_ups])
    profiles = readers.profile([text for *_, text in requests])
    for session, turn_id, utterance in follow_ups if readings else ():
        keep(session, turn_id, reader, msgspec.json.encode(readings[utterance]))
    for session, turn_id, text in requests if profiles else ():
        keep(session, turn_id, profiler, msgspec.json.encode(profiles[text]))
    for session in batch:
        # A shorter follow-up must not lose what a longer one, set again later, would need.
        data = msgspec.msgpack.encode(session.earlier | session.evidence)
        keep(session, WHOLE_SESSION, session.evidence_name, data)
        session.take_readings(readers)
