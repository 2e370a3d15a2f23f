"""What one run yields for each method, and how many runs are scored against a target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tea_tasting
from tea_tasting.aggr import Aggregates

from analysis.inference.intervals import fixed_width

HORIZON = "netlift, horizon"


class Run(NamedTuple):
    error: float = math.nan  # the estimate less the truth
    covered: float = math.nan
    width: float = math.nan
    declared: float = math.nan  # a winner or an alarm; a false one unless an effect is planted


def scored(estimate, interval, truth, declared=None):
    """A missing interval counts as a miss."""
    if interval is None:
        return Run(estimate - truth, False, math.nan, bool(declared))
    low, high = interval
    declared = not low <= 0 <= high if declared is None else declared
    return Run(estimate - truth, low <= truth <= high, high - low, declared)


def plain(values, drawn, truth, arm=1):
    """A difference of means, with Welch's standard error."""
    treated, control = values[drawn == arm], values[drawn == 0]
    gap = treated.mean() - control.mean()
    half = fixed_width() * math.sqrt(sum(x.var(ddof=1) / len(x) for x in (treated, control)))
    return scored(gap, (gap - half, gap + half), truth)


def cuped(values, covariate, drawn, truth, arm=1):
    """tea-tasting's difference of means, adjusted by the user's mean before the trial."""
    groups = {a: _aggregates(y=values[drawn == a], x=covariate[drawn == a]) for a in (0, arm)}
    return _scored_result(tea_tasting.Mean("y", "x").analyze(groups, 0, arm), truth)


def ratio_of_means(good, total, drawn, truth):
    groups = {a: _aggregates(y=good[drawn == a], x=total[drawn == a]) for a in (0, 1)}
    return _scored_result(tea_tasting.RatioOfMeans("y", "x").analyze(groups, 0, 1), truth)


def _aggregates(y, x):
    covariance = np.cov(x, y)
    return Aggregates(
        count_=len(y),
        mean_={"x": float(x.mean()), "y": float(y.mean())},
        var_={"x": float(covariance[0, 0]), "y": float(covariance[1, 1])},
        cov_={("x", "y"): float(covariance[0, 1])},
    )


def _scored_result(result, truth):
    interval = result.effect_size_ci_lower, result.effect_size_ci_upper
    return scored(result.effect_size, interval, truth)


class Summary:
    """One method over all runs, in points and per cent; NaN where it does not apply."""

    def __init__(self, runs, slack):
        columns = np.array(runs, dtype=float).T * 100
        self.errors = columns[0]
        self.leeway = slack / math.sqrt(len(runs))  # times a run's standard deviation
        self.bias, self.coverage, self.width, self.declared = (
            math.nan if np.isnan(column).all() else np.nanmean(column) for column in columns
        )
        self.variance = self.errors.var()


@dataclass(frozen=True)
class Target:
    """Met to within Monte Carlo error."""

    text: str
    met: Callable[[dict[str, Summary]], bool]

    def __and__(self, other):
        return Target(
            f"{self.text}, {other.text}", lambda found: self.met(found) and other.met(found)
        )


def share(name, low=0, high=100):
    """It must hold with a horizon too."""

    def within(ours):
        slack = [ours.leeway * math.sqrt(end * (100 - end)) for end in (low, high)]
        return low - slack[0] <= getattr(ours, name) <= high + slack[1]

    def met(found):
        return all(within(found[method]) for method in ("netlift", HORIZON) if method in found)

    if low == high:
        return Target(f"{name} {low}%", met)
    span = f"≤ {high}%" if low == 0 else f"≥ {low}%" if high == 100 else f"{low}–{high}%"
    return Target(f"{name} {span}", met)


def _unbiased(found):
    ours = found["netlift"]
    return abs(ours.bias) <= 0.3 + ours.leeway * math.sqrt(ours.variance)


def variance_at_most(ratio, method):
    def met(found):
        excess = found["netlift"].errors ** 2 - ratio * found[method].errors ** 2
        return excess.mean() <= found[method].leeway * excess.std()

    return Target(f"variance ≤ {ratio:g} of {method}", met)


UNBIASED = Target("bias < 0.3", _unbiased)
CALIBRATED = share("coverage", 93, 97)
COVERS = share("coverage", 93)
FEW_ALARMS = share("declared", high=5)
