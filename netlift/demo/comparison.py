"""The report's figures beside the planted truth."""

from collections.abc import Mapping

from msgspec import structs

from analysis.report import Report
from analysis.report.metrics import HUMAN_SIGNALS
from analysis.report.model import Notice

_ROW = "{:<10} {:>8} {:>9} {:>16}  {}"


def with_truth(report: Report, planted: Mapping[str, float]) -> Report:
    """For the HTML file, which travels without the terminal's table."""
    figures = ", ".join(f"{name} {points:+.1f}" for name, points in planted.items())
    message = f"The net improvements planted in this simulation are {figures}."
    notice = Notice(code="planted_truth", message=message)
    return structs.replace(report, warnings=[*report.warnings, notice])


def beside_truth(report: Report, planted: Mapping[str, float]) -> str:
    found = {name: report.arm(name).metrics["composite"] for name in planted}
    order = sorted(planted, key=planted.__getitem__, reverse=True)
    lines = [
        "The report beside the planted truth (simulated), in points of net improvement",
        _ROW.format("Arm", "Planted", "Reported", "95% interval", "Holds the truth"),
    ]
    for name in order:
        estimate, truth = found[name], planted[name]
        low, high = estimate.low, estimate.high
        assert low is not None and high is not None, estimate.reason
        figures = f"{truth:+.1f}", f"{estimate.net_improvement:+.1f}", f"{low:+.1f} to {high:+.1f}"
        lines.append(_ROW.format(name, *figures, "yes" if low <= truth <= high else "no"))
    same = order == sorted(found, key=lambda name: found[name].net_improvement or 0, reverse=True)
    lines.append(
        f"The report {'found' if same else 'did not find'} the planted order. "
        "A 95% interval misses about one time in twenty."
    )
    if not any(metric.weight for metric in report.metrics if metric.key in HUMAN_SIGNALS):
        lines.append(
            "The text encoder could not be had, so what the users typed was not read: both "
            "columns cover tools and requests only."
        )
    return "\n".join(lines)
