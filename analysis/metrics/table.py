"""Sessions as columns."""

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter

import numpy as np

from analysis.inference import Bools, Design, Floats, Ints
from analysis.inference.adjustment import FOLDS
from analysis.metrics.definitions import wait_for
from analysis.metrics.work import Lines
from analysis.trial import ENDING_VALUES, HumanSignals, SessionOutcome, TaskEnding
from proxy.config.decision import DecisionRules

UNCATEGORISED = "uncategorised"
PERIODS = 12


class Columns:
    """A field of each record as an array of floats, with NaN for None."""

    def __init__(self, records: Sequence[object]) -> None:
        self._records = records
        self._read: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._read:
            self._read[name] = np.fromiter(
                map(attrgetter(name), self._records), float, len(self._records)
            )
        return self._read[name]


class People(Columns):
    """Human signals as columns. `read` is 0 for a session whose messages were not read."""

    def __init__(self, signals: Sequence[HumanSignals | None]) -> None:
        silence = HumanSignals()
        self._signals = [entry or silence for entry in signals]
        super().__init__(self._signals)
        self.read = np.array([entry is not None for entry in signals], dtype=float)

    @property
    def confirmed(self) -> Floats:
        return self["confirmed_explicitly"] + self["confirmed_implicitly"] / 2

    @property
    def task_success(self) -> Floats:
        endings = (entry.endings or ("no_evidence",) for entry in self._signals)
        return np.array([sum(map(ENDING_VALUES.__getitem__, e)) / len(e) for e in endings])

    def ended(self, *endings: TaskEnding) -> Bools:
        """Whether the session's last task ended in one of these ways."""
        lasts = (entry.endings[-1] if entry.endings else None for entry in self._signals)
        return np.array([last in endings for last in lasts], dtype=bool)


class Table(Columns):
    def __init__(
        self, sessions: Sequence[SessionOutcome], rules: DecisionRules, *, audited: bool = False
    ) -> None:
        """`audited` puts an auditor's labels, where there are any, in the classifier's place."""
        super().__init__(sessions)
        self.sessions, self.rules = sessions, rules
        self._lines: dict[timedelta, Lines] = {}
        self.people: People = People([(audited and s.audited) or s.human for s in sessions])
        self.categories = np.array([category_of(session) for session in sessions], dtype=object)

    def lines(self, metric: str) -> Lines:
        wait = wait_for(self.rules, metric)
        if wait not in self._lines:
            self._lines[wait] = Lines(self.sessions, wait)
        return self._lines[wait]

    @property
    def abandoned(self) -> Bools:
        """The person left for another model without accepting the work."""
        return (self["moved"] > 0) & ~self.people.ended("accepted")

    def posted(self, name: str, missing: float) -> Floats:
        return np.array([s.feedback.get(name, missing) for s in self.sessions], dtype=float)

    def design(
        self, names: Sequence[str], drawn: Iterable[str], shares: Mapping[int, Mapping[str, float]]
    ) -> Design:
        """`shares` holds each epoch's probabilities."""
        position = {name: index for index, name in enumerate(names)}
        numbers, epoch = np.unique(self["epoch"].astype(np.intp), return_inverse=True)
        by_epoch = [[shares.get(n, {}).get(name, 0.0) for n in numbers] for name in names]
        return Design(
            np.array([position[name] for name in drawn], dtype=np.intp),
            np.ascontiguousarray(np.array(by_epoch, dtype=float)[:, epoch]),
        )

    def groups(self) -> dict[str, Ints]:
        """The categorical covariates. Like `numbers`, all were known at entry."""
        return {
            "user": codes(session.user for session in self.sessions),
            "client": codes(session.client for session in self.sessions),
            "category": codes(self.categories),
        }

    def numbers(self) -> dict[str, Floats]:
        return {"difficulty": self["difficulty"], "entry length": np.log1p(self["entry_chars"])}

    def periods(self) -> Ints:
        times = self["started_at"]
        return np.searchsorted(np.sort(times), times) * PERIODS // len(times)

    def folds(self) -> Ints:
        """By id, so that a session keeps its fold as the log grows."""
        hashes = [zlib.crc32(session.session_id.encode()) for session in self.sessions]
        return np.array(hashes, dtype=np.intp) % FOLDS


def category_of(session: SessionOutcome) -> str:
    return session.category or UNCATEGORISED


def codes(labels: Iterable[Hashable]) -> Ints:
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp)
