import asyncio
from pathlib import Path

import click

from analysis.metrics.definitions import check_weights
from analysis.text import printable
from netlift.check import check
from netlift.options import config_option
from proxy.clients import CLIENTS
from proxy.config import load_config

_COLOURS = {"ok": "green", "warning": "yellow", "broken": "red"}


@click.command()
@click.option(
    "--client",
    type=click.Choice(list(CLIENTS), case_sensitive=False),
    help="Call the arms in this client's API, and hold them to the context window it expects.",
)
@config_option
def command(client: str | None, config_path: Path) -> None:
    """Check the config, and send each arm a tiny request. Exits 1 if anything is broken."""
    config = load_config(config_path)
    check_weights(config)
    findings = asyncio.run(check(config, client))
    for subject, (level, text) in findings:
        line = printable(f"{subject}: {text}")
        click.echo(f"{click.style(f'{level:8}', fg=_COLOURS[level])}{line}")
    if any(finding.level == "broken" for _, finding in findings):
        raise SystemExit(1)
