import numpy as np
import pytest
from scipy.stats import binomtest

from analysis.audit.accuracy import accuracy, share


def test_counts_each_label_and_each_side():
    sessions = [
        [(["complaint"], ["correction"]), ([], ["complaint"])],
        [(["complaint", "correction"], ["complaint"])],
        [],
    ]
    counts = {
        row.label: [s and (s.hits, s.total) for s in (row.precision, row.recall)]
        for row in accuracy(sessions)
    }
    assert counts["complaint"] == [(1, 2), (1, 2)]
    assert counts["correction"] == [(0, 1), (0, 1)]
    assert counts["negative"] == [(2, 3), (2, 2)]
    assert counts["positive"] == [None, None]


@pytest.mark.parametrize("hits", [0, 150, 200])
def test_one_message_a_session_gives_the_exact_binomial_interval(hits):
    found = share([1] * hits + [0] * (200 - hits), [1] * 200)
    assert (found.low, found.high) == pytest.approx(binomtest(hits, 200).proportion_ci(), abs=1e-3)


def test_one_long_session_is_not_much_evidence():
    assert share([40], [40]).low == pytest.approx(0.025)


def test_covers_the_truth_when_errors_come_by_session():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        totals = rng.geometric(0.2, 40)
        found = share(rng.binomial(totals, rng.beta(0.8, 0.2, 40)).tolist(), totals.tolist())
        covered += found.low <= 0.8 <= found.high
    assert covered >= 925
