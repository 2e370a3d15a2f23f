"""A few seeded runs of the monitor's simulations; the benchmark has the rates."""

import numpy as np

from analysis.monitor.drift import find_change
from benchmarks import monitoring


def test_an_arm_ten_points_worse_is_stopped():
    assert all(monitoring.stopped_after(seed) <= 1500 for seed in range(5))


def test_an_arm_that_is_down_is_stopped_unless_all_are():
    assert all(monitoring.failing_stopped_after(seed, 1) <= 40 for seed in range(5))
    assert not any(monitoring.paused_in_shared_outage(seed, 1) for seed in range(2))


def test_identical_arms_pass_ninety_days_in_silence():
    assert not monitoring.false_alarm(0)


def test_drift_seldom_cries_wolf_at_repeated_looks():
    series = np.random.default_rng(1).random((100, 1500)) < np.tile([[0.5], [0.03]], (50, 1))
    alarms = [any(find_change(y[:n] * 1.0, 0.05) for n in range(150, 1500, 50)) for y in series]
    assert np.mean(alarms) <= 0.05


def test_a_planted_drift_is_found():
    assert monitoring.drift_found_after(0, -10) <= 600


def test_adaptive_allocation_spares_sessions_and_still_finds_the_effect():
    """Too few runs to judge coverage, which test_scenarios.py does."""
    fewer, _, bias, width = np.mean([monitoring.adaptive(n, [0, 5]) for n in range(8)], axis=0)
    assert fewer >= 0.3
    error_of_the_mean = width / (2 * 1.96) / np.sqrt(8)
    assert abs(bias) <= 3 * error_of_the_mean
