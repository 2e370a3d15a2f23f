"""The report as plain text, 80 to 100 columns wide."""

import io
import shutil

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from analysis.render import summary
from analysis.render.contents import listed
from analysis.render.grid import Grid
from analysis.report.model import Report
from analysis.text import printable

NARROWEST, WIDEST = 80, 100
SCREEN_LINES = 40
MOST_UNWRAPPED = 4  # columns of figures; beyond that, headings take a line for each word


def as_table(report: Report) -> str:
    width = max(NARROWEST, min(WIDEST, shutil.get_terminal_size().columns))
    page = io.StringIO()
    console = Console(file=page, width=width, color_system=None, force_jupyter=False)

    def say(*lines: str) -> None:
        for line in lines:
            console.print(_text(line))

    say(f"Experiment {report.experiment}: {summary.scope(report)}")
    if summary.simulated(report):
        say(summary.SIMULATED)
    for check in summary.failed_checks(report):
        say("", f"FAILED: {check.label}. {check.message}")
    if report.sessions:
        say("", *summary.sentences(report))
    else:
        say("", f"{summary.NO_SESSIONS}.", summary.next_step(report))
    for notice in summary.cautions(report):
        say("", f"Warning: {notice.message}")
    for grid in listed(report):
        say("", grid.title)
        console.print(_table(grid))
        say(*grid.notes)
    if page.getvalue().count("\n") > SCREEN_LINES:  # the top has scrolled away
        say("", *summary.sentences(report))
    return "".join(f"{line.rstrip()}\n" for line in page.getvalue().splitlines())


def _text(text: object) -> Text:
    """A Text is never read as rich's markup."""
    return Text(printable(str(text)))


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    crowded = len(grid.header) - grid.labels > MOST_UNWRAPPED
    for index, head in enumerate(grid.header):
        if index < grid.labels:
            table.add_column(_text(head), overflow="fold")
        else:
            heading = Text("\n").join(_text(head).split(" ")) if crowded else _text(head)
            table.add_column(heading, justify="right", no_wrap=True)
    for row in grid.rows:
        table.add_row(*map(_text, row))
    return table
