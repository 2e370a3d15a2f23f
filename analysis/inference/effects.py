"""An arm's mean, and the effect of one arm against another.

The estimator is augmented inverse-probability weighting, with the weights scaled to sum to one:

    mean(a) = mean of m over eligible sessions + weighted mean of (y - m) over a's sessions

where a session's weight is 1 / p(a) and m is any prediction made from what was known at entry.
The probabilities are logged, not estimated, so a poor m costs precision and adds no bias. With
no m and constant probabilities this is the plain mean, and a contrast has Welch's variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.inference.design import Design, Floats, Ints, Outcome
from analysis.inference.intervals import ALPHA, Looks, fixed_width, two_sided_p

MIN_SESSIONS = 30
UNSEEN_EVENTS = fixed_width() ** 2  # makes the interval about 0 of n as wide as Wilson's
NEGLIGIBLE = 1e-10

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Effect:
    value: float
    # Each session's part in the error, then an entry an arm for variance that no session shows.
    # Sums of effects add these, which carries their covariance along.
    influence: Floats
    sessions: int  # in which the arms could be drawn
    own: int  # of the arm, with this outcome
    other: int  # of the arm that it is compared with
    flat: bool = False  # in some arm, every session had the same outcome
    varies: bool = True  # in some arm, they did not
    joined: float = 0  # the share of all sessions that came before the arms could be drawn
    presence: float = 1  # the share in which they could

    @property
    def error(self) -> float:
        return math.sqrt(self.influence @ self.influence)

    @property
    def too_few(self) -> bool:
        return min(self.own, self.other) < MIN_SESSIONS

    @property
    def no_variation(self) -> bool:
        """Nothing varies, within the arms or between them."""
        return not self.varies and (abs(self.value) < NEGLIGIBLE or self.error < NEGLIGIBLE)

    @property
    def p_value(self) -> float:
        return two_sided_p(self.value / self.error) if self.error else 1.0

    def fixed(self, alpha: float = ALPHA) -> Interval | None:
        """The interval for a single look, or None if the data cannot support one."""
        return None if self.too_few or self.no_variation else self._around(fixed_width(alpha))

    def sequential(self, alpha: float, looks: Looks) -> Interval | None:
        """The interval that holds at every look, or None if the data cannot support one."""
        if self.too_few or self.no_variation:
            return None
        return self._around(looks.width(alpha, self.sessions, self.joined, self.presence))

    def _around(self, errors: float) -> Interval:
        half = errors * self.error
        return self.value - half, self.value + half

    def __sub__(self, base: "Effect") -> "Effect":
        return Effect(
            self.value - base.value,
            self.influence - base.influence,
            min(self.sessions, base.sessions),
            self.own,
            base.own,
            self.flat or base.flat,
            self.varies or base.varies,
            max(self.joined, base.joined),
            min(self.presence, base.presence),
        )


def arm_mean(
    design: Design, outcome: Outcome, arm: int, beside: int | None = None
) -> Effect | None:
    """The arm's mean or rate, had it served every session in which both arms could be drawn."""
    eligible, own, weights = design.sample(arm, arm if beside is None else beside)
    values, unseen_variance = _own_values(outcome, own, weights)
    counts = np.ones(len(own)) if outcome.denominators is None else outcome.denominators[own]
    observed = int(np.count_nonzero(counts))
    if not observed:
        return None
    sessions = int(np.count_nonzero(eligible))
    mean_count = float(weights @ counts)
    value = raw = float(weights @ values) / mean_count
    residuals = values - raw * counts
    flat = bool(np.abs(residuals).max() < NEGLIGIBLE)
    influence = np.zeros(len(design.drawn) + design.arms)
    if outcome.predicted is not None:
        expected = float(outcome.predicted @ eligible) / sessions
        drew = float(weights @ outcome.predicted[own])
        value += (expected - drew) / mean_count
        residuals = residuals - (outcome.predicted[own] - drew)
        influence[: -design.arms] = (
            (outcome.predicted - expected) * eligible / (sessions * mean_count)
        )
    parts = weights * residuals * (math.sqrt(observed / max(observed - 1, 1)) / mean_count)
    influence[own] += parts
    if outcome.bounded:
        event = float(weights @ weights) / mean_count
        floor = _least_variance(raw, event, counts.sum() / observed, observed, flat)
        unseen_variance += max(0.0, floor - float(parts @ parts))
    if outcome.correction is not None:
        value += float(outcome.correction.shifts[arm])
        unseen_variance += outcome.correction.variances[arm]
    influence[len(design.drawn) + arm] = math.sqrt(unseen_variance)
    span = int(eligible.argmax()) / len(eligible), sessions / len(eligible)
    return Effect(value, influence, sessions, observed, observed, flat, not flat, *span)


def _own_values(outcome: Outcome, own: Ints, weights: Floats) -> tuple[Floats, float]:
    """One arm's values, and the variance that rare events in their rates may hide.

    Each rate is linearised again about the arm's own, so that the mean is exactly its total over
    its total, and an arm with longer sessions gains nothing. Too few sessions keep the pooled one.
    """
    values, unseen_variance = outcome.values[own], 0.0
    for term in outcome.rates:
        weight, good, total, pooled = term.take(own)
        if (observed := int(np.count_nonzero(total))) >= MIN_SESSIONS:
            mean_count = float(weights @ total)
            rate = float(weights @ good) / mean_count
            deviations = (good - rate * total) / mean_count
            values = values + weight * (rate + deviations - pooled)
            event, seen = float(weights @ weights) / mean_count, float(weights**2 @ deviations**2)
            floor = _least_variance(rate, event, total.sum() / observed, observed, not seen)
            unseen_variance += weight**2 * max(0.0, floor - seen)
    return values, unseen_variance


def linearised_by_arm(design: Design, outcome: Outcome) -> Outcome:
    """The same outcome as plain values, whose weighted mean in each arm is that arm's."""
    if not outcome.rates:
        return outcome
    values = outcome.values.copy()
    for arm in design.drawable:
        _, own, weights = design.sample(arm, arm)
        values[own] = _own_values(outcome, own, weights)[0]
    return replace(outcome, values=values, rates=())


def _least_variance(mean: float, event: float, size: float, observed: int, flat: bool) -> float:
    """A sample that happens to hold no rare event must not look precise.

    `event` is how far one event moves the mean, and `size` how many a session holds. Where no
    session differs from another, those not yet seen might differ in all their events at once.
    """
    reach = max(mean, 1 - mean) * event
    floor = UNSEEN_EVENTS * reach**2 * (size**2 if flat else size)
    return max(floor, 0.25 / observed) if observed < MIN_SESSIONS else floor


def contrast(design: Design, outcome: Outcome, arm: int, against: int) -> Effect | None:
    """The effect over sessions in which both could be drawn; None if either has none there."""
    first, second = arm_mean(design, outcome, arm, against), arm_mean(design, outcome, against, arm)
    return first - second if first and second else None


def mixture(effects: Sequence[Effect], shares: Sequence[float]) -> Effect:
    """A weighted mean of effects that come from separate sessions."""
    return replace(
        min(effects, key=lambda effect: min(effect.own, effect.other)),
        value=sum(share * effect.value for effect, share in zip(effects, shares, strict=True)),
        influence=np.concatenate([s * e.influence for e, s in zip(effects, shares, strict=True)]),
        sessions=sum(effect.sessions for effect in effects),
        flat=any(effect.flat for effect in effects),
        varies=any(effect.varies for effect in effects),
    )
