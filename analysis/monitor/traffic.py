"""Reads an experiment's recent requests from the log, and the models that answered them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from analysis.monitor.failures import RequestResult
from analysis.monitor.findings import Alert
from analysis.refusals import REFUSED, LoggedRequest, repaired_refusals
from proxy.store.log import Log
from proxy.store.records import first_turn_id_at
from proxy.store.schema import TABLES

LOOK_BACK = 7 * 86400  # seconds; a small team needs days to show a trickle of failures
MOST_REQUESTS = 20_000
SETTLED_AFTER = 30  # replies, from which a new model name is news

_turns, _prompts = TABLES["turns"].c, TABLES["prompts"].c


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
        rows: Sequence[Any] = connection.execute(query).all()
        refused = select(_turns.session_id).where(*recent, _turns.status.in_(REFUSED))
        prompts = select(_prompts.turn_id, _prompts.content).where(_prompts.session_id.in_(refused))
        typed = {row.turn_id: row.content for row in connection.execute(prompts)}
    repaired = repaired_refusals(reversed(rows), typed)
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
    query = (
        select(_turns.arm, _turns.served_model)
        .where(_turns.experiment == experiment, _turns.ending == "complete")
        .where(_turns.arm.is_not(None), _turns.served_model.is_not(None))
        .order_by(_turns.id)
    )
    alerts = []
    seen: dict[str, dict[str, int]] = {}
    with log.transaction() as connection:
        for arm, model in connection.execute(query.execution_options(yield_per=10_000)):
            counts = seen.setdefault(arm, {})
            # The second test keeps an upstream that names a new model in each reply quiet.
            if model not in counts and len(counts) < 10 and sum(counts.values()) >= SETTLED_AFTER:
                usual = max(counts, key=counts.__getitem__)
                text = f"arm {arm} is now answered by {model[:100]!r}; it was {usual[:100]!r}"
                alerts.append(Alert("served_model", arm, model[:100], text))
            counts[model] = counts.get(model, 0) + 1
    return alerts
