"""Every metric. The composite's weights, the columns, the tables and the dashboard follow.

`netlift serve` checks its config against this module, so it must not load numpy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

from proxy.config import Config
from proxy.errors import NetliftError

if TYPE_CHECKING:
    from analysis.inference import Bools, Floats
    from analysis.metrics.table import Table


@dataclass(frozen=True)
class MetricDefinition:
    """A metric runs from 0 to 1, and more is better."""

    key: str
    label: str
    description: str
    value: Callable[[Table], Floats | Bools]  # in each session; NaN where it has none
    out_of: Callable[[Table], Floats] | None = None  # makes it a rate, of totals over totals
    counts: str | None = None  # what `out_of` counts
    weight: float = 0  # in the composite, unless the config gives another
    human: bool = False  # it rests on reading people's messages


METRICS = [
    MetricDefinition(
        "confirmation",
        "Confirmation",
        "Tasks confirmed; implicit ones count half",
        lambda s: s.people.confirmed / s.people["tasks"].clip(min=1),
        weight=0.30,
        human=True,
    ),
    MetricDefinition(
        "praise",
        "Praise",
        "Sessions with praise",
        lambda s: s.people["praise"],
        weight=0.10,
        human=True,
    ),
    MetricDefinition(
        "complaint",
        "No complaint",
        "Sessions with no complaint",
        lambda s: 1 - s.people["complaint"],
        weight=0.15,
        human=True,
    ),
    MetricDefinition(
        "correction",
        "No correction",
        "Sessions with no correction",
        lambda s: 1 - s.people["correction"],
        weight=0.15,
        human=True,
    ),
    MetricDefinition(
        "clean_tools",
        "Clean tools",
        "Sessions with no invalid call or unmended failure",
        lambda s: (s["invalid_tool_calls"] == 0) & (s["recovered_runs"] >= s["failure_runs"]),
        weight=0.20,
    ),
    MetricDefinition(
        "request_success",
        "Request success",
        "Sessions with no failed main request",
        lambda s: (s["failed_requests"] == 0) & (s["ended_on_failure"] == 0),
        weight=0.10,
    ),
    MetricDefinition(
        "command_reliability",
        "Command reliability",
        "Commands that did not fail",
        lambda s: s["commands_known"] - s["commands_failed"],
        out_of=lambda s: s["commands_known"],
        counts="commands",
    ),
    MetricDefinition(
        "command_recovery",
        "Command recovery",
        "Runs of failures that were mended",
        lambda s: s["recovered_runs"],
        out_of=lambda s: s["failure_runs"],
        counts="runs",
    ),
    MetricDefinition(
        "command_safety",
        "Command safety",
        "Commands with no unsafe pattern",
        lambda s: s["commands"] - s["unsafe_commands"],
        out_of=lambda s: s["commands"],
        counts="commands",
    ),
    MetricDefinition(
        "tool_validity",
        "Tool validity",
        "Well-formed calls to declared tools",
        lambda s: s["tool_calls"] - s["invalid_tool_calls"],
        out_of=lambda s: s["tool_calls"],
        counts="calls",
    ),
    MetricDefinition(
        "steerability",
        "Steerability",
        "Corrections that landed in one round",
        lambda s: s.people["corrections_landed"],
        out_of=lambda s: s.people["corrections"],
        counts="corrections",
        human=True,
    ),
]


def composite_weights(given: dict[str, float], place: str = "composite") -> dict[str, float]:
    """The default weights with the config's laid over them, not yet rescaled."""
    weights = {metric.key: metric.weight for metric in METRICS if metric.weight}
    for key in sorted(given.keys() - weights.keys()):
        (nearest,) = get_close_matches(key.lower(), weights, n=1, cutoff=0)
        raise NetliftError(f"{place}.{key}: unknown key; did you mean {nearest}?")
    if not any((weights | given).values()):
        raise NetliftError(f"{place}: every weight is 0; give one signal a positive weight")
    return weights | given


def check_weights(config: Config) -> None:
    """The proxy, which reads the config, knows no metrics."""
    for name, experiment in config.experiments.items():
        composite_weights(experiment.composite, f"experiments.{name}.composite")
