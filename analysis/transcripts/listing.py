"""Lists sessions, from the log alone."""

from collections.abc import Container
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Select, exists, func, null, select

from proxy.errors import NetliftError
from proxy.store.log import Log
from proxy.store.reader import Session, read_sessions
from proxy.store.schema import TABLES


class ListedSession(NamedTuple):
    session_id: str
    experiment: str | None
    arm: str | None
    exclusion: str | None
    user: str | None
    client: str | None
    started_at: float
    turns: int
    first_prompt: str | None  # empty once pruned


def list_sessions(
    log: Log,
    *,
    experiment: str | None,
    arm: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    among: Container[str] | None = None,
) -> list[ListedSession]:
    """The newest first, once for each experiment that a session entered."""
    found = _assigned().union_all(_unclaimed()).subquery()
    query = select(found).order_by(found.c.started_at.desc(), found.c.session_id)
    for column, wanted in (("experiment", experiment), ("arm", arm)):
        if wanted is not None:
            _check_name(log, column, wanted)
            query = query.where(found.c[column] == wanted)
    if since:
        query = query.where(found.c.started_at >= since.timestamp())
    if until:
        query = query.where(found.c.started_at < until.timestamp())
    with log.transaction() as connection:
        every = connection.execute(query.limit(limit) if among is None else query).all()
    rows = list(islice((row for row in every if among is None or row.session_id in among), limit))
    summaries = {
        session.id: (len(session.turns), _first_prompt(session))
        for session in read_sessions(log, dict.fromkeys(row.session_id for row in rows))
    }
    return [ListedSession._make((*row, *summaries[row.session_id])) for row in rows]


def first_prompts(log: Log, ids: list[str]) -> dict[str, str | None]:
    return {session.id: _first_prompt(session) for session in read_sessions(log, ids)}


def _first_prompt(session: Session) -> str | None:
    prompt = next((t.human_text for t in session.turns if t.human_text is not None), None)
    return prompt and prompt[:200]


def _assigned() -> Select[Any]:
    names = ("session_id", "experiment", "arm", "exclusion", "user_name", "client", "started_at")
    return select(*(TABLES["assignments"].c[name] for name in names))


def _unclaimed() -> Select[Any]:
    """A client's own request, as for a title, is no session."""
    turns = TABLES["turns"].c
    assigned = exists().where(TABLES["assignments"].c.session_id == turns.session_id)
    firsts = (func.min(column) for column in (turns.user_name, turns.client, turns.started_at))
    query = select(turns.session_id, null(), null(), null(), *firsts)
    return query.where(~assigned, turns.kind != "side").group_by(turns.session_id)


def _check_name(log: Log, column: str, wanted: str) -> None:
    """A misspelt name must not look like a lack of traffic."""
    with log.transaction() as connection:
        known = sorted(connection.scalars(select(TABLES["assignments"].c[column]).distinct()))
    if known and wanted not in known:
        raise NetliftError(
            f"no session has the {column} {wanted!r}; the log has {', '.join(known)}"
        )
