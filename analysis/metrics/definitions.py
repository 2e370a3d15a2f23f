"""Every metric. The composite's weights, the columns, the tables and the dashboard follow.

`netlift serve` checks its config against this module, so it must not load numpy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from typing import TYPE_CHECKING

from proxy.config import Config
from proxy.config.decision import DecisionRules
from proxy.errors import NetliftError

if TYPE_CHECKING:
    from analysis.inference import Bools, Floats
    from analysis.metrics.table import Table

POSTED = "feedback:"  # before a posted outcome's name, makes it a metric's key


@dataclass(frozen=True)
class MetricDefinition:
    """A metric runs from 0 to 1, and more is better."""

    key: str
    label: str
    description: str
    value: Callable[[Table], Floats | Bools]  # in each session; NaN where it has none
    out_of: Callable[[Table], Floats] | None = None  # makes it a rate, of totals over totals
    counts: str | None = None  # what `out_of` counts
    weight: float = 0  # unless the config gives another
    score: int = 1  # the composite in which it has that weight, and from which it is shown
    human: bool = False  # it rests on reading people's messages
    wait: timedelta = timedelta()  # from a session's start until it is known
    pending: Callable[[Table], Bools] | None = None  # the sessions that must wait longer still


METRICS = [
    MetricDefinition(
        "no_pushback",
        "No pushback",
        "Reactions to a reply that were not pushback",
        lambda s: s.people["reactions"] - s.people["pushbacks"],
        out_of=lambda s: s.people["reactions"],
        counts="reactions",
        weight=0.40,
        score=2,
        human=True,
    ),
    MetricDefinition(
        "task_success",
        "Task success",
        "How tasks ended: 1 accepted, 0.75 checks passed, 0.5 no evidence, 0 badly",
        lambda s: s.people.task_success,
        weight=0.40,
        score=2,
        human=True,
    ),
    MetricDefinition(
        "tool_success",
        "Tool success",
        "Calls that were well formed and did not fail",
        lambda s: s["good_calls"],
        out_of=lambda s: s["scored_calls"],
        counts="calls",
        weight=0.20,
        score=2,
    ),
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
    MetricDefinition(
        "committed",
        "Committed",
        "The share of a session's lines that reached a commit; 0 if it wrote none",
        lambda s: s.lines("committed").share("committed"),
        wait=timedelta(days=7),
        pending=lambda s: s.lines("committed").pending,
    ),
    MetricDefinition(
        "kept",
        "Kept",
        "The share of a session's lines on the main branch after the wait; 0 if it wrote none",
        lambda s: s.lines("kept").share("kept"),
        wait=timedelta(days=7),
        pending=lambda s: s.lines("kept").pending,
    ),
]


def metrics_of(rules: DecisionRules) -> list[MetricDefinition]:
    """An experiment's metrics, with the posted outcomes that its composite names."""
    own = [m for m in METRICS if m.score <= rules.score or m.key in rules.composite]
    return own + [_posted(key, rules) for key in rules.composite if key.startswith(POSTED)]


def _posted(key: str, rules: DecisionRules) -> MetricDefinition:
    name, missing = key.removeprefix(POSTED), rules.composite[key].missing
    description = f"The value posted as feedback, or {missing:g} if none was; 0 if the person left"
    # What another model went on to achieve earns the drawn arm nothing.
    return MetricDefinition(
        key, f"Posted {name}", description, lambda s: s.posted(name, missing) * ~s.abandoned
    )


def wait_for(rules: DecisionRules, key: str) -> timedelta:
    """From a session's start. The follow-up applies as well."""
    if key in rules.composite and (wait := rules.composite[key].wait) is not None:
        return wait
    return next((metric.wait for metric in METRICS if metric.key == key), timedelta())


def composite_weights(rules: DecisionRules, place: str = "composite") -> dict[str, float]:
    """The score's own weights with the config's laid over them, not yet rescaled."""
    known = [metric.key for metric in METRICS]
    for key, entry in rules.composite.items():
        if key.startswith(POSTED):
            name = key.removeprefix(POSTED)
            if not name or name != name.strip():
                raise NetliftError(f'{place}."{key}": write "{POSTED}NAME", with no spaces')
        elif key not in known:
            nearest = "".join(f"{k}, or " for k in get_close_matches(key.lower(), known, n=1))
            raise NetliftError(
                f'{place}.{key}: unknown key; did you mean {nearest}"{POSTED}{key}" for a posted '
                f"outcome? The metrics are {', '.join(known)}"
            )
        elif entry.missing:
            raise NetliftError(f"{place}.{key}.missing is only for posted outcomes")
    weights = {m.key: m.weight for m in METRICS if m.weight and m.score == rules.score}
    weights |= {k: e.weight for k, e in rules.composite.items() if e.weight or k in weights}
    if not any(weights.values()):
        raise NetliftError(f"{place}: every weight is 0; give one signal a positive weight")
    return weights


def history_rules(config: Config) -> DecisionRules:
    """Imported history is scored as the config's one experiment would score it, or by score 2."""
    experiments = list(config.experiments.values())
    return experiments[0] if len(experiments) == 1 else DecisionRules(score=2)


def check_weights(config: Config) -> None:
    """The proxy, which reads the config, knows no metrics."""
    for name, experiment in config.experiments.items():
        composite_weights(experiment, f"experiments.{name}.composite")
