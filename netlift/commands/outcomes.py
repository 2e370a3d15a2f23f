import io
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from analysis.report.rows import session_columns
from analysis.report.study import Scope, Study
from analysis.text import csv_table
from analysis.window import read_window
from netlift.api import read_trial
from netlift.options import (
    config_option,
    experiment_option,
    include_open_option,
    output_option,
    since_option,
    until_option,
)
from netlift.output import choose_format, open_output

_FORMATS = ("csv", "parquet")


@click.command()
@config_option
@experiment_option
@since_option
@until_option
@include_open_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(_FORMATS),
    help="By default parquet for an --output that ends in .parquet, or else csv.",
)
@output_option
def command(
    config_path: Path,
    experiment: str | None,
    since: str | None,
    until: str | None,
    include_open: bool,
    format_name: str | None,
    output: Path | None,
) -> None:
    """Write each session's outcomes and probabilities, to redo the sums."""
    parquet = choose_format(format_name, output, _FORMATS) == "parquet"
    now = datetime.now(UTC)
    scope = Scope(now, *read_window(since, until, now), include_open=include_open)
    study = Study(*read_trial(config_path, experiment), scope)
    columns = session_columns(study)
    with open_output(output) as file:
        file.write(_parquet(columns) if parquet else _csv(columns))
    if study.open and not include_open:
        click.echo(f"{study.open:,} open sessions are left out; see --include-open.", err=True)


def _csv(columns: dict[str, list[Any]]) -> bytes:
    def cell(value: object) -> object:
        return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else value

    rows = (map(cell, row) for row in zip(*columns.values(), strict=True))
    return csv_table(columns, rows).encode()


def _parquet(columns: dict[str, list[Any]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data)
    return data.getvalue()
