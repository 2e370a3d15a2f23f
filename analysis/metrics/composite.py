"""Each metric's outcome in each session, and the composite's."""

from collections.abc import Mapping

import numpy as np

from analysis.inference import Floats, Ints, Outcome
from analysis.metrics.definitions import METRICS, MetricDefinition
from analysis.metrics.table import Table


def usable_weights(weights: Mapping[str, float], *, people: bool) -> dict[str, float]:
    """Rescaled to sum to one, without the human signals unless `people` were read."""
    unread = {metric.key for metric in METRICS if metric.human and not people}
    usable = {key: weight for key, weight in weights.items() if key not in unread}
    return {key: weight / (sum(usable.values()) or 1) for key, weight in usable.items()}


def measure(table: Table, drawn: Ints, weights: Mapping[str, float]) -> dict[str, Outcome]:
    """The metrics, the composite and, as "part:KEY", its signals."""
    outcomes = {metric.key: _outcome(metric, table) for metric in METRICS}
    parts = {key: _part(outcomes[key], drawn, table["ended_on_failure"]) for key in weights}
    composite = Outcome(np.zeros(len(drawn)), np.zeros(len(drawn)))
    if any(weights.values()):
        composite = Outcome(np.sum([w * parts[key].values for key, w in weights.items()], axis=0))
    return outcomes | {"composite": composite} | {f"part:{k}": part for k, part in parts.items()}


def _outcome(metric: MetricDefinition, table: Table) -> Outcome:
    values = np.asarray(metric.value(table), dtype=float)
    counts = metric.out_of(table) if metric.out_of else np.ones(len(values))
    counts = counts * np.isfinite(values) * (table.people.read if metric.human else 1)
    return Outcome(np.clip(np.nan_to_num(values), 0, counts), counts)


def _part(signal: Outcome, drawn: Ints, ended_on_failure: Floats) -> Outcome:
    """A signal as the composite counts it: in every session, and 0 where the last request failed.

    A session that was not read takes the mean of its arm's others, since leaving it out would
    also leave out its tool and request failures.
    """
    read, standing = signal.counts, 1 - ended_on_failure
    totals, counts = (np.bincount(drawn, x * standing) for x in (signal.values, read))
    usual = (totals / np.maximum(counts, 1))[drawn]
    return Outcome(np.where(read > 0, signal.values, usual) * standing)
