"""What imported sessions show, by model, client and activity. It compares nothing."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np

from analysis.inference import Bools
from analysis.metrics.composite import waiting
from analysis.report.estimates import tidy
from analysis.report.groups import MOST_GROUPS, group_of
from analysis.report.model import History, HistoryRow, Notice
from analysis.report.study import Study
from analysis.trial import SessionOutcome

FACETS = ("model", "client", "activity")


def row_of(session: SessionOutcome, by: str) -> str:
    return group_of(session, by) or ("other" if by == "activity" else "unknown")


def describe_history(study: Study) -> History:
    sessions, times = study.table.sessions, study.table["started_at"]
    rows = _Rows(study)
    by = {}
    for facet in FACETS:
        labels = np.array([row_of(session, facet) for session in sessions], dtype=object)
        names = Counter(labels).most_common(MOST_GROUPS)
        by[facet] = [rows.of(name, labels == name) for name, _ in names]
    first, last = (
        datetime.fromtimestamp(end(times), UTC) if sessions else None for end in (min, max)
    )
    return History(
        sessions=len(sessions),
        first=first,
        last=last,
        total=rows.of("all", np.ones(len(sessions), dtype=bool)),
        by=by,
        warnings=[Notice(code=code, message=text) for code, text in study.trial.notes.items()],
    )


class _Rows:
    def __init__(self, study: Study) -> None:
        self._table, self._weights = study.table, study.weights
        self._parts = study.scores.own_parts()
        self._kept = study.uncorrected["kept"]
        late = waiting(study.scores.definitions["kept"], study.table, study.scope.now.timestamp())
        self._settled = (self._kept.counts > 0) & ~late

    def of(self, name: str, rows: Bools) -> HistoryRow:
        table, people = self._table, self._table.people
        reactions, checks = people["reactions"][rows].sum(), table["checks"][rows].sum()
        settled, priced = rows & self._settled, rows & np.isfinite(table["cost_usd"])
        return HistoryRow(
            name=name,
            sessions=int(rows.sum()),
            score=self._score(rows),
            reactions=int(reactions),
            pushback=_ratio(100 * people["pushbacks"][rows].sum(), reactions),
            checks=int(checks),
            failed_checks=_ratio(100 * table["failed_checks"][rows].sum(), checks),
            kept_sessions=int(settled.sum()),
            kept=_ratio(100 * self._kept.values[settled].sum(), settled.sum()),
            priced_sessions=int(priced.sum()),
            per_session_usd=_ratio(table["cost_usd"][priced].sum(), priced.sum()),
        )

    def _score(self, rows: Bools) -> float | None:
        """From totals over totals, as an arm's is."""
        rates = {
            key: part.values[rows].sum() / count
            for key, part in self._parts.items()
            if (count := part.counts[rows].sum())
        }
        total = sum(self._weights[key] * rate for key, rate in rates.items())
        return _ratio(100 * total, sum(self._weights[key] for key in rates))


def _ratio(total: float, count: float) -> float | None:
    return tidy(total / count) if count else None
