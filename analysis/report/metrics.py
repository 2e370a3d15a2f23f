"""The metrics: what each means, and its value in each session."""

from collections.abc import Sequence

import numpy as np

from analysis.inference import Floats, Ints, Outcome
from analysis.report.model import Metric
from analysis.report.table import Columns, Table
from analysis.trial import HumanSignals

HUMAN_SIGNALS = ("confirmation", "praise", "complaint", "correction")
HUMAN_METRICS = (*HUMAN_SIGNALS, "steerability")
SIGNALS = (*HUMAN_SIGNALS, "clean_tools", "request_success")

METRICS = [
    Metric(key=key, label=label, description=description, conditional_on=counted)
    for key, label, description, counted in [
        ("composite", "Composite", "The weighted signals; 0 if the last request failed", None),
        ("confirmation", "Confirmation", "Tasks confirmed; implicit ones count half", None),
        ("praise", "Praise", "Sessions with praise", None),
        ("complaint", "No complaint", "Sessions with no complaint", None),
        ("correction", "No correction", "Sessions with no correction", None),
        ("clean_tools", "Clean tools", "Sessions with no invalid call or unmended failure", None),
        ("request_success", "Request success", "Sessions with no failed main request", None),
        ("command_reliability", "Command reliability", "Commands that did not fail", "commands"),
        ("command_recovery", "Command recovery", "Runs of failures that were mended", "runs"),
        ("command_safety", "Command safety", "Commands with no unsafe pattern", "commands"),
        ("tool_validity", "Tool validity", "Well-formed calls to declared tools", "calls"),
        ("steerability", "Steerability", "Corrections that landed in one round", "corrections"),
    ]
]

_SILENCE = HumanSignals()


class People(Columns):
    """Human signals as columns. `read` is 0 for a session whose messages were not read."""

    def __init__(self, signals: Sequence[HumanSignals | None]) -> None:
        super().__init__([entry or _SILENCE for entry in signals])
        self.read = np.array([entry is not None for entry in signals], dtype=float)

    @property
    def confirmed(self) -> Floats:
        return self["confirmed_explicitly"] + self["confirmed_implicitly"] / 2

    def outcomes(self) -> dict[str, Outcome]:
        values = {
            "confirmation": np.minimum(self.confirmed / np.maximum(self["tasks"], 1), 1),
            "praise": self["praise"],
            "complaint": 1 - self["complaint"],
            "correction": 1 - self["correction"],
        }
        outcomes = {key: Outcome(value * self.read, self.read) for key, value in values.items()}
        return outcomes | {"steerability": _rate(self["corrections_landed"], self["corrections"])}


def tool_outcomes(table: Table) -> dict[str, Outcome]:
    clean = (table["invalid_tool_calls"] == 0) & (table["recovered_runs"] >= table["failure_runs"])
    served = (table["failed_requests"] == 0) & (table["ended_on_failure"] == 0)
    known, commands, calls = table["commands_known"], table["commands"], table["tool_calls"]
    return {
        "clean_tools": Outcome(clean.astype(float)),
        "request_success": Outcome(served.astype(float)),
        "command_reliability": _rate(known - table["commands_failed"], known),
        "command_recovery": _rate(table["recovered_runs"], table["failure_runs"]),
        "command_safety": _rate(commands - table["unsafe_commands"], commands),
        "tool_validity": _rate(calls - table["invalid_tool_calls"], calls),
    }


def _rate(good: Floats, total: Floats) -> Outcome:
    return Outcome(np.clip(good, 0, total), total)


def composite_part(signal: Outcome, drawn: Ints, ended_on_failure: Floats) -> Outcome:
    """A signal as the composite counts it: in every session, and 0 where the last request failed.

    A session that was not read takes the mean of its arm's others, since leaving it out would
    also leave out its tool and request failures.
    """
    read, standing = signal.counts, 1 - ended_on_failure
    totals, counts = (np.bincount(drawn, x * standing) for x in (signal.values, read))
    usual = (totals / np.maximum(counts, 1))[drawn]
    return Outcome(np.where(read > 0, signal.values, usual) * standing)


def composite(parts: dict[str, Outcome], weights: dict[str, float], sessions: int) -> Outcome:
    if not any(weights.values()):
        return Outcome(np.zeros(sessions), np.zeros(sessions))
    return Outcome(np.sum([weight * parts[key].values for key, weight in weights.items()], axis=0))


def optional(values: Floats, *, bounded: bool) -> Outcome:
    """An outcome that only some sessions have; NaN marks the others."""
    known = np.isfinite(values)
    return Outcome(np.where(known, values, 0), known.astype(float), bounded=bounded)
