"""The composite within each client, team, category or activity."""

from collections import Counter
from itertools import compress
from typing import get_args

import numpy as np

from analysis.inference import ALPHA, Bools
from analysis.inference.checks import differs_by_group
from analysis.metrics.table import category_of
from analysis.report.estimates import Estimator
from analysis.report.model import Facet, Group, Groups
from analysis.report.study import Study
from analysis.trial import SessionOutcome
from proxy.errors import NetliftError

MOST_GROUPS = 50
FEWEST_PEOPLE = 3
MOST_FROM_ONE_PERSON = 0.9  # of a team's sessions

_PLURALS = {"client": "clients", "team": "teams", "category": "categories"}


def group_of(session: SessionOutcome, by: str) -> str | None:
    if by == "category":
        return category_of(session)
    name: str | None = getattr(session, by)
    return name or ("unknown" if by == "client" else None)


def shown_groups(study: Study, by: Facet) -> dict[str, Bools]:
    """The sessions of each, largest first."""
    labels = np.array([group_of(session, by) for session in study.table.sessions], dtype=object)
    groups = {n: labels == n for n, _ in Counter(filter(None, labels)).most_common(MOST_GROUPS)}
    return {n: rows for n, rows in groups.items() if by != "team" or _hides_its_people(study, rows)}


def within_groups(study: Study, estimator: Estimator, by: Facet) -> Groups:
    if by not in get_args(Facet):
        raise NetliftError(f"cannot group by {by!r}; use {', '.join(get_args(Facet))}")
    sessions, outcome = study.table.sessions, study.headline("composite")
    groups, comparisons = [], []
    for name, rows in shown_groups(study, by).items():
        part = estimator.within(rows)
        arms = dict(zip(study.names, part.estimates(outcome), strict=True))
        groups.append(Group(name=name, sessions=int(rows.sum()), arms=arms))
        comparisons.append(part.compare(outcome))
    p_value = differs_by_group(comparisons, study.composite.anchor)
    hidden = len(sessions) - sum(group.sessions for group in groups)
    return Groups(
        by=by,
        groups=groups,
        hidden_sessions=hidden,
        p_value=None if p_value is None else float(f"{p_value:.3g}"),
        sentence=_finding(by, p_value) + _left_out(by, hidden),
    )


def _hides_its_people(study: Study, rows: Bools) -> bool:
    people = Counter(session.user for session in compress(study.table.sessions, rows))
    named = len(people.keys() - {None})
    return named >= FEWEST_PEOPLE and max(people.values()) <= MOST_FROM_ONE_PERSON * rows.sum()


def _finding(by: Facet, p_value: float | None) -> str:
    groups = _PLURALS.get(by, "activities")
    if p_value is None:
        return f"Too few {groups} have enough sessions to test whether they differ."
    p = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    if p_value < ALPHA:
        return f"The gaps between the arms differ among {groups} ({p}, for a single look)."
    return f"The {groups} differ no more than chance explains ({p}), so go by the overall result."


def _left_out(by: Facet, sessions: int) -> str:
    why = f"with no {by}" + ", or in a team too small to hide one person" * (by == "team")
    return f" Not shown: {sessions:,} sessions {why}." if sessions else ""
