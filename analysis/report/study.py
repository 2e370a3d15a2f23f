"""The sessions that a report covers, as designs and outcomes that the estimators take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from itertools import compress

import numpy as np

from analysis.inference import MIN_SESSIONS, Bools, Comparison, Design, Floats, Looks, Outcome
from analysis.inference.adjustment import predict
from analysis.inference.audit import correction
from analysis.metrics.composite import Scores, waiting
from analysis.metrics.definitions import composite_weights, metrics_of, wait_for
from analysis.metrics.table import Table, category_of
from analysis.report.model import Metric
from analysis.trial import SessionOutcome, Trial
from proxy.config import Experiment
from proxy.config.decision import DecisionRules

MOST_UNREAD = 0.02  # of an arm's sessions, for human signals to stay in the composite
ADJUST_FROM = 200  # sessions
HEADLINE_ADJUSTED_FROM = 1000
HEADLINE_VARIANCE_RATIO = 0.97


@dataclass(frozen=True)
class Scope:
    """Which sessions count. Only what was known at entry decides it."""

    now: datetime
    since: datetime | None = None
    until: datetime | None = None
    category: str | None = None
    include_open: bool = False
    past_horizon: bool = False  # for guardrails, which go on watching


def closing_time(config: Experiment) -> datetime | None:
    if config.end_date is None:
        return None
    return datetime.combine(config.end_date, time(), UTC) + timedelta(days=1)


class Study:
    """`outcomes` holds the metrics and, as "part:KEY", the composite's signals."""

    def __init__(self, trial: Trial, config: Experiment, scope: Scope) -> None:
        self.trial, self.config, self.scope = trial, config, scope
        self.names = _arm_names(trial, config)
        self.control = self.names.index(config.control)
        began = Table(self._began(), config)
        self.wait, unfinished = self._waits(began)
        self._unfinished = unfinished
        self.open = int(unfinished.sum())
        cutoff = (scope.now - config.follow_up).timestamp()
        self.waiting = int(np.sum(unfinished & (began["started_at"] <= cutoff)))
        long_ago = (scope.now - max(self.wait, wait_for(config, "kept"))).timestamp() - 86400
        self.overdue = int(np.sum(began.lines("kept").pending & (began["started_at"] < long_ago)))
        self.enrolled = began
        if self.open and not scope.include_open:
            self.enrolled = Table(list(compress(began.sessions, ~unfinished)), config)
        # With no turn on record nothing is known of a session, and "no failure" would be false.
        recorded = [session for session in self.enrolled.sessions if session.turns]
        whole = len(recorded) == len(self.enrolled.sessions)
        self.table = self.enrolled if whole else Table(recorded, config)
        self.design = self.design_of(self.table)
        self.people = self.table.people
        self.scores = self._scores(self.table)
        self.weights, self.uncorrected = self.scores.weights, self.scores.outcomes
        self.metrics = describe_metrics(config, self.weights, with_code=trial.has_repositories)
        self.outcomes = self.corrected(self.design)

    def _began(self) -> list[SessionOutcome]:
        scope = self.scope
        start = scope.since.timestamp() if scope.since else -np.inf
        ends = [end.timestamp() for end in (scope.until, closing_time(self.config)) if end]
        end = min(ends, default=np.inf)
        horizon = None if scope.past_horizon else self.config.max_sessions
        return [
            session
            for session in self.trial.sessions[:horizon]
            if start <= session.started_at < end and scope.category in (None, category_of(session))
        ]

    def _waits(self, began: Table) -> tuple[timedelta, Bools]:
        """The longest wait, and the sessions still in their follow-up or in any signal's wait."""
        config, now = self.config, self.scope.now.timestamp()
        weights = composite_weights(config)
        weighted = [metric for metric in metrics_of(config) if weights.get(metric.key)]
        unfinished = began["started_at"] > now - config.follow_up.total_seconds()
        for metric in weighted:
            unfinished |= waiting(metric, began, now)
        return max(config.follow_up, *(wait_for(config, m.key) for m in weighted)), unfinished

    def _scores(self, table: Table) -> Scores:
        now = None if self.scope.include_open else self.scope.now.timestamp()
        return Scores(table, self.design.drawn, people=self.reads_people, now=now)

    @cached_property
    def ended(self) -> bool:
        """Whether the horizon or the end date is reached, and every session before it counts."""
        closes, scope, horizon = closing_time(self.config), self.scope, self.config.max_sessions
        if horizon and len(self._unfinished) >= horizon and not self._unfinished[:horizon].any():
            return True
        if closes is None or self.open:
            return False
        return scope.now >= closes + self.config.follow_up and (scope.until or closes) >= closes

    @cached_property
    def looks(self) -> Looks:
        horizon, counted = self.config.max_sessions, len(self.enrolled.sessions)
        if horizon is None:
            return Looks(self.config.planned_sessions)
        progress = 1 if self.ended else min(counted, horizon - 1) / horizon
        return Looks(self.config.planned_sessions, progress)

    def design_of(self, table: Table) -> Design:
        shares = {epoch.number: epoch.arms.probabilities for epoch in self.trial.epochs}
        return table.design(self.names, (session.arm for session in table.sessions), shares)

    @cached_property
    def descriptive(self) -> bool:
        """Whether the scope leaves out the experiment's start, or all but one category."""
        since, sessions = self.scope.since, self.trial.sessions
        cut = since is not None and any(s.started_at < since.timestamp() for s in sessions)
        return cut or self.scope.category is not None

    @cached_property
    def reads_people(self) -> bool:
        """Whether enough of every arm was read for human signals to be in the composite."""
        sizes = np.bincount(self.design.drawn)
        unread = np.bincount(self.design.drawn, 1 - self.people.read)
        return bool(np.all(unread <= MOST_UNREAD * sizes))

    @cached_property
    def audited(self) -> list[int]:
        return [row for row, s in enumerate(self.table.sessions) if s.audited and s.human]

    @cached_property
    def audit_corrects(self) -> bool:
        sizes = Counter(self.design.drawn[self.audited])
        return self.config.audit_correction and sum(n >= MIN_SESSIONS for n in sizes.values()) > 1

    def corrected(self, design: Design) -> dict[str, Outcome]:
        """The outcomes, with the classifier's error in each of the design's arms taken out."""
        if not self.audit_corrects:
            return self.uncorrected
        rows = np.array(self.audited)
        labelled = self._scores(Table(self.table.sessions, self.config, audited=True)).outcomes
        keys = [key for key, metric in self.scores.definitions.items() if metric.human]
        human = {key: self.weights[key] for key in keys if key in self.weights}
        reaches = dict.fromkeys([*keys, *(f"part:{key}" for key in human)], 1.0)
        if any(human.values()):
            reaches["composite"] = max(human.values())
        outcomes, sample = dict(self.uncorrected), design.take(rows)
        for key, reach in reaches.items():
            found = correction(sample, outcomes[key].take(rows), labelled[key].take(rows), reach)
            outcomes[key] = replace(outcomes[key], correction=found)
        return outcomes

    @cached_property
    def predictions(self) -> dict[str, Floats]:
        table = self.table
        if len(table.sessions) < ADJUST_FROM:
            return {}
        adaptive = any(epoch.overrides.weights for epoch in self.trial.epochs)
        predicted = predict(
            np.column_stack([outcome.centred for outcome in self.uncorrected.values()]),
            self.design.drawn,
            [*table.groups().values(), table.periods()],
            list(table.numbers().values()),
            folds=None if adaptive else table.folds(),
        )
        return dict(zip(self.uncorrected, np.ascontiguousarray(predicted.T), strict=True))

    def adjusted(self, key: str, outcome: Outcome | None = None) -> Outcome | None:
        if key not in self.predictions:
            return None
        return replace(outcome or self.outcomes[key], predicted=self.predictions[key])

    @cached_property
    def variance_ratio(self) -> float | None:
        """How much of the composite's variance within arms is left after adjustment."""
        if not self.predictions:
            return None
        values, drawn = self.outcomes["composite"].values, self.design.drawn
        sizes = np.maximum(np.bincount(drawn), 1)
        raw, adjusted = (
            float(np.sum((y - (np.bincount(drawn, y) / sizes)[drawn]) ** 2))
            for y in (values, values - self.predictions["composite"])
        )
        return adjusted / raw if raw > 1e-9 else None

    @cached_property
    def adjusts(self) -> bool:
        """The raw figure can be checked by hand, so it leads unless adjusting buys precision."""
        large = len(self.table.sessions) >= HEADLINE_ADJUSTED_FROM
        ratio = self.variance_ratio
        return large and ratio is not None and ratio <= HEADLINE_VARIANCE_RATIO

    def headline(self, key: str) -> Outcome:
        return (self.adjusted(key) if self.adjusts else None) or self.outcomes[key]

    def compare(self, outcome: Outcome) -> Comparison:
        return Comparison(self.design, outcome, self.control)

    @cached_property
    def composite(self) -> Comparison:
        """The comparison on which the verdict rests."""
        return self.compare(self.headline("composite"))

    @cached_property
    def categories(self) -> list[str]:
        """Largest first."""
        return [name for name, _ in Counter(self.table.categories).most_common()]

    @cached_property
    def sessions_per_day(self) -> float | None:
        """Over the last four weeks; None until the log spans an hour."""
        times = np.array([session.started_at for session in self.trial.sessions])
        if not len(times) or np.ptp(times) < 3600:
            return None
        now = max(self.scope.now.timestamp(), times.max())
        days = min(28, max(1, (now - times.min()) / 86400))
        return float(np.count_nonzero(times >= now - days * 86400) / days) or None

    def live(self, arm: int) -> bool:
        epochs = self.trial.epochs
        return bool(epochs and epochs[-1].arms.probabilities.get(self.names[arm]))


def describe_metrics(
    rules: DecisionRules, weights: dict[str, float], *, with_code: bool = True
) -> list[Metric]:
    """In display order, as the report lists them."""
    about = "The weighted signals" + "; 0 if the last request failed" * (rules.score == 1)
    return [Metric(key="composite", label="Composite", description=about, weight=0.0)] + [
        Metric(
            key=metric.key,
            label=metric.label,
            description=metric.description,
            conditional_on=metric.counts,
            weight=round(weights.get(metric.key, 0.0), 10),
        )
        for metric in metrics_of(rules)
        if with_code or not metric.pending or metric.key in rules.composite
    ]


def _arm_names(trial: Trial, config: Experiment) -> Sequence[str]:
    """In the config's order, after those that have left it."""
    logged = [name for epoch in trial.epochs for name in epoch.arms.probabilities]
    logged += sorted({session.arm for session in trial.sessions})
    return [*dict.fromkeys(name for name in logged if name not in config.arms), *config.arms]
