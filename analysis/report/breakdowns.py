"""The result taken apart: by time, by pair, by factor and by posted feedback."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations, pairwise

import numpy as np

from analysis.inference import ALPHA, MIN_SESSIONS, Looks, Outcome
from analysis.report.estimates import Estimator, difference, metric_estimates
from analysis.report.model import ArmReport, FactorReport, Generation, Level, Metric, Pair, Point
from analysis.report.study import Study

TIMELINE_POINTS = 24
MOST_WEEKS = 104
MOST_FEEDBACK_METRICS = 20
WEEK = 7 * 86400
FIRST_MONDAY = 4 * 86400  # of Unix time


def add_trends(study: Study, estimator: Estimator, arms: Sequence[ArmReport]) -> None:
    times, outcome = study.table["started_at"], study.headline("composite")
    if not len(times):
        return
    # Looks at equal counts of sessions suit a burst of traffic as well as a year of it.
    points = min(TIMELINE_POINTS, max(1, len(times) // MIN_SESSIONS))
    for end in np.unique(np.quantile(times, np.arange(1, points + 1) / points, method="higher")):
        looks = estimator.looks and estimator.looks.earlier(float(np.mean(times <= end)))
        found = replace(estimator, looks=looks).within(times <= end).estimates(outcome)
        for arm, estimate in zip(arms, found, strict=True):
            arm.timeline.append(Point(start=_utc(times.min()), end=_utc(end), estimate=estimate))
    mondays = times - (times - FIRST_MONDAY) % WEEK
    for monday in np.unique(mondays.round())[-MOST_WEEKS:]:
        week = replace(estimator, looks=None).within(mondays.round() == monday)
        for arm, estimate in zip(arms, week.estimates(outcome), strict=True):
            arm.weekly.append(Point(start=_utc(monday), end=_utc(monday + WEEK), estimate=estimate))


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def pairs(study: Study, alpha: float, looks: Looks | None) -> list[Pair]:
    found = []
    for against, arm in combinations(range(len(study.names)), 2):
        effect, through_control = study.composite.pair(arm, against)
        found.append(
            Pair(
                arm=study.names[arm],
                against=study.names[against],
                effect=difference(effect, alpha, looks),
                through_control=through_control,
            )
        )
    return found


def generations(arms: Sequence[ArmReport], all_pairs: Sequence[Pair]) -> list[Generation]:
    by_names = {(pair.arm, pair.against): pair for pair in all_pairs}
    found = []
    for family in dict.fromkeys(arm.family for arm in arms if arm.family):
        for older, newer in pairwise(arm.name for arm in arms if arm.family == family):
            pair = by_names[newer, older]
            found.append(
                Generation(
                    family=family,
                    arm=newer,
                    against=older,
                    effect=pair.effect,
                    through_control=pair.through_control,
                )
            )
    return found


def factors(study: Study, looks: Looks | None) -> list[FactorReport]:
    """Each factor's levels against its control, averaged over the arms and the other factors."""
    latest = {name: f for epoch in study.trial.epochs for name, f in epoch.factors.items()}
    comparisons = sum(len(factor.definitions) - 1 for factor in latest.values())
    reports = []
    for name, factor in latest.items():
        rows = np.flatnonzero([name in session.levels for session in study.table.sessions])
        levels = list(factor.definitions)
        shares = {
            e.number: e.factors[name].probabilities for e in study.trial.epochs if name in e.factors
        }
        drawn = (session.levels.get(name, factor.control) for session in study.table.sessions)
        design, control = study.table.design(levels, drawn, shares), levels.index(factor.control)
        outcomes = study.corrected(design)
        if study.adjusts:
            outcomes = {key: study.adjusted(key, found) or found for key, found in outcomes.items()}
        alpha = ALPHA / max(1, comparisons)
        estimator = Estimator(design, control, control, looks, alpha).within(rows)
        sizes = np.bincount(estimator.design.drawn, minlength=len(levels))
        estimates = metric_estimates(study, estimator, outcomes)
        found = [
            Level(name=level, sessions=int(size), metrics=metrics)
            for level, size, metrics in zip(levels, sizes, estimates, strict=True)
        ]
        reports.append(FactorReport(name=name, control=factor.control, levels=found))
    return reports


def add_feedback(study: Study, estimator: Estimator, arms: Sequence[ArmReport]) -> list[Metric]:
    sessions = study.table.sessions
    names = Counter(name for session in sessions for name in session.feedback)
    metrics = []
    for name, _ in names.most_common(MOST_FEEDBACK_METRICS):
        values = np.array([session.feedback.get(name, np.nan) for session in sessions], dtype=float)
        values[np.abs(values) > 1e100] = np.nan  # their squares would overflow
        bounded = not np.any((values < 0) | (values > 1))
        outcome = Outcome.where_known(values, bounded=bounded)
        found = estimator.estimates(outcome, counted=True, absent="no value was posted")
        for arm, estimate in zip(arms, found, strict=True):
            arm.feedback[name] = estimate
        metrics.append(
            Metric(
                key=name,
                label=name,
                description="The mean of the values posted as feedback",
                conditional_on="sessions with a value",
                unit="points" if bounded else "value",
            )
        )
    return metrics
