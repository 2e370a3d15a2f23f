"""The planted truth: what each model would score, in expectation, on the demo's own sessions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from msgspec import structs

from analysis.metrics.definitions import METRICS
from analysis.report import Report
from analysis.report.model import Notice
from netlift.demo.dice import Dice, every_branch
from netlift.demo.models import MODELS, Model
from netlift.demo.users import Experience, Visit, converse

_ROW = "{:<10} {:>8} {:>9} {:>16}  {}"


def net_improvements(visits: Sequence[Visit], weights: Mapping[str, float]) -> dict[str, float]:
    """Each model's composite less the average of them all, in points.

    It is exact: every branch of every kind of session is played, and counts by its probability.
    """
    kinds = Counter(visit._replace(user="") for visit in visits)
    means = {
        model.name: sum(
            100 * count / len(visits) * probability * composite(experience, weights)
            for visit, count in kinds.items()
            for probability, experience in every_branch(partial(play, model, visit))
        )
        for model in MODELS
    }
    return {name: mean - fmean(means.values()) for name, mean in means.items()}


def play(model: Model, visit: Visit, dice: Dice) -> Experience:
    """One session, with no proxy between the user and the model."""
    experience = Experience()
    conversation = converse(visit, dice, experience)
    messages = next(conversation)
    with suppress(StopIteration):
        while True:
            messages = conversation.send(model.reply(messages, dice))
    return experience


def composite(experience: Experience, weights: Mapping[str, float]) -> float:
    signals = {
        "confirmation": experience.confirmed,
        "praise": experience.praised,
        "complaint": not experience.complained,
        "correction": not experience.corrected,
        "clean_tools": experience.clean_tools,
        "request_success": not experience.failed_request,
    }
    return experience.served * sum(weights[key] for key, good in signals.items() if good)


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
    human = {metric.key for metric in METRICS if metric.human}
    if not any(metric.weight for metric in report.metrics if metric.key in human):
        lines.append(
            "The text encoder could not be had, so what the users typed was not read: both "
            "columns cover tools and requests only."
        )
    return "\n".join(lines)
