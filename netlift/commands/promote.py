from pathlib import Path

import click

from analysis.monitor.controls import promote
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
    """Send every new session to ARM, which ends the experiment."""
    config = load_config(config_path)
    name = choose_experiment(config, config_path, experiment)
    steer(config, name, arm, lambda latest: promote(latest, arm, note=reason))
