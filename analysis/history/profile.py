"""What imported history can say: the mix of tasks, signal rates and the inputs to a plan.

Nobody drew its models at random, so it describes the team's work and compares nothing.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from analysis.history.importing.storing import IMPORTED, UNDATED
from analysis.inference import MIN_SESSIONS
from analysis.metrics.composite import Scores
from analysis.metrics.table import Table
from analysis.report.describe import count_activities
from analysis.report.study import describe_metrics
from analysis.signals import load_unenrolled
from analysis.trial import SessionOutcome
from proxy.config import Config
from proxy.config.decision import DecisionRules
from proxy.store.log import Log

_DAY = 86400
_PACE_DAYS = 28


class Rate(Struct):
    percent: float | None  # higher is better; None if there was nothing to count
    n: int  # sessions, or what the metric counts


class Profile(Struct, kw_only=True):
    observational: bool = True
    sessions: int
    tasks: dict[str, int]  # category -> sessions, largest first
    activities: dict[str, int]  # the same, for coding work
    rates: dict[str, Rate]  # by the report's metric keys
    sd: float | None  # of the composite, in points
    sessions_per_day: float | None
    notes: list[str]


def read_profile(config: Config, rules: DecisionRules) -> Profile | None:
    """None if nothing was imported."""
    with Log(config.storage.url) as log:
        sessions, notes = load_unenrolled(log, config, IMPORTED)
    if not sessions:
        return None
    table = Table(sessions, rules)
    scores = Scores(table)
    outcomes, composite = scores.outcomes, scores.outcomes["composite"]
    rates = {}
    for metric in describe_metrics(rules, scores.weights):
        good, count = outcomes[metric.key].values.sum(), outcomes[metric.key].counts.sum()
        rates[metric.key] = Rate(round(float(100 * good / count), 1) if count else None, int(count))
    enough = len(sessions) > MIN_SESSIONS
    return Profile(
        sessions=len(sessions),
        tasks=dict(Counter(table.categories.tolist()).most_common()),
        activities=count_activities(sessions),
        rates=rates,
        sd=(round(100 * float(composite.values.std(ddof=1)), 2) or None) if enough else None,
        sessions_per_day=_pace(sessions),
        notes=list(notes.values()),
    )


def _pace(sessions: Sequence[SessionOutcome]) -> float | None:
    """Over the last four weeks of the history. A file's own date says nothing of the pace."""
    times = np.array([s.started_at for s in sessions if s.levels != UNDATED])
    if len(times) < len(sessions) / 2 or np.ptp(times) < _DAY:
        return None
    days = min(_PACE_DAYS, float(np.ptp(times)) / _DAY)
    return round(int(np.count_nonzero(times > times.max() - days * _DAY)) / days, 2)
