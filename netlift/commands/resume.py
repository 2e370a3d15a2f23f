from pathlib import Path

import click

from analysis.monitor.controls import resume
from analysis.monitor.spending import refuse_if_overspent
from netlift.experiments import choose_experiment
from netlift.options import config_option, experiment_option
from netlift.steering import reason_option, steer
from proxy.config import load_config


@click.command()
@click.argument("arm")
@config_option
@experiment_option
@reason_option
def command(arm: str, config_path: Path, experiment: str | None, reason: str | None) -> None:
    """Send new sessions to a paused ARM again."""
    config = load_config(config_path)
    name = choose_experiment(config, config_path, experiment)
    refuse_if_overspent(config, name, arm)
    steer(config, name, arm, lambda latest: resume(latest, arm, note=reason))
