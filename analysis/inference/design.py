"""What an estimator is given: how the sessions were drawn, and how they turned out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Rows = Bools | Ints | slice


class Sample(NamedTuple):
    """An arm's sessions, standing in for all those in which a pair could be drawn."""

    eligible: Bools
    own: Ints
    weights: Floats  # inverse probabilities that sum to one


@dataclass(frozen=True, eq=False)
class Design:
    drawn: Ints  # the arm of each session
    probabilities: Floats  # arms by sessions, as logged at each draw
    _samples: dict[tuple[int, int], Sample] = field(default_factory=dict, init=False, repr=False)

    @property
    def arms(self) -> int:
        return len(self.probabilities)

    @property
    def drawable(self) -> list[int]:
        """The arms that some session could have drawn."""
        return [arm for arm in range(self.arms) if self.probabilities[arm].any()]

    @cached_property
    def weights(self) -> Floats:
        """Each session's inverse probability of the arm that it drew."""
        own = self.probabilities[self.drawn, np.arange(len(self.drawn))]
        weights: Floats = 1 / np.where(own > 0, own, 1)
        return weights

    def take(self, rows: Rows) -> "Design":
        return Design(self.drawn[rows], np.ascontiguousarray(self.probabilities[:, rows]))

    def sample(self, arm: int, beside: int) -> Sample:
        if (arm, beside) not in self._samples:
            eligible = (self.probabilities[arm] > 0) & (self.probabilities[beside] > 0)
            own = np.flatnonzero(eligible & (self.drawn == arm))
            weights = 1 / self.probabilities[arm, own]
            self._samples[arm, beside] = Sample(eligible, own, weights / weights.sum())
        return self._samples[arm, beside]


class Correction(NamedTuple):
    """What an audit says must be added to each arm's mean, and the variance of that."""

    shifts: Floats
    variances: Floats


class RateTerm(NamedTuple):
    """A rate that is part of an outcome's values."""

    weight: float
    good: Floats
    total: Floats
    linear: Floats  # as it stands in those values: linearised about the rate of all arms

    def take(self, rows: Rows) -> "RateTerm":
        return RateTerm(self.weight, self.good[rows], self.total[rows], self.linear[rows])


@dataclass(frozen=True, eq=False)
class Outcome:
    values: Floats
    denominators: Floats | None = None  # make it a rate; where one is 0, so is the value
    predicted: Floats | None = None  # of `centred`, from entry data and other sessions
    bounded: bool = True  # between 0 and 1
    correction: Correction | None = None
    rates: tuple[RateTerm, ...] = ()

    @classmethod
    def where_known(cls, values: Floats, *, bounded: bool) -> Self:
        """An outcome that only some sessions have; NaN marks the others."""
        known = np.isfinite(values)
        return cls(np.where(known, values, 0), known.astype(float), bounded=bounded)

    @property
    def counts(self) -> Floats:
        return np.ones(len(self.values)) if self.denominators is None else self.denominators

    @property
    def centred(self) -> Floats:
        """What each session adds to, or takes from, the pooled mean or rate."""
        counts = self.counts
        pooled: float = self.values.sum() / (counts.sum() or 1)
        return self.values - pooled * counts

    def take(self, rows: Rows) -> Self:
        return replace(
            self,
            values=self.values[rows],
            denominators=None if self.denominators is None else self.denominators[rows],
            predicted=None if self.predicted is None else self.predicted[rows],
            rates=tuple(rate.take(rows) for rate in self.rates),
        )
