"""The sessions behind a figure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from analysis.metrics.table import category_of
from analysis.render import wording
from analysis.render.grid import Cell, Grid, cells
from analysis.report.study import Study
from analysis.trial import HumanSignals, SessionOutcome
from proxy.errors import NetliftError

PAGE_SIZE = 50

_SILENCE = HumanSignals()
_TRAITS: dict[str, Callable[[SessionOutcome, HumanSignals], object]] = {
    "no_commands": lambda s, _: s.turns and not s.commands,
    "ended_on_failure": lambda s, _: s.ended_on_failure,
    "moved": lambda s, _: s.moved,
    "recovered": lambda s, _: s.recovered_runs,
    "left_silently": lambda _, human: human.left_silently,
    "corrected": lambda _, human: human.corrections,
    "undid_edits": lambda _, human: human.accepted_edits_discarded,
}
# Whether a session fits the value of each parameter. None of them is the user, by design.
_TESTS: dict[str, Callable[[SessionOutcome, str], object]] = {
    "arm": lambda s, name: s.arm == name,
    "client": lambda s, name: (s.client or "unknown") == name,
    "epoch": lambda s, number: str(s.epoch) == number,
    "week": lambda s, day: _monday(s) == day,
    "factor": lambda s, name: name in s.levels,
    "feedback": lambda s, name: name in s.feedback,
    "topic": lambda s, name: name in (s.human or _SILENCE).complaint_topics,
    "stage": lambda s, name: name in (s.human or _SILENCE).signals_by_stage,
    "finding": lambda s, name: name in s.command_findings,
    "trait": lambda s, name: _TRAITS[name](s, s.human or _SILENCE),
}
PARAMETERS = (*_TESTS, "level", "metric")


@dataclass(frozen=True)
class Selection:
    conditions: list[str]
    total: int
    page: int
    pages: int
    grid: Grid


def _monday(session: SessionOutcome) -> str:
    day = wording.utc(session.started_at).date()
    return str(day - timedelta(days=day.weekday()))


def select(study: Study, query: Mapping[str, str]) -> Selection:
    """Lowest first on a metric or a posted value, and otherwise newest first."""
    metrics = {metric.key: metric for metric in study.metrics}
    for key, known in (("metric", metrics), ("trait", _TRAITS)):
        if key in query and query[key] not in known:
            raise NetliftError(f"there is no {key} {query[key]!r}; use {', '.join(known)}")
    tests = [(test, query[key]) for key, test in _TESTS.items() if key in query]
    found = [
        session
        for session in reversed(study.enrolled.sessions)
        if all(test(session, value) for test, value in tests)
        and ("level" not in query or session.levels.get(query.get("factor", "")) == query["level"])
    ]
    heading, values = _values(study, query)
    by_value = "metric" in query or "feedback" in query
    if by_value:
        found = [session for session in found if session.session_id in values]
        found.sort(key=lambda session: values[session.session_id][0])
    pages = max(1, -(-len(found) // PAGE_SIZE))
    page = min(_page(query), pages)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    rows = [_row(session, values.get(session.session_id)) for session in shown]
    header = cells("Began", "Arm", "Category", "What happened", heading, "Turns", "Cost")
    conditions = [
        f"{key}: {metrics[value].label if key == 'metric' else value}"
        for key in ("category", *PARAMETERS)
        if (value := query.get(key))
    ]
    conditions.append("lowest first" if by_value else "newest first")
    return Selection(conditions, len(found), page, pages, Grid("", header, rows, 4))


def _page(query: Mapping[str, str]) -> int:
    try:
        return max(1, int(query.get("page", "1")))
    except ValueError:
        raise NetliftError("the page must be a whole number") from None


def _values(study: Study, query: Mapping[str, str]) -> tuple[str, dict[str, tuple[float, str]]]:
    """The column's heading, and by session its value and how to write it."""
    sessions = study.table.sessions
    if name := query.get("feedback"):
        posted = {s.session_id: s.feedback[name] for s in sessions if name in s.feedback}
        return name, {key: (value, f"{value:g}") for key, value in posted.items()}
    metric = next(m for m in study.metrics if m.key == query.get("metric", "composite"))
    outcome = study.outcomes[metric.key]
    if outcome.rates:
        outcome = study.scores.own_scores()
    return metric.label, {
        session.session_id: (
            value / count,
            f"{value:.0f} of {count:.0f}" if metric.conditional_on else f"{100 * value:.0f}",
        )
        for session, value, count in zip(sessions, outcome.values, outcome.counts, strict=True)
        if count
    }


def _row(session: SessionOutcome, value: tuple[float, str] | None) -> list[Cell]:
    began = wording.minute(wording.utc(session.started_at))
    return [
        Cell(began, behind={"id": session.session_id}),
        *cells(session.arm, category_of(session), ", ".join(_events(session))),
        *cells(value[1] if value else wording.MISSING, wording.count(session.turns)),
        Cell(wording.dollars(session.cost_usd)),
    ]


def _events(session: SessionOutcome) -> list[str]:
    human = session.human or _SILENCE
    happened = {
        "confirmed": human.confirmed_explicitly,
        "praise": human.praise,
        "complaint": human.complaint,
        "correction": human.correction,
        wording.counted(session.commands_failed, "failed command"): session.commands_failed,
        wording.counted(session.unsafe_commands, "unsafe command"): session.unsafe_commands,
        wording.counted(session.invalid_tool_calls, "invalid call"): session.invalid_tool_calls,
        wording.counted(session.failed_requests, "failed request"): session.failed_requests,
        "ended on a failure": session.ended_on_failure,
        "left for another model": session.moved,
        "crossed over": session.crossed_over,
    }
    return [name for name, count in happened.items() if count]
