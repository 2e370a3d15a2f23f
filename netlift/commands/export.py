from pathlib import Path

import click

from analysis.history.export import export_records, write_jsonl
from netlift.options import config_option, output_option
from netlift.output import choose_format, open_output
from proxy.config import load_config_or_defaults
from proxy.store.log import Log

_FORMATS = ("jsonl", "parquet")


@click.command()
@config_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(_FORMATS),
    help="By default jsonl, unless the output's name ends in .parquet.",
)
@output_option
def command(config_path: Path, format_name: str | None, output: Path | None) -> None:
    """Write the whole log: a record for each session and experiment."""
    parquet = choose_format(format_name, output, _FORMATS) == "parquet"
    config = load_config_or_defaults(config_path)
    with Log(config.storage.url) as log, open_output(output, private=True) as file:
        records = export_records(log, config.tools.exit_code_patterns)
        if parquet:
            from analysis.history.export.parquet import write_parquet

            write_parquet(records, file)
        else:
            write_jsonl(records, file)
