from datetime import UTC, date, datetime, timedelta

import pytest

from analysis.window import read_window
from proxy.errors import NetliftError

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("7d", "2026-03-03T12:00Z"),
        (" 1D12H ", "2026-03-09T00:00Z"),
        (timedelta(hours=2), "2026-03-10T10:00Z"),
        ("2026-03-01", "2026-03-01T00:00Z"),
        (date(2026, 3, 1), "2026-03-01T00:00Z"),
        ("2026-03-01 09:30", "2026-03-01T09:30Z"),
        ("2026-03-01t09:30:00z", "2026-03-01T09:30Z"),
        ("2026-03-01T09:30:00+02:00", "2026-03-01T07:30Z"),
    ],
)
def test_ways_to_write_a_start(given, expected):
    assert read_window(given, None, NOW) == (datetime.fromisoformat(expected), None)


def test_one_date_at_both_ends_is_that_day():
    start, end = read_window("2026-03-01", "2026-03-01", NOW)
    assert end - start == timedelta(days=1)


@pytest.mark.parametrize("given", ["7", "", "soon", "03/01/2026", "2026-02-30", "-7d", "9" * 500])
def test_unreadable_times_are_refused(given):
    with pytest.raises(NetliftError, match="cannot read until"):
        read_window(None, given, NOW)


def test_a_backward_window_is_refused():
    with pytest.raises(NetliftError, match="not before"):
        read_window("1d", "7d", NOW)
