"""What to try where a signal is weak, with the figures that say so."""

from collections.abc import Iterator
from dataclasses import dataclass

from analysis.render import summary, wording
from analysis.render.grid import Cell
from analysis.report.model import ArmReport, Metric, Report

MOST_EVIDENCE = 4

# Each remedy's metrics, with the mean below which one is weak whatever the other arms do.
_REMEDIES = [
    (
        "Clarify intent",
        "People have to correct the agent, or do not confirm its work. Have the system prompt "
        "restate the goal, and ask one question when a request can be read two ways.",
        {"correction": 70, "steerability": 60, "complaint": 70, "confirmation": 0},
    ),
    (
        "Add environment context",
        "Commands fail, or stay failed. Tell the agent the operating system, the shell, the "
        "project's layout, and how to build and test it.",
        {"command_reliability": 85, "command_recovery": 60, "clean_tools": 70},
    ),
    (
        "Check commands before running",
        "Some commands are malformed or risky. Pass them through a syntax check or a linter "
        "first, and return what it finds to the agent.",
        {"command_safety": 97},
    ),
    (
        "Tighten the tool definitions",
        "Some calls do not fit the declared tools. Simplify the schemas, and check that the "
        "model server's tool parser matches the model.",
        {"tool_validity": 98},
    ),
    (
        "Look at the upstream",
        "Requests fail before the model can answer. Check its rate limits, timeouts and "
        "context window.",
        {"request_success": 95},
    ),
]


@dataclass(frozen=True)
class Advice:
    title: str
    action: str
    evidence: list[Cell]
    more: int  # findings left out of `evidence`


def advice(report: Report) -> list[Advice]:
    """The leading arms' weak spots come first, since those are the arms that will stay."""
    if summary.failed_checks(report):
        return []
    found = []
    for title, action, floors in _REMEDIES:
        evidence = [
            finding
            for arm in summary.ranked(report)
            for metric in report.metrics
            if metric.key in floors
            for finding in _weakness(report, arm, metric, floors[metric.key])
        ]
        if evidence:
            shown = evidence[:MOST_EVIDENCE]
            found.append(Advice(title, action, shown, len(evidence) - len(shown)))
    return found


def _weakness(report: Report, arm: ArmReport, metric: Metric, floor: float) -> Iterator[Cell]:
    estimate = arm.metrics[metric.key]
    if estimate.low is None or estimate.mean is None:
        return
    if wording.tone(estimate) == "bad":
        gap = f"{wording.signed(estimate.net_improvement)} against {summary.baseline(report)}"
        why = f"{gap} ({wording.interval(estimate)})"
    elif estimate.mean < floor:
        why = f"under the {floor}% rule of thumb"
    else:
        return
    if metric.key == "command_safety" and arm.commands.findings:
        why += f"; most often {wording.words(next(iter(arm.commands.findings)))}"
    figure = f"{arm.name}: “{metric.label}” is {wording.share(estimate.mean)}"
    yield Cell(figure, why, behind={"arm": arm.name, "metric": metric.key})
