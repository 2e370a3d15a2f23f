from pathlib import Path

import click

import netlift
from analysis.render import render
from analysis.report import Report
from netlift.options import (
    config_option,
    experiment_option,
    include_open_option,
    output_option,
    since_option,
    until_option,
)
from netlift.output import choose_format, open_output
from proxy.config import load_config

WORSE, WITHHELD = 3, 4
FORMATS = ["table", "json", "csv", "md", "html"]


def _read_mix(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    mix = {}
    for entry in text.split(","):
        name, _equals, share = (part.strip() for part in entry.rpartition("="))
        if not name or name in mix:
            raise click.BadParameter("name each category once, as in coding=70,chat=30")
        mix[name] = click.FLOAT(share.removesuffix("%"))
    return mix


@click.command()
@config_option
@experiment_option
@since_option
@until_option
@click.option("--baseline", metavar="ARM", help="Compare with this arm, not with the average.")
@include_open_option
@click.option("--category", metavar="NAME", help="Describe only this category of task.")
@click.option(
    "--task-mix",
    metavar="MIX",
    callback=_read_mix,
    help="Also reweight the result to these shares, as in coding=70,chat=30.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS),
    help="By default, the --output file's extension, or else table.",
)
@output_option
@click.option(
    "--excerpts",
    is_flag=True,
    help="In HTML, quote each arm's latest complaint, correction and praise.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit 3 if an arm is worse than the control, and 4 if the verdict is withheld.",
)
def command(
    config_path: Path,
    experiment: str | None,
    since: str | None,
    until: str | None,
    baseline: str | None,
    include_open: bool,
    category: str | None,
    task_mix: dict[str, float] | None,
    format_name: str | None,
    output: Path | None,
    excerpts: bool,
    fail_if_worse: bool,
) -> None:
    """Show each arm's net improvement, and the verdict."""
    format_name = choose_format(format_name, output, FORMATS)
    if excerpts and format_name != "html":
        raise click.UsageError("only the HTML report has excerpts; add --format html")
    report = netlift.report(
        config_path,
        experiment=experiment,
        since=since,
        until=until,
        baseline=baseline,
        include_open=include_open,
        category=category,
        task_mix=task_mix,
    )
    text = _with_excerpts(report, config_path) if excerpts else render(report, format_name)
    with open_output(output) as file:
        file.write(text.encode())
    verdict = report.verdict
    if fail_if_worse and verdict.worse:
        click.echo(f"Worse than {verdict.against}: {', '.join(verdict.worse)}", err=True)
        raise SystemExit(WORSE)
    if fail_if_worse and verdict.status in ("withheld", "descriptive"):
        click.echo(verdict.sentence, err=True)
        raise SystemExit(WITHHELD)


def _with_excerpts(report: Report, config_path: Path) -> str:
    # Only HTML pays for loading matplotlib.
    from analysis.render.excerpts import read_excerpts
    from analysis.render.page import as_html

    return as_html(report, read_excerpts(load_config(config_path), report))
