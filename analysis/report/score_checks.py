"""Checks on what the composite rests on. They only warn."""

from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np

from analysis.inference import Outcome
from analysis.inference.checks import FAILING_P, differs_by_arm
from analysis.metrics.composite import FULL_WEIGHT_FROM
from analysis.metrics.definitions import POSTED, composite_weights
from analysis.report.model import Check
from analysis.report.study import Study


def score_checks(study: Study) -> list[Check]:
    if not study.table.sessions:
        return []
    problems = {
        ("unverified_outcomes", "Evidence of success"): _unverified(study),
        ("posted_outcomes", "Posted outcomes"): _posted(study),
        ("signal_coverage", "Signal coverage"): _coverage(study),
    }
    return [
        Check(code=code, label=label, status="warning", message=message)
        for (code, label), found in problems.items()
        if (message := " ".join(found))
    ]


def _unverified(study: Study) -> Iterator[str]:
    judged = study.table["had_person"] + study.people["reactions"] > 0
    judged |= [bool(session.feedback) for session in study.table.sessions]
    for key, weight in study.weights.items():
        if weight and study.scores.definitions[key].pending:
            judged |= study.uncorrected[key].counts > 0
    if study.config.score > 1 and judged.mean() < 0.5:
        yield (
            f"{1 - judged.mean():.0%} of sessions have neither a person nor a posted outcome, so "
            "the score cannot tell solved from unsolved. Post each session's result, such as "
            "tests_passed, to /v1/feedback, and give it a weight: "
            f'composite = {{ "{POSTED}tests_passed" = 1 }}.'
        )


def _posted(study: Study) -> Iterator[str]:
    for key in (key for key in study.weights if key.startswith(POSTED)):
        name = key.removeprefix(POSTED)
        values = study.table.posted(name, np.nan)
        if np.isnan(values).all():
            names = {name for session in study.trial.sessions for name in session.feedback}
            hints = (f" Did you mean {n}?" for n in get_close_matches(name, names - {name}, n=1))
            yield f"The composite weighs {name}, which no counted session has.{''.join(hints)}"
        elif outside := np.count_nonzero((values < 0) | (values > 1)):
            yield (
                f"{outside:,} values of {name} lie outside 0 to 1, and count as the nearer end. "
                "Post it on that scale."
            )


def _coverage(study: Study) -> Iterator[str]:
    for key, weight in composite_weights(study.config).items():
        metric, having = study.scores.definitions[key], study.uncorrected[key].counts > 0
        if not weight or (metric.human and not study.reads_people):
            continue
        share = f"{having.mean():.0%} of sessions"
        if not study.weights.get(key):
            yield f"No session has a value for {key}, so the other signals are rescaled."
        elif metric.out_of:
            if having.mean() < FULL_WEIGHT_FROM:
                yield f"{share} have {metric.counts} for {key}, so it gets less weight."
        elif not metric.human and not having.all():
            if (
                differs_by_arm(study.design, Outcome(having.astype(float)), study.control)
                < FAILING_P
            ):
                yield f"{key} covers more of one arm's sessions than another's, which may bias it."
            elif having.mean() < 0.5:
                yield f"{key} covers {share}; the others take its mean, which narrows any gap."
