"""A session as it happened, with each signal beside what caused it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct, structs

from analysis.signals import steering, tasks
from analysis.signals.cache import Cache
from analysis.signals.derive import NOTES, Derivation, read_messages
from analysis.signals.readers import Readers
from analysis.signals.scope import Scope, follow_up_seconds
from analysis.signals.steps import Step, counted, read_steps
from analysis.signals.tasks import Signal
from analysis.signals.texts import Texts
from proxy.config import Config
from proxy.errors import NetliftError
from proxy.protocols.turn import Kind, ToolOutcome
from proxy.store.log import Log
from proxy.store.reader import LoggedTurn, Session, read_sessions

_SESSIONS_AT_ONCE = 20


class Entry(Struct, frozen=True, kw_only=True):
    role: Literal["person", "assistant", "tool", "error"]
    turn_id: int
    turn: int  # its number in the session, from 1
    kind: Kind
    at: float
    counted: bool  # False outside the experiment or its follow-up, and past the cap on commands
    text: str | None = None  # a tool's command or arguments; None once pruned
    marks: list[str] = []  # what was found in it, ready to show
    signal: Signal | None = None
    tool: str | None = None
    output: str | None = None
    exit_code: int | None = None
    outcome: ToolOutcome | None = None
    failed: bool | None = None


class Transcript(Struct, frozen=True):
    session_id: str
    experiment: str | None
    arm: str | None
    exclusion: str | None
    user: str | None
    client: str | None
    started_at: float
    category: str | None
    difficulty: float | None
    feedback: dict[str, float]
    notes: list[str]
    entries: list[Entry]


def read_transcripts(
    log: Log, config: Config, session_ids: Iterable[str], experiment: str | None = None
) -> Iterator[Transcript]:
    """With the signals of `experiment`, or else of each session's first. Their text is hostile.

    The classifier reads what is new. A judge costs money, so only a report asks it.
    """
    cache, readers = Cache(log), Readers(config)
    sessions = read_sessions(log, session_ids)
    while batch := list(islice(sessions, _SESSIONS_AT_ONCE)):
        shelves = cache.shelves(session.id for session in batch)
        derived = [Derivation(log, _scope(s, config, experiment), shelves[s.id]) for s in batch]
        read_messages(derived, readers, cache)
        cache.commit()
        for session in derived:
            yield _transcript(session, Texts(log, session.scope.session), readers)


def _scope(session: Session, config: Config, experiment: str | None) -> Scope:
    entered = [assignment.experiment for assignment in session.assignments]
    if not entered and not session.turns:
        raise NetliftError(f"no session is called {session.id!r}; `netlift sessions` lists them")
    if experiment is not None and experiment not in entered:
        raise NetliftError(f"session {session.id} is not in the experiment {experiment!r}")
    experiment = experiment or next(iter(entered), None)
    return Scope(session, experiment, follow_up_seconds(config, experiment))


def _transcript(derived: Derivation, texts: Texts, readers: Readers) -> Transcript:
    scope, profile, assignment = derived.scope, derived.profile, derived.scope.assignment
    origin = assignment or scope.session.turns[0].turn
    notes = [NOTES[caveat].format("this session") for caveat in derived.caveats if caveat in NOTES]
    if "no_judge" in derived.caveats:
        notes.append("The judge has not read all of this session yet; `netlift report` asks it.")
    return Transcript(
        session_id=scope.session.id,
        experiment=scope.experiment,
        arm=assignment.arm if assignment else None,
        exclusion=assignment.exclusion if assignment else None,
        user=origin.user_name,
        client=origin.client,
        started_at=scope.started_at,
        category=profile.category if profile else None,
        difficulty=profile.difficulty if profile else None,
        feedback=scope.session.feedback,
        notes=[*readers.problems.values(), *sorted(notes)],
        entries=list(_Entries(derived, texts)),
    )


class _Entries:
    def __init__(self, derived: Derivation, texts: Texts) -> None:
        self._derived, self._scope, self._texts = derived, derived.scope, texts
        turns = self._scope.session.turns
        self._numbers = {logged.turn.id: number for number, logged in enumerate(turns, 1)}
        self._signals = {s.turn_id: s for s in tasks.attribute(self._scope, derived.readings or {})}
        self._counted = {_place(step) for step in counted(derived.steps)}
        self._steps = defaultdict(list)
        for step in read_steps(turns, self._numbers):
            self._steps[step.turn_id].append(step)
        self._steering = self._steering_marks()

    def __iter__(self) -> Iterator[Entry]:
        for logged in self._scope.session.turns:
            turn = logged.turn
            blank = Entry(
                role="assistant",
                turn_id=turn.id,
                turn=self._numbers[turn.id],
                kind=turn.kind,
                at=turn.started_at,
                counted=turn.id in self._scope.own,
            )
            steps = self._steps[turn.id]
            yield from (self._tool(blank, step) for step in steps if step.position is None)
            if logged.human_text is not None:
                yield self._message(blank, logged)
            said = self._texts.reply(turn.id).text if logged.manifest else None
            if said or (turn.ending == "complete" and not logged.actions):
                yield structs.replace(blank, text=said, marks=self._reply_marks(logged))
            yield from (self._tool(blank, step) for step in steps if step.position is not None)
            if turn.ending != "complete":
                status = f", status {turn.status}" if turn.status else ""
                marks = [f"{_words(turn.ending)}{status}"]
                yield structs.replace(
                    blank, role="error", text=turn.error or "", marks=marks, failed=turn.failed
                )

    def _reply_marks(self, logged: LoggedTurn) -> list[str]:
        assignment, turn = self._scope.assignment, logged.turn
        crossed = (
            assignment and turn.id in self._scope.own and turn.arm not in (None, assignment.arm)
        )
        return [f"served by arm {turn.arm}"] if crossed else []

    def _message(self, blank: Entry, logged: LoggedTurn) -> Entry:
        turn_id, derived = logged.turn.id, self._derived
        signal, evidence = self._signals.get(turn_id), derived.evidence.get(turn_id)
        if signal:
            marks = self._signal_marks(signal)
        elif logged is derived.first:
            marks = ["first request"]
        elif turn_id in (derived.readings or {}):
            marks = ["off topic"]
        elif evidence and evidence.follow_up:
            marks = ["not read"]
        else:
            marks = ["not feedback: automatic or repeated"] if evidence and blank.counted else []
        return structs.replace(
            blank,
            role="person",
            text=logged.human_text or None,
            marks=marks,
            signal=signal,
            counted=blank.counted or signal is not None,
        )

    def _signal_marks(self, signal: Signal) -> list[str]:
        reading = signal.reading
        marks = [
            f"{label}: {_words(reading.topic)}" if label == "complaint" and reading.topic else label
            for label in reading.labels
        ]
        marks += ["implicit confirmation"] if signal.confirms == "implicit" else []
        if marks:
            turn = self._numbers[signal.reacts_to]
            marks.append(f"on turn {turn}, task {signal.task}, {signal.stage}")
        return marks + self._steering[signal.turn_id] + ["new task"] * reading.new_task

    def _steering_marks(self) -> dict[int, list[str]]:
        signals = list(self._signals.values())
        marks: dict[int, list[str]] = defaultdict(list)
        staked = steering.at_stake(signals, self._derived.edits)
        for episode in steering.corrections(signals):
            first, rounds = marks[episode.rounds[0].turn_id], len(episode.rounds)
            if episode.settled_in is None:
                first.append("not known to have landed")
            else:
                first.append("landed" if episode.landed else f"took {rounds} rounds")
            if undone := sum(episode.spans(edit.undone_in) for edit, _ in staked):
                first.append(f"accepted edits thrown away: {undone}")
        return marks

    def _tool(self, blank: Entry, step: Step) -> Entry:
        call, result = self._texts.call(step), step.result
        faults = [step.action.fault] if step.action.fault else []
        return structs.replace(
            blank,
            role="tool",
            counted=_place(step) in self._counted,
            text=step.action.command or (call.arguments if call else self._nothing(step)),
            marks=[f"invalid call: {_words(fault)}" for fault in faults]
            + [_words(finding) for finding in self._derived.findings(step)],
            tool=step.action.tool,
            output=self._texts.output(step) or None,
            exit_code=result.exit_code if result else None,
            outcome=result.outcome if result else None,
            failed=step.failed,
        )

    def _nothing(self, step: Step) -> str | None:
        logged = self._scope.session.turns[self._numbers[step.turn_id] - 1]
        return "" if logged.manifest else None


def _place(step: Step) -> tuple[int, int | None, str]:
    return step.turn_id, step.position, step.action.call_id


def _words(name: str) -> str:
    return name.replace("_", " ")
