"""One row for each session, with all that is needed to redo the report's sums."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from analysis.inference import Floats
from analysis.inference.effects import linearised_by_arm
from analysis.metrics.table import category_of
from analysis.report.study import Study, describe_metrics

_AT_ENTRY = ("user", "team", "client", "activity", "difficulty", "entry_chars")
_AFTERWARDS = ("turns", "ended_on_failure", "crossed_over", "moved", "cost_usd", "latency_ms")


def session_columns(study: Study) -> dict[str, list[Any]]:
    """Outcomes are as classified, and None is unknown.

    All run from 0 to 1 but a `composite` with rates in it, where a long session counts for more.
    """
    sessions = study.enrolled.sessions
    design = study.design_of(study.enrolled)
    columns: dict[str, list[Any]] = {
        "session_id": [session.session_id for session in sessions],
        "started_at": [datetime.fromtimestamp(session.started_at, UTC) for session in sessions],
        "epoch": [session.epoch for session in sessions],
        "arm": [session.arm for session in sessions],
        "probability": design.probabilities[design.drawn, range(len(sessions))].tolist(),
    }
    for name, probabilities in zip(study.names, design.probabilities, strict=True):
        columns[f"probability:{name}"] = probabilities.tolist()
    for factor in sorted({name for session in sessions for name in session.levels}):
        columns[f"factor:{factor}"] = [session.levels.get(factor) for session in sessions]
    columns["category"] = [category_of(session) for session in sessions]
    for field in (*_AT_ENTRY, *_AFTERWARDS):
        columns[field] = [getattr(session, field) for session in sessions]
    for name, values in _outcomes(study).items():
        recorded = iter(values)
        columns[name] = [next(recorded) if session.turns else None for session in sessions]
    for name in sorted({name for session in sessions for name in session.feedback}):
        columns[f"feedback:{name}"] = [session.feedback.get(name) for session in sessions]
    return columns


def _outcomes(study: Study) -> dict[str, list[float | None]]:
    columns = {}
    for metric in describe_metrics(study.config, study.weights):
        outcome = linearised_by_arm(study.design, study.outcomes[metric.key])
        if metric.conditional_on and metric.key in study.weights:
            rates = outcome.values / np.where(outcome.counts, outcome.counts, 1)
            columns[metric.key] = _known(rates, outcome.counts)
        if metric.conditional_on:
            columns[f"{metric.key}:numerator"] = _known(outcome.values)
            columns[f"{metric.key}:denominator"] = _known(outcome.counts)
        else:
            columns[metric.key] = _known(outcome.values, outcome.counts)
    own = study.scores.own_scores()
    columns["score"] = _known(own.values, own.counts)
    if "composite" in study.predictions:
        columns["composite:adjustment"] = _known(study.predictions["composite"])
    return columns


def _known(values: Floats, counts: Floats | None = None) -> list[float | None]:
    rounded: list[float | None] = values.round(12).tolist()
    if counts is None:
        return rounded
    return [value if count else None for value, count in zip(rounded, counts, strict=True)]
