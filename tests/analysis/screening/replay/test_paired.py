import numpy as np
import pytest
from scipy.stats import binomtest

from analysis.screening.replay.paired import difference, regressions


def alone(worse, better, same):
    return difference(enumerate([-1] * worse + [1] * better + [0] * same))


def simulated(lottery, sessions, loss):
    """Sessions of one to four cases, which a model passes or fails together."""
    changes = 1 * (lottery.random(sessions) < 0.8 - loss) - (lottery.random(sessions) < 0.8)
    sizes = lottery.integers(1, 5, sessions)
    return difference((n, float(changes[n])) for n in range(sessions) for _ in range(sizes[n]))


def test_lone_cases_give_bonett_and_prices_interval_and_the_sign_test():
    found, down, up = alone(12, 3, 35), 13 / 52, 4 / 52
    half = 1.959964 * ((down + up - (up - down) ** 2) / 52) ** 0.5
    assert found[:3] == pytest.approx((-0.18, up - down - half, up - down + half))
    assert found.p_worse == pytest.approx(binomtest(12, 15, alternative="greater").pvalue)


def test_scores_that_never_differ_cost_no_power():
    quiet = [alone(0, 0, 50)] * 12
    assert regressions([alone(6, 0, 44), *quiet]) == [True] + [False] * 12
    assert regressions([alone(5, 0, 45)]) == [False]
    assert regressions([alone(6, 0, 44), alone(20, 20, 10)]) == [False, False]


@pytest.mark.parametrize(("sessions", "loss"), [(20, 0), (100, 0), (100, 0.25)])
def test_coverage_false_alarms_and_power(sessions, loss):
    lottery = np.random.default_rng(1)
    runs = [[simulated(lottery, sessions, loss * (n == 0)) for n in range(5)] for _ in range(400)]
    assert np.mean([run[0].low <= -loss <= run[0].high for run in runs]) >= 0.92
    alarms = np.mean([any(regressions(run)) for run in runs])
    assert alarms > 0.75 if loss else alarms <= 0.025
