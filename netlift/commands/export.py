import sys
from pathlib import Path

import click

from analysis.export import export_records, write_jsonl
from netlift.options import config_option, open_output, output_option
from proxy.config import load_config
from proxy.errors import NetliftError
from proxy.store.log import Log
from proxy.store.rederive import rederive


@click.command()
@config_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["jsonl", "parquet"]),
    help="By default jsonl, unless the output's name ends in .parquet.",
)
@output_option
def command(config_path: Path, format_name: str | None, output: Path | None) -> None:
    """Write the whole log: a record for each session and experiment."""
    parquet = format_name == "parquet" or (not format_name and str(output).endswith(".parquet"))
    if parquet and output is None and sys.stdout.isatty():
        raise NetliftError("Parquet is binary; give --output FILE")
    config = load_config(config_path)
    with Log(config.storage.url) as log, open_output(output) as file:
        rederive(log, config)
        if parquet:
            from analysis.export.parquet import write_parquet

            write_parquet(export_records(log), file)
        else:
            write_jsonl(export_records(log), file)
