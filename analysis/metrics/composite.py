"""Each metric's outcome in each session, and the composite's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from analysis.inference import MIN_SESSIONS, Bools, Floats, Ints, Outcome
from analysis.inference.design import RateTerm
from analysis.metrics.definitions import MetricDefinition, composite_weights, metrics_of, wait_for
from analysis.metrics.table import Table
from analysis.trial import SessionOutcome
from proxy.config.decision import DecisionRules

# A rate that fewer sessions than this have counts for less in proportion. At full weight, the
# noise of a handful of sessions would drown what all the others show.
FULL_WEIGHT_FROM = 0.25


class Scores:
    """`outcomes` holds the metrics, the composite and, as "part:KEY", the composite's signals."""

    def __init__(
        self,
        table: Table,
        drawn: Ints | None = None,
        *,
        people: bool | None = None,
        now: float | None = None,
    ) -> None:
        """`people` is whether human signals count. With `now`, no metric counts before its wait."""
        self._table = table
        self._drawn = np.zeros(len(table.sessions), dtype=np.intp) if drawn is None else drawn
        self.definitions = {metric.key: metric for metric in metrics_of(table.rules)}
        self.outcomes = {key: _outcome(m, table, now) for key, m in self.definitions.items()}
        people = bool(table.people.read.any()) if people is None else people
        given = composite_weights(table.rules)
        self._given = {key: weight for key, weight in given.items() if self._usable(key, people)}
        earned = {key: weight * self._reach(key) for key, weight in self._given.items()}
        self.weights = {key: weight / (sum(earned.values()) or 1) for key, weight in earned.items()}
        parts = {key: self._part(self.definitions[key]) for key in self.weights}
        self.outcomes["composite"] = _weighted(parts, self.weights, len(self._drawn))
        self.outcomes |= {f"part:{key}": part for key, part in parts.items()}

    def _usable(self, key: str, people: bool) -> bool:
        metric = self.definitions[key]
        if metric.human:
            return people
        return bool(metric.out_of or self.outcomes[key].counts.any() or not len(self._drawn))

    def _reach(self, key: str) -> float:
        """The share of its weight that a signal gets."""
        if not (self.definitions[key].out_of and len(self._drawn)):
            return 1
        return min(1, float(np.mean(self.outcomes[key].counts > 0)) / FULL_WEIGHT_FROM)

    def _part(self, metric: MetricDefinition) -> Outcome:
        """A signal as the composite counts it: with a value in every session."""
        signal = self.outcomes[metric.key]
        if metric.out_of:
            return _linearised(signal)
        known, standing = signal.counts, self._standing(metric)
        # An unread session takes its arm's mean, as leaving it out would leave out its failures
        # too. One that a metric does not cover takes the mean of all, which favours no arm.
        groups = self._drawn if metric.human else np.zeros_like(self._drawn)
        totals, counts = (np.bincount(groups, x * standing) for x in (signal.values, known))
        usual = (totals / np.maximum(counts, 1))[groups]
        return Outcome(np.where(known > 0, signal.values, usual) * standing)

    def _standing(self, metric: MetricDefinition) -> Floats:
        """The first composite's own signals are 0 where the last request failed."""
        first = self._table.rules.score == metric.score == 1 and metric.weight > 0
        return 1 - self._table["ended_on_failure"] * first

    def own_parts(self) -> dict[str, Outcome]:
        """The weighted signals by each session's own counts, with nothing taken from others."""
        return {
            key: Outcome(signal.values * self._standing(self.definitions[key]), signal.counts)
            for key, signal in self.outcomes.items()
            if self._given.get(key)
        }

    def own_scores(self) -> Outcome:
        """From 0 to 1: the weighted mean of those signals that the session has."""
        totals, weights = np.zeros((2, len(self._drawn)))
        for key, part in self.own_parts().items():
            totals += self._given[key] * part.values / np.where(part.counts, part.counts, 1)
            weights += self._given[key] * (part.counts > 0)
        return Outcome(totals / np.where(weights, weights, 1), (weights > 0).astype(float))


class ScorePart(NamedTuple):
    key: str
    label: str
    weight: float  # among the parts that the session has
    good: float
    total: float


class SessionScore(NamedTuple):
    value: float | None
    parts: list[ScorePart]


def session_score(session: SessionOutcome, rules: DecisionRules) -> SessionScore:
    """One session by itself, as in the `score` column of `netlift outcomes`."""
    scores = Scores(Table([session], rules))
    own = {key: part for key, part in scores.own_parts().items() if part.counts[0]}
    if not own or not session.turns:
        return SessionScore(None, [])
    whole = sum(scores.weights[key] for key in own)
    parts = [
        ScorePart(
            key,
            scores.definitions[key].label,
            scores.weights[key] / whole,
            part.values.item(),
            part.counts.item(),
        )
        for key, part in own.items()
    ]
    return SessionScore(scores.own_scores().values.item(), parts)


def composite_values(sessions: Sequence[SessionOutcome], rules: DecisionRules) -> Floats:
    """Each session's part in the composite of them all, which is their mean."""
    return Scores(Table(sessions, rules)).outcomes["composite"].values


def waiting(metric: MetricDefinition, table: Table, now: float) -> Bools:
    """The sessions for which the metric may yet change."""
    wait = wait_for(table.rules, metric.key).total_seconds()
    early = (table["started_at"] > now - wait) & (wait > 0)
    return early | metric.pending(table) if metric.pending else early


def _outcome(metric: MetricDefinition, table: Table, now: float | None) -> Outcome:
    values = np.asarray(metric.value(table), dtype=float)
    counts = metric.out_of(table) if metric.out_of else np.ones(len(values))
    counts = counts * np.isfinite(values) * (table.people.read if metric.human else 1)
    if now is not None:
        counts = counts * ~waiting(metric, table, now)
    return Outcome(np.clip(np.nan_to_num(values), 0, counts), counts)


def _linearised(rate: Outcome) -> Outcome:
    """Values whose mean is the rate of totals over totals (Budylin and others, 2018)."""
    total, having = rate.counts.sum(), np.count_nonzero(rate.counts)
    if not having:
        return Outcome(np.zeros(len(rate.values)))  # it has no weight
    usual_count = total / len(rate.values)
    if having < MIN_SESSIONS:
        usual_count = max(usual_count, 1)
    pooled, deviations = rate.values.sum() / total, rate.centred / usual_count
    linear = pooled + deviations
    return Outcome(linear, rates=(RateTerm(1, rate.values, rate.counts, linear),))


def _weighted(parts: Mapping[str, Outcome], weights: Mapping[str, float], size: int) -> Outcome:
    if not any(weights.values()):
        return Outcome(np.zeros(size), np.zeros(size))
    return Outcome(
        np.sum([weight * parts[key].values for key, weight in weights.items()], axis=0),
        rates=tuple(
            rate._replace(weight=weight * rate.weight)
            for key, weight in weights.items()
            for rate in parts[key].rates
            if weight
        ),
    )
