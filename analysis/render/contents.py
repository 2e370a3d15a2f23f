"""Which tables the terminal and Markdown reports hold."""

from analysis.render import details, tables
from analysis.render.grid import Grid
from analysis.report.model import Report


def listed(report: Report) -> list[Grid]:
    """In order. With too little data, only the plain figures."""
    if not report.sessions:
        return []
    enough = report.verdict.status != "too_little_data"
    dominated = any(notice.code == "dominant_user" for notice in report.warnings)
    wanted = {
        tables.leaderboard: True,
        tables.ruled_out: enough,
        details.sample: enough,
        tables.costs: True,
        tables.code: True,
        tables.contributions: enough,
        tables.adjustment: enough,
        tables.metrics: True,
        tables.denominators: enough,
        tables.feedback: True,
        tables.factors: True,
        tables.categories: len(report.task_profile) > 1,
        tables.other_views: bool(report.task_mix) or (enough and dominated),
    }
    return [grid for table, shown in wanted.items() if shown and (grid := table(report)).rows]
