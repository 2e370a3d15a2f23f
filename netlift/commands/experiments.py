from pathlib import Path

import click

from analysis.metrics.definitions import check_weights
from analysis.render.data import as_json
from analysis.render.records import facts
from analysis.report.record import read_records
from analysis.text import printable
from netlift.options import config_option, table_or_json_option
from proxy.config import load_config_or_defaults


@click.command()
@config_option
@table_or_json_option
def command(config_path: Path, format_name: str) -> None:
    """List every experiment in the log, with its verdict and its changes."""
    config = load_config_or_defaults(config_path)
    check_weights(config)
    records = read_records(config)
    if format_name == "json":
        click.echo(as_json(records), nl=False)
        return
    for record in records:
        lines = [record.name, *(f"  {name:<10} {text}" for name, text in facts(record)), ""]
        click.echo("\n".join(map(printable, lines)))
    if not records:
        click.echo("There is no experiment yet; `netlift init` writes the first.", err=True)
