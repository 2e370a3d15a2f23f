"""Tests of whether the log looks like the randomised trial that it should be."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from analysis.inference.comparison import Comparison
from analysis.inference.design import Design, Floats, Ints, Outcome
from analysis.inference.intervals import two_sided_p

FAILING_P = 0.001
LEAST_EXPECTED = 20  # sessions of a level in an arm, for the normal approximation


def sample_ratio(design: Design, epochs: Ints) -> float:
    """The p-value of the arms' counts against their logged probabilities.

    Exact binomial tests, in each epoch and over them all, with Bonferroni's correction. The first
    see opposite losses that cancel; the second, a small loss spread over many epochs.
    """
    if not len(epochs):
        return 1.0
    _, first, codes, sizes = np.unique(
        epochs, return_index=True, return_inverse=True, return_counts=True
    )
    counts = np.zeros((design.arms, len(sizes)), dtype=np.intp)
    np.add.at(counts, (design.drawn, codes), 1)
    shares = design.probabilities[:, first]
    within = _binomial_p(counts, sizes, shares)
    if len(sizes) == 1:
        return within
    # A binomial at the mean probability is at least as spread out as the true sum.
    overall = _binomial_p(counts.sum(1)[:, None], sizes.sum(), shares @ sizes[:, None] / len(codes))
    return min(1.0, 2 * min(within, overall))


def _binomial_p(counts: Ints, sizes: Ints, shares: Floats) -> float:
    shares = np.clip(shares, 0, 1)
    below, above = special.bdtr(counts, sizes, shares), special.bdtrc(counts - 1, sizes, shares)
    drawable = np.count_nonzero(shares, axis=0)
    tests = np.where(drawable == 2, 1, drawable).sum()  # with two arms, one count says it all
    return min(1.0, float(2 * np.minimum(below, above).min() * max(tests, 1)))


def differs_by_arm(design: Design, outcome: Outcome, control: int) -> float:
    """The p-value of any arm's difference from the average, with Bonferroni's correction."""
    comparison = Comparison(design, outcome, control)
    nets = [net for arm in comparison.effects if (net := comparison.net(arm))]
    tests = 1 if len(nets) == 2 else len(nets)
    return min([1.0, *(net.p_value * tests for net in nets)])


def differs_by_group(comparisons: Sequence[Comparison], control: int) -> float | None:
    """The p-value of Cochran's Q, with each group's effects taken together. None if untestable.

    Groups share no session, so they are independent. Within one, effects share the control.
    """
    arms = np.eye(max((comparison.design.arms for comparison in comparisons), default=0))
    predictors, effects = [], []
    for comparison in (c for c in comparisons if c.anchor == control):
        usable = {a: e for a, e in comparison.effects.items() if a != control and e.fixed()}
        if usable:
            influence = np.array([effect.influence for effect in usable.values()])
            whiten = np.linalg.inv(np.linalg.cholesky(influence @ influence.T))
            predictors.append(whiten @ arms[list(usable)])
            effects.append(whiten @ [effect.value for effect in usable.values()])
    if not effects:
        return None
    x, y = np.concatenate(predictors), np.concatenate(effects)
    common, _, rank, _ = np.linalg.lstsq(x, y, rcond=None)
    freedom = len(y) - rank
    return float(special.chdtrc(freedom, np.sum((y - x @ common) ** 2))) if freedom else None


def imbalance(design: Design, groups: Sequence[Ints], numbers: Sequence[Floats]) -> list[float]:
    """For each covariate, the p-value of its link with the arm drawn; corrected for them all."""
    surprise = (design.drawn == np.arange(design.arms)[:, None]) - design.probabilities
    variance = design.probabilities * (1 - design.probabilities)
    statistics = [_by_level(codes, surprise, variance) for codes in groups]
    statistics += [_by_number(values, surprise, variance) for values in numbers]
    tests = sum(map(len, statistics))
    return [min(1.0, tests * two_sided_p(abs(z).max())) if len(z) else 1.0 for z in statistics]


def _by_level(codes: Ints, surprise: Floats, variance: Floats) -> Floats:
    totals = np.array([np.bincount(codes, row) for row in surprise])
    spreads = np.array([np.bincount(codes, row) for row in variance])
    large = spreads >= LEAST_EXPECTED
    z: Floats = totals[large] / np.sqrt(spreads[large])
    return z if len(np.unique(codes)) > 1 else z[:0]


def _by_number(values: Floats, surprise: Floats, variance: Floats) -> Floats:
    known = np.isfinite(values)
    if not known.any():
        return np.zeros(0)
    centred = np.where(known, values - values[known].mean(), 0)
    spreads = variance @ centred**2
    large = (variance @ known >= LEAST_EXPECTED) & (spreads > 1e-9)
    z: Floats = (surprise @ centred)[large] / np.sqrt(spreads[large])
    return z
