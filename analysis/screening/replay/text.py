"""A replay's results as plain text."""

import textwrap

from analysis.screening.replay.results import ArmResult, Figure, Results
from analysis.screening.replay.scoring import LABELS
from analysis.text import printable

_VERDICTS = {
    "passed": "Passed: no score is worse than its baseline's by more than chance explains.",
    "withheld": "No verdict: see the warnings.",
    "not_compared": "Nothing was compared: add the control with --arm, or give --against RUN.",
}


def as_text(results: Results) -> str:
    lines = []
    for arm in results.arms:
        lines += _table(_title(arm), arm.metrics)
        if arm.baseline and len(arm.categories) > 1:
            for category, figures in arm.categories.items():
                lines += _table(f"{arm.name}, {category}", figures)
    worse = [
        f"{arm.name} ({', '.join(keys)})"
        for arm in results.arms
        if (keys := [key for key, figure in arm.metrics.items() if figure.regression])
    ]
    lines += [f"Warning: {warning}" for warning in results.warnings]
    lines.append(_VERDICTS.get(results.verdict) or f"Regression: {'; '.join(worse)}.")
    lines += [f"The replies are in {results.run}.", "", *textwrap.wrap(results.notice, 80)]
    return "\n".join(map(printable, lines))


def arm_title(name: str, model: str) -> str:
    return name if name == model else f"{name} ({model})"


def _title(arm: ArmResult) -> str:
    against = f" against {arm.baseline}" if arm.baseline else ""
    cost = f", ${arm.dollars:,.2f}" if round(arm.dollars or 0, 2) else ""
    return f"{arm_title(arm.name, arm.model)}{against}: {arm.cases:,} cases{cost}"


def _table(title: str, figures: dict[str, Figure]) -> list[str]:
    head = f"  {'':<22}{'cases':>6}{'score':>8}"
    if any(figure.baseline is not None for figure in figures.values()):
        head += f"{'baseline':>10}  difference (95% interval)"
    lines = [title, head]
    for key, figure in figures.items():
        line = f"  {LABELS[key]:<22}{figure.n:>6,}{figure.score:>7.1f}%"
        if figure.baseline is not None:
            line += f"{figure.baseline:>9.1f}%  {figure.difference:>+6.1f}"
            line += f" ({figure.low:+.1f} to {figure.high:+.1f}){'  WORSE' * figure.regression}"
        lines.append(line)
    return [*lines, ""]
