"""Keeps each session's outcome in step with the log, extracting only what has changed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, func, select

from analysis.progress import progress
from analysis.signals.cache import AUDIT, Cache
from analysis.signals.readers import Readers
from analysis.signals.requests import BilledRequest, arm_prices, billed_requests, session_cost
from analysis.signals.session import NOTES, Caveat, SessionSignals, read_messages
from analysis.signals.turns import CountedTurns, follow_up_seconds
from analysis.signals.work import add_work
from analysis.trial import SessionOutcome
from proxy.config import Config
from proxy.recording import extraction
from proxy.recording.rederive import read_current
from proxy.store.schema import TABLES

# Raise this when a change to this package alters any outcome.
VERSION = 7

_SESSIONS_AT_ONCE = 100
_ROWS_AT_ONCE = 2_000


class _Cached(Struct, array_like=True, gc=False):
    outcome: SessionOutcome
    caveats: tuple[Caveat, ...]
    billed: list[BilledRequest]


_decode = msgspec.msgpack.Decoder(_Cached).decode


class OutcomeLoader:
    """One experiment's outcomes, for one run."""

    def __init__(self, cache: Cache, config: Config, readers: Readers, experiment: str) -> None:
        self._cache, self._log = cache, cache.log
        self._patterns = config.tools.exit_code_patterns
        self._readers, self._experiment = readers, experiment
        self._follow_up = follow_up_seconds(config, experiment)
        self._prices = arm_prices(config, experiment, self._log.latest_epoch(experiment))
        self._caveats: Counter[Caveat] = Counter()
        self.versions = {
            "signals": str(VERSION),
            "tools": extraction.version(self._patterns),
            "feedback": readers.label_version,
        }
        self._settings = _digest((self.versions, readers.profile_version, self._follow_up))

    def load(self, which: ColumnElement[bool]) -> list[SessionOutcome]:
        """Those whose assignment meets the condition, oldest first."""
        current, stale = self._cached(which)
        for session_id in [key for key, cached in current.items() if self._can_mend(cached)]:
            stale.append(session_id)
            del current[session_id]
        if stale:
            current |= self._extract(stale)
        for cached in current.values():
            cached.outcome.cost_usd = session_cost(cached.billed, self._prices)
        self._add_feedback(current)
        add_work(self._log, self._experiment, (cached.outcome for cached in current.values()))
        self._caveats.update(caveat for cached in current.values() for caveat in cached.caveats)
        outcomes = [cached.outcome for cached in current.values()]
        return sorted(outcomes, key=lambda outcome: (outcome.started_at, outcome.session_id))

    @property
    def notes(self) -> dict[str, str]:
        """What a reader of the outcomes that were loaded must be told, by warning code."""
        notes: dict[str, str] = {
            code: NOTES[code].format(f"{count:,} session{'s' * (count > 1)}")
            for code, count in sorted(self._caveats.items())
            if code in NOTES
        }
        return self._readers.problems | notes

    def _can_mend(self, cached: _Cached) -> bool:
        if "no_classifier" in cached.caveats and self._readers.classifier:
            return True
        return "no_judge" in cached.caveats

    def _stamp(self, turns: int, last_turn: int | None, audit: Mapping[int, bytes] | None) -> str:
        audited = _digest(sorted(audit.items())) if audit else ""
        return f"{self._settings} {turns} {last_turn} {audited}"

    def _cached(self, which: ColumnElement[bool]) -> tuple[dict[str, _Cached], list[str]]:
        """The outcomes that still hold, and the ids of the other sessions."""
        assignments, outcomes, turns = (TABLES[n] for n in ("assignments", "outcomes", "turns"))
        readings = TABLES["readings"].c
        session_id = assignments.c.session_id
        own = turns.c.session_id == session_id
        query = (
            select(
                session_id,
                select(func.count()).where(own).scalar_subquery(),
                select(func.max(turns.c.id)).where(own).scalar_subquery(),
                outcomes.c.stamp,
                outcomes.c.data,
            )
            .outerjoin_from(
                assignments,
                outcomes,
                (outcomes.c.session_id == session_id) & (outcomes.c.experiment == self._experiment),
            )
            .where(assignments.c.experiment == self._experiment, which)
            .execution_options(yield_per=_ROWS_AT_ONCE)
        )
        labels = select(readings.session_id, readings.turn_id, readings.data)
        audits: dict[str, dict[int, bytes]] = defaultdict(dict)
        current, stale = {}, []
        with self._log.transaction() as connection:
            for key, turn_id, data in connection.execute(labels.where(readings.reader == AUDIT)):
                audits[key][turn_id] = data
            for key, count, last, stamp, data in connection.execute(query):
                if stamp == self._stamp(count, last, audits.get(key)):
                    current[key] = _decode(data)
                else:
                    stale.append(key)
        return current, stale

    def _extract(self, ids: Sequence[str]) -> dict[str, _Cached]:
        readers, extracted = self._readers, {}
        if readers.judge:
            pending = {
                (session.counted.session.id, turn_id): session.utterances[turn_id]
                for batch in self._batches(ids, "Finding messages")
                for session in batch
                for turn_id in session.unread(readers.label_version)
            }
            readers.ask_judge(pending, self._cache)
        for batch in self._batches(ids, "Extracting signals from sessions"):
            read_messages(batch, readers, self._cache)
            for derived in batch:
                session = derived.counted.session
                billed = billed_requests(derived.counted)
                cached = _Cached(derived.outcome(), tuple(sorted(derived.caveats)), billed)
                last = session.turns[-1].turn.id if session.turns else None
                stamp = self._stamp(len(session.turns), last, derived.saved.get(AUDIT))
                data = msgspec.msgpack.encode(cached)
                self._cache.put_outcome(session.id, self._experiment, stamp, data)
                extracted[session.id] = cached
            self._cache.commit()
        return extracted

    def _batches(self, ids: Sequence[str], label: str) -> Iterator[list[SessionSignals]]:
        with progress(label, len(ids)) as advance:
            for start in range(0, len(ids), _SESSIONS_AT_ONCE):
                batch = ids[start : start + _SESSIONS_AT_ONCE]
                saved_readings = self._cache.saved_readings(batch)
                sessions = (
                    CountedTurns(s, self._experiment, self._follow_up)
                    for s in read_current(self._log, batch, self._patterns)
                )
                # One may have been forgotten since it was listed.
                yield [
                    SessionSignals(self._log, s, saved_readings[s.session.id])
                    for s in sessions
                    if s.assignment
                ]
                advance(len(batch))

    def _add_feedback(self, sessions: Mapping[str, _Cached]) -> None:
        """Whenever it came: a pull request is often merged long after the follow-up."""
        columns = TABLES["feedback"].c
        query = select(columns.session_id, columns.name, columns.value).order_by(columns.name)
        with self._log.transaction() as connection:
            for session_id, name, value in connection.execute(query):
                if cached := sessions.get(session_id):
                    cached.outcome.feedback[name] = value


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
