"""The demo from start to end."""

import asyncio
import os
import socket
import time
from pathlib import Path

import click

from analysis.report import Report, build_report
from analysis.signals.progress import progress
from netlift.api import read_trial
from netlift.demo import stage, traffic, truth, users
from netlift.demo.models import MODELS

SESSIONS = 1600

_OTHER_SETTINGS_ALLOWED = {"NETLIFT_SIGNALS__ENCODER_DIR"}


def run(folder: Path) -> tuple[Report, dict[str, float]]:
    """The report, and each arm's true net improvement. The config and log stay in `folder`."""
    _ignore_real_settings()
    visits = users.visits(SESSIONS)
    click.echo(f"Starting the proxy in front of {len(MODELS)} simulated models.", err=True)
    label = f"Sessions of {users.USERS} simulated users"
    with socket.create_server(("127.0.0.1", 0)) as models:
        config = stage.write_config(folder, models.getsockname()[1])
        with stage.serving(config) as url, progress(label, SESSIONS) as advance:
            asyncio.run(traffic.play(visits, models, url, lambda: advance(1)))
    click.echo("Reading the log.", err=True)
    trial, experiment = read_trial(config, None)
    last_closes = trial.sessions[-1].started_at + stage.FOLLOW_UP_S
    time.sleep(max(0, last_closes - time.time() + 0.01))
    report = build_report(trial, experiment)
    planted = truth.net_improvements(visits, {m.key: m.weight for m in report.metrics})
    return report, planted


def _ignore_real_settings() -> None:
    """Variables override the config, and could send simulated sessions to a team's real log."""
    for name in list(os.environ):
        if name.upper().startswith("NETLIFT_") and name.upper() not in _OTHER_SETTINGS_ALLOWED:
            del os.environ[name]
