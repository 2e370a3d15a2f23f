"""Turns effects into the report's figures: in points, with intervals or the reason for none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from analysis.inference import ALPHA, MIN_SESSIONS, Comparison, Design, Effect, Looks, Outcome
from analysis.inference.design import Rows
from analysis.inference.effects import linearised_by_arm, mixture
from analysis.report.model import Difference, Estimate, Rank
from analysis.report.study import Study

NOT_COMPARED = "never drawn beside another arm that has this outcome"


def tidy(value: float) -> float:
    """Without the dust of floating point, or a negative zero."""
    return round(float(value), 10) + 0.0


def difference(
    effect: Effect | None, alpha: float, looks: Looks | None, *, bounded: bool = True
) -> Difference:
    """`alpha` is for the sequential interval, which is left out where `looks` is None."""
    if effect is None:
        return Difference(reason=NOT_COMPARED)
    scale, limit = (100, 100) if bounded else (1, np.inf)
    low, high, sequential_low, sequential_high = (
        None if interval is None else tidy(np.clip(interval[end] * scale, -limit, limit))
        for interval in (effect.fixed(), effect.sequential(alpha, looks) if looks else None)
        for end in (0, 1)
    )
    return Difference(
        difference=tidy(np.clip(effect.value * scale, -limit, limit)),
        low=low,
        high=high,
        sequential_low=sequential_low,
        sequential_high=sequential_high,
        reason=_caveat(effect),
    )


def _caveat(effect: Effect) -> str | None:
    if effect.too_few:
        fewest = min(effect.own, effect.other)
        return f"too few sessions for an interval: {fewest} in an arm, of {MIN_SESSIONS} needed"
    if effect.no_variation:
        return "no variation, so no interval: each arm's sessions all had the same outcome"
    if effect.flat:
        return "no variation in an arm, so the interval is widened for what is not yet seen"
    return None


@dataclass(frozen=True)
class Estimator:
    """Estimates every arm of a design against one baseline."""

    design: Design
    control: int
    baseline: int | None  # None is the average
    looks: Looks | None
    alpha: float  # for each sequential interval
    rows: Rows | None = None  # of the outcomes that it is given

    @classmethod
    def of(cls, study: Study, baseline: int | None) -> "Estimator":
        arms = len(study.design.drawable)
        comparisons = arms if baseline is None and arms > 2 else max(arms - 1, 1)
        looks = None if study.descriptive else study.looks
        return cls(study.design, study.control, baseline, looks, ALPHA / comparisons)

    def within(self, rows: Rows) -> "Estimator":
        return replace(self, design=self.design.take(rows), rows=rows)

    def compare(self, outcome: Outcome) -> Comparison:
        part = outcome if self.rows is None else outcome.take(self.rows)
        return Comparison(self.design, part, self.control)

    def effect(self, comparison: Comparison, arm: int) -> Effect | None:
        if self.baseline is None:
            return comparison.net(arm)
        return comparison.between(arm, self.baseline)

    def differences(self, comparison: Comparison) -> list[Difference]:
        return [
            self.against_baseline(self.effect(comparison, arm), arm, comparison.outcome.bounded)
            for arm in range(self.design.arms)
        ]

    def against_baseline(self, effect: Effect | None, arm: int, bounded: bool) -> Difference:
        if effect and arm == self.baseline:
            always = 0.0 if self.looks else None
            return Difference(
                difference=0.0, low=0.0, high=0.0, sequential_low=always, sequential_high=always
            )
        return difference(effect, self.alpha, self.looks, bounded=bounded)

    def estimates(
        self, outcome: Outcome, *, counted: bool = False, absent: str = "no sessions"
    ) -> list[Estimate]:
        """One for each arm. `absent` is the reason for an arm whose sessions all lack it."""
        comparison = self.compare(outcome)
        outcome, drawn, arms = comparison.outcome, self.design.drawn, self.design.arms
        sizes, counts, having = (
            np.bincount(drawn, amounts, minlength=arms)
            for amounts in (None, outcome.counts, outcome.counts > 0)
        )
        # Plain means would show a gap that is only a trend, once the weights have changed.
        totals, bases = (
            np.bincount(drawn, amounts * self.design.weights, minlength=arms)
            for amounts in (linearised_by_arm(self.design, outcome).values, outcome.counts)
        )
        places = comparison.ranks()
        estimates = []
        for arm, found in enumerate(self.differences(comparison)):
            estimate = _as_estimate(found)
            estimate.n = int(having[arm])
            estimate.denominator = int(counts[arm]) if counted else None
            if estimate.n:
                estimate.mean = _mean(outcome, arm, totals[arm] / bases[arm])
            else:
                estimate.reason = absent if sizes[arm] else "no sessions"
            if place := places.get(arm):
                estimate.rank = Rank(rank=place.rank, best=place.best, worst=place.worst)
            estimates.append(estimate)
        return estimates


def _mean(outcome: Outcome, arm: int, observed: float) -> float:
    if outcome.correction is not None:
        observed += outcome.correction.shifts[arm]
    if outcome.bounded:
        observed = np.clip(observed, 0, 1)
    return tidy(observed * (100 if outcome.bounded else 1))


def _as_estimate(found: Difference) -> Estimate:
    fields = structs.asdict(found)
    return Estimate(net_improvement=fields.pop("difference"), **fields)


def metric_estimates(
    study: Study, estimator: Estimator, outcomes: dict[str, Outcome] | None = None
) -> list[dict[str, Estimate]]:
    """The metrics for each arm, by the study's leading estimator unless given."""
    human = {key for key, metric in study.scores.definitions.items() if metric.human}
    by_arm: list[dict[str, Estimate]] = [{} for _ in range(estimator.design.arms)]
    for metric in study.metrics:
        key, counted = metric.key, metric.conditional_on
        absent = f"no {counted} to count" if counted else "no session has a value for it"
        if key != "composite" and study.scores.definitions[key].pending:
            covered = study.table.lines(key).covered.any()
            absent = "its sessions are waiting" if covered else "no repository covers its sessions"
        if key == "composite":
            absent = "none of its signals was extracted"
        if key in human and not (counted and study.people.read.any()):
            absent = "messages were not read for human signals"
        outcome = outcomes[key] if outcomes else study.headline(key)
        found = estimator.estimates(outcome, counted=bool(counted), absent=absent)
        for row, estimate in zip(by_arm, found, strict=True):
            row[key] = estimate
    return by_arm


def add_raw_and_adjusted(
    study: Study, estimator: Estimator, by_arm: Sequence[dict[str, Estimate]]
) -> None:
    for metric in study.metrics:
        key = metric.key
        for field, outcome in (("raw", study.outcomes[key]), ("adjusted", study.adjusted(key))):
            if outcome is None:
                found = [Difference(reason="too few sessions to adjust") for _ in by_arm]
            else:
                found = estimator.differences(estimator.compare(outcome))
            for row, entry in zip(by_arm, found, strict=True):
                setattr(row[key], field, entry)


def reweighted(study: Study, estimator: Estimator, mix: dict[str, float]) -> list[Estimate]:
    """The composite, had the categories come in the shares of `mix`."""
    outcome, shares = study.headline("composite"), list(mix.values())
    parts = [estimator.within(study.table.categories == name) for name in mix]
    comparisons = [part.compare(outcome) for part in parts]
    plain = [part.estimates(outcome) for part in parts]
    # An average over other arms in each category would be no common baseline.
    uneven = estimator.baseline is None and len({frozenset(c.effects) for c in comparisons}) > 1
    estimates = []
    for arm in range(study.design.arms):
        effects = [estimator.effect(comparison, arm) for comparison in comparisons]
        lacking = [name for name, effect in zip(mix, effects, strict=True) if effect is None]
        if lacking or uneven:
            where = ", ".join(lacking) or "every category for every arm"
            estimates.append(Estimate(reason=f"no sessions to compare in {where}"))
            continue
        mixed = mixture([effect for effect in effects if effect], shares)
        estimate = _as_estimate(estimator.against_baseline(mixed, arm, bounded=True))
        estimate.mean = tidy(np.dot(shares, [found[arm].mean or 0 for found in plain]))
        estimate.n = sum(found[arm].n for found in plain)
        estimates.append(estimate)
    return estimates
