"""The sessions behind a figure."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from datetime import timedelta

from analysis.dashboard.view import check_name
from analysis.metrics.table import category_of
from analysis.render import wording
from analysis.render.grid import Cell, Grid, cells
from analysis.report.groups import shown_groups
from analysis.report.history import FACETS, row_of
from analysis.report.study import Study
from analysis.trial import HumanSignals, SessionOutcome
from proxy.errors import NetliftError

PAGE_SIZE = 50
_PROMPT_CHARACTERS = 90

_SILENCE = HumanSignals()
_TRAITS: dict[str, Callable[[SessionOutcome, HumanSignals], object]] = {
    "no_commands": lambda s, _: s.turns and not s.commands,
    "ended_on_failure": lambda s, _: s.ended_on_failure,
    "moved": lambda s, _: s.moved,
    "pushback": lambda _, human: human.pushbacks,
    "failed_checks": lambda s, _: s.failed_checks,
    "recovered": lambda s, _: s.recovered_runs,
    "left_silently": lambda _, human: human.left_silently,
    "corrected": lambda _, human: human.corrections,
    "undid_edits": lambda _, human: human.accepted_edits_discarded,
}
# Whether a session fits the value of each parameter. None of them is the user, by design.
_TESTS: dict[str, Callable[[SessionOutcome, str], object]] = {
    "arm": lambda s, name: s.arm == name,
    "model": lambda s, name: row_of(s, "model") == name,
    "client": lambda s, name: row_of(s, "client") == name,
    "activity": lambda s, name: row_of(s, "activity") == name,
    "team": lambda s, name: s.team == name,
    "epoch": lambda s, number: str(s.epoch) == number,
    "week": lambda s, day: _monday(s) == day,
    "factor": lambda s, name: name in s.levels,
    "feedback": lambda s, name: name in s.feedback,
    "topic": lambda s, name: name in (s.human or _SILENCE).complaint_topics,
    "stage": lambda s, name: name in (s.human or _SILENCE).signals_by_stage,
    "finding": lambda s, name: name in s.command_findings,
    "trait": lambda s, name: _TRAITS[name](s, s.human or _SILENCE),
}
PARAMETERS = (*_TESTS, "level", "metric", "search")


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


def select(
    study: Study,
    query: Mapping[str, str],
    found_ids: Container[str] | None = None,
    first_prompts: Callable[[list[str]], Mapping[str, str | None]] = dict.fromkeys,
) -> Selection:
    """Lowest first on a metric or a posted value, and otherwise newest first.

    `found_ids` are the results of a search.
    """
    metrics = {metric.key: metric for metric in study.metrics}
    for key, known in _known_values(study, query).items():
        if key in query:
            check_name(key, query[key], known)
    found = matching(study, query, found_ids)
    heading, values = _values(study, query)
    by_value = "metric" in query or "feedback" in query
    if by_value:
        found.sort(key=lambda session: values[session.session_id][0])
    pages = max(1, -(-len(found) // PAGE_SIZE))
    page = min(_page(query), pages)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    prompts = first_prompts([session.session_id for session in shown])
    origin = {key: query[key] for key in (*PARAMETERS, "page") if key in query}
    rows = [_row(s, values.get(s.session_id), prompts[s.session_id], origin) for s in shown]
    header = cells(
        "Session",
        "Arm" if study.trial.epochs else "Model",
        heading,
        "First prompt",
        "What happened",
        "Turns",
        "Cost",
    )
    conditions = [
        f"{key}: {metrics[value].label if key == 'metric' else value}"
        for key in ("category", *PARAMETERS)
        if (value := query.get(key))
    ]
    conditions.append("lowest first" if by_value else "newest first")
    return Selection(conditions, len(found), page, pages, Grid("", header, rows, 5))


def matching(
    study: Study, query: Mapping[str, str], found_ids: Container[str] | None
) -> list[SessionOutcome]:
    """Newest first."""
    tests = [(test, query[key]) for key, test in _TESTS.items() if key in query]
    measured = _values(study, query)[1] if "metric" in query else None
    return [
        session
        for session in reversed(study.enrolled.sessions)
        if all(test(session, value) for test, value in tests)
        and ("level" not in query or session.levels.get(query.get("factor", "")) == query["level"])
        and all(ids is None or session.session_id in ids for ids in (found_ids, measured))
    ]


def _known_values(study: Study, query: Mapping[str, str]) -> dict[str, Collection[str]]:
    sessions = study.trial.sessions
    factors = [item for epoch in study.trial.epochs for item in epoch.factors.items()]
    levels = (factor.definitions for name, factor in factors if name == query.get("factor"))
    return {
        "metric": [metric.key for metric in study.metrics],
        "trait": _TRAITS,
        "arm": study.names,
        **{by: sorted({row_of(s, by) for s in sessions}) for by in FACETS if by in query},
        "team": shown_groups(study, "team") if "team" in query else (),
        "category": sorted({category_of(session) for session in sessions}),
        "feedback": sorted({name for session in sessions for name in session.feedback}),
        "factor": dict(factors),
        "level": sorted({level for definitions in levels for level in definitions}),
    }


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
    # A session's part in a rate is no figure to show for it.
    own = metric.key == "composite" and study.config.score > 1
    outcome = study.scores.own_scores() if own else study.outcomes[metric.key]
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


def _row(
    session: SessionOutcome,
    value: tuple[float, str] | None,
    prompt: str | None,
    origin: Mapping[str, str],
) -> list[Cell]:
    """The link carries the list's own conditions, so that the transcript can lead back."""
    began = wording.minute(wording.utc(session.started_at))
    return [
        Cell(session.session_id[:8], began, behind={**origin, "id": session.session_id}),
        *cells(session.model or session.arm, value[1] if value else wording.MISSING),
        Cell(_opening(prompt), category_of(session)),
        *cells(", ".join(_events(session)), wording.count(session.turns)),
        Cell(wording.dollars(session.cost_usd)),
    ]


def _opening(prompt: str | None) -> str:
    words = " ".join((prompt or "").split())
    return words[:_PROMPT_CHARACTERS] + "…" * (len(words) > _PROMPT_CHARACTERS) or wording.MISSING


def _events(session: SessionOutcome) -> list[str]:
    human = session.human or _SILENCE
    happened = {
        "confirmed": human.confirmed_explicitly,
        "praise": human.praise,
        wording.counted(human.pushbacks, "pushback"): human.pushbacks,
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
