"""Adds to each outcome what `netlift git` found of the session's lines."""

from collections.abc import Iterable

from msgspec import msgpack
from sqlalchemy import select

from analysis.trial import SessionOutcome, Work
from proxy.store.log import Log
from proxy.store.schema import TABLES

_decode = msgpack.Decoder(dict[str, Work]).decode


def add_work(log: Log, experiment: str, outcomes: Iterable[SessionOutcome]) -> None:
    repositories, found = TABLES["repositories"].c, TABLES["repository_sessions"].c
    query = select(found.session_id, found.repository, found.counts).where(found.covered)
    sessions = {outcome.session_id: outcome for outcome in outcomes}
    if len(sessions) == 1:
        query = query.where(found.session_id.in_(sessions))
    with log.transaction() as connection:
        # These come first: a run writes a repository's time last, once its counts are in.
        known = dict(connection.execute(select(repositories.id, repositories.known_until)).all())
        rows = connection.execute(query).all() if known else []
    for session_id, repository, data in rows:
        if outcome := sessions.get(session_id):
            work = _decode(data).get(experiment) or Work()
            work.known_until = known.get(repository, 0)
            if other := outcome.work:
                work.counts += other.counts
                work.known_until = min(work.known_until, other.known_until)
            outcome.work = work
    for outcome in sessions.values() if known else ():
        # No run has yet asked whether it is covered.
        if outcome.work is None and outcome.started_at > max(known.values()):
            outcome.work = Work(placed=False)
