from pathlib import Path

import click

from analysis.monitor.controls import pause
from netlift.experiments import choose_experiment
from netlift.options import config_option, experiment_option
from netlift.steering import reason_option, steer
from proxy.config import load_config


@click.command()
@click.argument("arm")
@config_option
@experiment_option
@click.option("--evacuate", is_flag=True, help="Also move its live sessions to another arm.")
@reason_option
def command(
    arm: str, config_path: Path, experiment: str | None, evacuate: bool, reason: str | None
) -> None:
    """Send no new sessions to ARM. Its live sessions stay on it."""
    config = load_config(config_path)
    name = choose_experiment(config, config_path, experiment)
    steer(config, name, arm, lambda latest: pause(latest, arm, evacuate=evacuate, note=reason))
