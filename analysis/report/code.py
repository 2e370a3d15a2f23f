"""Kept code by arm, and the checks on whether its figures compare."""

import numpy as np

from analysis.inference import Bools, Outcome
from analysis.inference.checks import FAILING_P, differs_by_arm
from analysis.metrics.composite import waiting
from analysis.metrics.definitions import composite_weights
from analysis.report.estimates import tidy
from analysis.report.model import Check, Code
from analysis.report.study import Study
from analysis.report.verdict import LEAST_PRICED

NOTABLE_UNFOLLOWED = 0.2


def describe_code(study: Study, rows: Bools) -> Code | None:
    lines, costs = study.table.lines("kept"), study.table["cost_usd"]
    if not (study.trial.has_repositories and lines.covered.any()):
        return None
    counted = rows & (study.uncorrected["kept"].counts > 0)
    priced = counted & np.isfinite(costs)
    spent = costs[priced].sum() if priced.sum() >= LEAST_PRICED * counted.sum() else 0
    return Code(
        covered_sessions=int(lines.covered[rows].sum()),
        waiting_sessions=int(_waiting(study)[rows].sum()),
        edits=int(lines.edits[rows].sum()),
        unfollowed_edits=int(lines.unfollowed[rows].sum()),
        lines=int(lines.left[counted].sum()),
        kept_lines=int(lines.kept[counted].sum()),
        kept_lines_per_usd=tidy(lines.kept[priced].sum() / spent) if spent else None,
    )


def _waiting(study: Study) -> Bools:
    late = waiting(study.scores.definitions["kept"], study.table, study.scope.now.timestamp())
    return late & study.table.lines("kept").covered & (not study.scope.include_open)


def code_checks(study: Study) -> list[Check]:
    lines = study.table.lines("kept")
    stale = _stale_clone(study)
    if not lines.covered.any():
        return stale
    covered = Outcome(lines.covered.astype(float))
    uneven = differs_by_arm(study.design, covered, study.control) < FAILING_P
    coverage = f"A repository covers {lines.covered.mean():.0%} of sessions"
    if uneven:
        coverage += ", but more of one arm's than another's, so committed and kept may be biased."
    else:
        coverage += f", evenly by arm. Of those, {_waiting(study).sum():,} are waiting."
    share = lines.unfollowed.sum() / max(lines.edits.sum(), 1)
    unfollowed = f"The lines of {share:.1%} of edits could not be followed"
    edits = Outcome(lines.unfollowed, lines.edits)
    lopsided = differs_by_arm(study.design, edits, study.control) < FAILING_P
    if lopsided:
        unfollowed += ", more in one arm than another, so committed and kept may be biased"
    return [
        _check("repository_coverage", "Repository coverage", coverage, uneven),
        _check(
            "unfollowed_edits",
            "Unfollowed edits",
            f"{unfollowed}.",
            lopsided or share > NOTABLE_UNFOLLOWED,
        ),
        *stale,
    ]


def _stale_clone(study: Study) -> list[Check]:
    """Sessions that wait on nothing but a newer reading of the repository."""
    if not study.overdue:
        return []
    weighted = any(composite_weights(study.config).get(key) for key in ("committed", "kept"))
    fate = "count" if weighted else "get their shares of committed and kept code"
    message = (
        f"{study.overdue:,} sessions are over a day past their wait, and {fate} only once their "
        "repository is read again. Run `git fetch` in the clone, then `netlift git`."
    )
    return [_check("stale_repository", "Repository", message, True)]


def _check(code: str, label: str, message: str, warns: bool) -> Check:
    return Check(code=code, label=label, status="warning" if warns else "ok", message=message)
