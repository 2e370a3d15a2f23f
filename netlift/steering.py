"""What `pause`, `resume` and `promote` share."""

from collections.abc import Callable

import click

from analysis.monitor.controls import change_arm, describe_epoch
from proxy.config import Config
from proxy.store.epochs import Epoch
from proxy.store.log import Log

reason_option = click.option("--reason", metavar="TEXT", help="Why; it is kept with the epoch.")


def steer(config: Config, experiment: str, arm: str, change: Callable[[Epoch], Epoch]) -> None:
    with Log(config.storage.url) as log:
        click.echo(describe_epoch(change_arm(log, experiment, arm, change)))
