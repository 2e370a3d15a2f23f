"""Reads an experiment's recent requests from the log, and the models that answered them."""

from collections import Counter, namedtuple
from typing import Any

from sqlalchemy import false, func, select

from analysis.monitor.failures import RequestResult
from analysis.monitor.findings import Alert
from analysis.refusals import REFUSED, LoggedRequest, repaired_refusals
from proxy.store.log import Log
from proxy.store.records import first_turn_id_at
from proxy.store.schema import TABLES

LOOK_BACK = 7 * 86400  # seconds; a small team needs days to show a trickle of failures
MOST_REQUESTS = 20_000
SETTLED_AFTER = 30  # replies, from which a new model name is news
_MOST_MODELS = 10  # so that an upstream that names a new model in each reply stays quiet

_turns, _prompts = TABLES["turns"].c, TABLES["prompts"].c
_Request: Any = namedtuple("_Request", list(LoggedRequest.__annotations__))  # type: ignore[misc]


def recent_requests(log: Log, experiment: str, now: float) -> list[RequestResult]:
    """The latest, newest first.

    One that the client gave up on says nothing either way. Nor does a refusal that it repaired
    unseen, or that of a chore, such as a search that the model lacks.
    """
    recent = _turns.id >= first_turn_id_at(now - LOOK_BACK), _turns.experiment == experiment
    query = (
        select(*(_turns[name] for name in LoggedRequest.__annotations__))
        .where(*recent, _turns.arm.is_not(None))
        .order_by(_turns.id.desc())
        .limit(MOST_REQUESTS)
    )
    with log.transaction() as connection:
        # A plain tuple's fields are read ten times as fast as a row's.
        rows: list[Any] = list(map(_Request._make, connection.execute(query).all()))
        read = _turns.id >= rows[-1].id if rows else false()
        refused = select(_turns.session_id).where(*recent, read, _turns.status.in_(REFUSED))
        prompts = select(_prompts.turn_id, _prompts.content).where(_prompts.session_id.in_(refused))
        typed = {row.turn_id: row.content for row in connection.execute(prompts)}
    troubled = {row.session_id for row in rows if row.status in REFUSED}
    repaired = repaired_refusals((r for r in reversed(rows) if r.session_id in troubled), typed)
    requests = [
        RequestResult(
            row.started_at + (row.latency_ms or 0) / 1000,
            row.session_id,
            row.arm,
            _failure(row.ending, row.status),
        )
        for row in rows
        if row.ending != "aborted"
        and row.id not in repaired
        and not (row.status in REFUSED and row.kind == "side")
    ]
    return sorted(requests, key=lambda request: -request.ended_at)


def _failure(ending: str, status: int | None) -> str | None:
    """Never the upstream's own message, which may quote a prompt."""
    if ending == "complete":
        return None
    return f"status {status}" if ending == "error" and (status or 0) >= 300 else ending


def new_served_models(log: Log, experiment: str) -> list[Alert]:
    """Arms whose replies have begun to name another model than they used to."""
    first = func.min(_turns.id)
    query = (
        select(_turns.arm, _turns.served_model, first, func.count())
        .where(_turns.experiment == experiment, _turns.ending == "complete")
        .where(_turns.arm.is_not(None), _turns.served_model.is_not(None))
        .group_by(_turns.arm, _turns.served_model)
        .order_by(first)
    )
    alerts, seen = [], Counter[str]()
    with log.transaction() as connection:
        for arm, model, first_turn, _ in connection.execute(query).all():
            seen[arm] += 1
            if not 1 < seen[arm] <= _MOST_MODELS:
                continue
            earlier = connection.execute(query.where(_turns.arm == arm, _turns.id < first_turn))
            counts = {name: replies for _, name, _, replies in earlier}
            if sum(counts.values()) >= SETTLED_AFTER:
                usual = max(counts, key=counts.__getitem__)
                text = f"arm {arm} is now answered by {model[:100]!r}; it was {usual[:100]!r}"
                alerts.append(Alert("served_model", arm, model[:100], text))
    return alerts
