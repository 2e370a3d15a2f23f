"""The charts. Shape and position carry the meaning; colour only repeats it."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from rich.cells import cell_len

from analysis.render import summary, wording
from analysis.render.svg import (
    BAD,
    CELL_WIDTH,
    GOOD,
    INK,
    MUTED,
    PAPER,
    canvas,
    inline,
    label,
    labels,
)
from analysis.report.model import ArmReport, Estimate, Point, Report

WIDE, HALF, NARROW = 940, 450, 310


def _look(estimate: Estimate, report: Report) -> tuple[str, str]:
    """Colour and marker. Only the interval that could give a verdict earns an arrow."""
    low, high = estimate.sequential_low, estimate.sequential_high
    if report.verdict.interval == "fixed":
        low, high = estimate.low, estimate.high
    if low is None or high is None or low <= 0 <= high or not summary.ranks_hold(report):
        return MUTED, "o"
    return (GOOD, "^") if low > 0 else (BAD, "v")


def _mark(axes: Axes, x: float, y: float, estimate: Estimate, report: Report) -> None:
    colour, marker = _look(estimate, report)
    fill, edge = (PAPER, colour) if estimate.low is None else (colour, PAPER)
    axes.plot(x, y, marker=marker, ms=9 if marker == "o" else 12, mfc=fill, mec=edge, zorder=4)


def _points(value: float, _position: object = None) -> str:
    return f"{value:+g}" if round(value, 9) else "0"


def _range(values: Sequence[float | None]) -> tuple[float, float]:
    known = [0.0, *(value for value in values if value is not None)]
    margin = max(max(known) - min(known), 2) * 0.08
    return min(known) - margin, max(known) + margin


def forest(report: Report, width: int) -> Markup:
    """On a phone each name sits above its line, which leaves the line the whole width."""
    arms, wide = summary.ranked(report), width == WIDE
    names = labels([arm.name for arm in arms], 32)
    estimates = [arm.metrics["composite"] for arm in arms]
    figures = [wording.signed(found.net_improvement) for found in estimates]
    left, right = (max(map(cell_len, names)) * CELL_WIDTH + 22, 64) if wide else (14, 14)
    row_height, rise = (28 if wide and len(arms) > 4 else 42), (0 if wide else 15)
    with canvas(width, len(arms) * row_height + 58, left, right, 50) as axes:
        for row, (name, figure, found) in enumerate(zip(names, figures, estimates, strict=True)):
            _whiskers(axes, row, found, report)
            for text, edge, side in ((name, 0, "left"), (figure, 1, "right")):
                axes.annotate(
                    text,
                    (edge, row),
                    xycoords=("figure fraction", "data"),
                    xytext=(-2 if edge else 2, rise),
                    textcoords="offset points",
                    ha=side,
                    va="center",
                )
        extent = [value for found in estimates for value in _extent(found)]
        if not _has_intervals(estimates):
            extent += [-50, 50]  # or two marks that chance parted would fill the scale
        if wide:
            axes.axvline(0, color=INK, lw=1)
        else:  # only beside the marks, or it would cross the names
            rows = np.arange(len(arms))
            axes.vlines(rows * 0, rows - 0.14, rows + 0.33, color=INK, lw=1)
        axes.set_xlim(_range(extent))
        axes.set_ylim(len(arms) - (0.5 if wide else 0.67), -0.5 if wide else -0.7)
        axes.set_yticks([] if wide else [row + 0.33 for row in range(len(arms) - 1)], [])
        axes.xaxis.set_major_locator(MaxNLocator(9 if wide else 6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(_points)
        axes.grid(axis="x" if wide else "y")
        axes.set_xlabel("Points; further right is better", labelpad=8)
        spoken = "; ".join(map(" ".join, zip(names, figures, strict=True)))
        return inline(axes, f"forest{width}", f"Forest plot of net improvement: {spoken}")


def _whiskers(axes: Axes, row: int, found: Estimate, report: Report) -> None:
    colour, _ = _look(found, report)
    for low, high, weight in (
        (found.sequential_low, found.sequential_high, 1.3),
        (found.low, found.high, 5),
    ):
        if low is not None and high is not None:
            axes.plot([low, high], [row, row], color=colour, lw=weight, solid_capstyle="butt")
    if found.net_improvement is not None:
        _mark(axes, found.net_improvement, row, found, report)


def _has_intervals(estimates: Iterable[Estimate]) -> bool:
    return any(found.low != found.high for found in estimates)


def _extent(found: Estimate) -> list[float | None]:
    return [
        found.net_improvement,
        found.low,
        found.high,
        found.sequential_low,
        found.sequential_high,
    ]


def trade_offs(report: Report, width: int) -> dict[str, Markup]:
    """By caption, for the measures that at least two arms have."""
    measures: dict[str, tuple[Callable[[ArmReport], float | None], Callable[[float], str]]] = {
        "Cost of a session": (lambda arm: arm.cost.per_session_usd, lambda x: f"${x:g}"),
        "Median wait for a request": (
            lambda arm: arm.latency.median_ms,
            lambda x: f"{x / 1000:g} s",
        ),
    }
    charts = {}
    for index, (title, (measure, unit)) in enumerate(measures.items()):
        spots = [
            (arm, x, y)
            for arm in summary.ranked(report)
            if (x := measure(arm)) is not None
            and (y := arm.metrics["composite"].net_improvement) is not None
        ]
        if len(spots) > 1 and _has_intervals(arm.metrics["composite"] for arm, _, _ in spots):
            charts[title] = _scatter(report, spots, title, unit, width, f"trade{width}-{index}")
    return charts


def _scatter(
    report: Report,
    spots: Sequence[tuple[ArmReport, float, float]],
    title: str,
    unit: Callable[[float], str],
    width: int,
    name: str,
) -> Markup:
    estimates = [arm.metrics["composite"] for arm, _, _ in spots]
    with canvas(width, 250 if len(spots) < 6 else 400, 56, 14, 50) as axes:
        for (_, x, y), found in zip(spots, estimates, strict=True):
            if found.low is not None and found.high is not None:
                axes.plot([x, x], [found.low, found.high], color=_look(found, report)[0], lw=1.3)
            _mark(axes, x, y, found, report)
        axes.axhline(0, color=MUTED, lw=0.8)
        axes.set_xlim(0, max(x for _, x, _ in spots) * 1.2 or 1)
        axes.set_ylim(_range([value for found in estimates for value in _extent(found)[:3]]))
        axes.xaxis.set_major_locator(MaxNLocator(width // 90, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(lambda x, _: unit(x))
        _points_axis(axes, 6)
        axes.set_xlabel(title, labelpad=8)
        axes.set_ylabel("Net improvement")
        names = labels([arm.name for arm, _, _ in spots], 20)
        _name_spots(axes, [(text, x, y) for text, (_, x, y) in zip(names, spots, strict=True)])
        return inline(axes, name, f"Net improvement against {title.lower()}, for each arm")


def _points_axis(axes: Axes, ticks: int) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(_points)
    axes.grid(axis="y")


def _name_spots(axes: Axes, spots: Sequence[tuple[str, float, float]]) -> None:
    """Each name takes the nearest place beside its mark that covers the least."""

    def overlap(one: Bbox, other: Bbox) -> float:
        shared = Bbox.intersection(one, other)
        return shared.width * shared.height if shared else 0

    centres = axes.transData.transform([(x, y) for _, x, y in spots])
    taken = [Bbox.from_bounds(x - 7, y - 10, 14, 20) for x, y in centres]
    for (name, *spot), (x, y) in zip(spots, centres, strict=True):
        width = cell_len(name) * CELL_WIDTH * 0.92
        places = {
            (side, rise): Bbox.from_bounds(x + side - width * (side < 0), y + rise - 7, width, 14)
            for rise in (0, 8, -8, 16, -16, 26, -26)
            for side in (9, -9)
        }
        covered = {
            place: sum(overlap(box, other) for other in taken)
            + 3 * round(box.width * box.height - overlap(box, axes.bbox))
            for place, box in places.items()
        }
        side, rise = min(covered, key=covered.__getitem__)
        taken.append(places[side, rise])
        leader = {"arrowstyle": "-", "color": MUTED, "lw": 0.6, "relpos": (side < 0, 0.5)}
        axes.annotate(
            name,
            (spot[0], spot[1]),
            xytext=(side, rise),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            arrowprops=leader if abs(rise) > 8 else None,
        )


def timelines(report: Report) -> dict[str, Markup]:
    """By arm, all on one scale, for the arms that have had an interval at two looks."""
    series = {
        arm.name: points
        for arm in summary.ranked(report)
        if arm.name != report.baseline
        and len(points := [p for p in arm.timeline if p.estimate.low is not None]) > 1
    }
    # The first looks are so wide that they would flatten the rest.
    settled = [p for points in series.values() for p in points[len(points) // 8 :]]
    limits = _range([value for point in settled for value in _extent(point.estimate)])
    times = [point.end.timestamp() for points in series.values() for point in points]
    return {
        name: _timeline(name, points, (min(times), max(times)), limits, f"time{index}")
        for index, (name, points) in enumerate(series.items())
    }


def _timeline(
    arm: str,
    points: Sequence[Point],
    period: tuple[float, float],
    limits: tuple[float, float],
    name: str,
) -> Markup:
    def series(field: str) -> list[float]:
        values = (getattr(point.estimate, field) for point in points)
        return [float("nan") if value is None else value for value in values]

    times, (start, end) = [point.end.timestamp() for point in points], period
    with canvas(NARROW, 150, 38, 28, 26) as axes:
        for low, high, alpha in (
            ("sequential_low", "sequential_high", 0.14),
            ("low", "high", 0.26),
        ):
            axes.fill_between(times, series(low), series(high), color=MUTED, alpha=alpha, lw=0)
        axes.plot(times, series("net_improvement"), color=INK, lw=1.8)
        axes.axhline(0, color=INK, lw=0.8, dashes=(4, 3))
        axes.set_xlim(start, end)
        axes.set_ylim(limits)
        ticks = [start, (start + end) / 2, end]
        pattern = "%d %b" if end - start > 3 * 86400 else "%a %H:%M" if end - start > 600 else "%X"
        axes.set_xticks(ticks, [f"{wording.utc(t):{pattern}}" for t in ticks])
        _points_axis(axes, 4)
        return inline(axes, name, f"Net improvement of {label(arm, 60)} as sessions came in")
