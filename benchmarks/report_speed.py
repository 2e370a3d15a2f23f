"""Times `netlift report` on a real log of simulated sessions whose signals are already extracted.

    python -m benchmarks.report_speed

The demo's users make a log through the real proxy, and a first report extracts its signals. Its
rows are then copied over 90 days up to each size, and the command is measured as a whole process.
Exits 1 if 17,500 sessions take 5 seconds of CPU, if ten times as many take over 12 times as long,
or if a report's memory reaches 1 GB.
"""

import asyncio
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
from msgspec import msgpack

from analysis.report.build import SIMULATED_MODEL
from netlift.demo import stage, traffic, users
from netlift.demo.models import MODELS
from proxy.store.records import first_turn_id_at

PLAYED, SMALL, LARGE = 875, 17_500, 175_000
SPAN_S = 90 * 86400
REPEATS = 3
ARMS = [model.name for model in MODELS]
TABLES = (
    *("assignments", "turns", "tool_calls", "tool_results", "prompts", "content_uses"),
    *("readings", "outcomes"),
)
TURN_IDS = ("id", "anchor_id", "turn_id", "issued_by")


class Usage(NamedTuple):
    cpu_s: float
    memory_mb: float


def play(folder):
    with socket.create_server(("127.0.0.1", 0)) as models:
        config = stage.write_config(folder, models.getsockname()[1])
        with stage.serving(config) as url:
            asyncio.run(traffic.play(users.visits(PLAYED), models, url, lambda: None))
    return config


def copy_sessions(database, copies):
    """Each numbered copy begins earlier, and moves its sessions on by some arms.

    Left in their arms, copies would multiply a chance imbalance until a health check failed.
    """
    with closing(sqlite3.connect(database)) as log, log:
        log.create_function("earlier_s", 1, _earlier_s)
        log.create_function("moved_arm", 2, _moved_arm)
        log.create_function("moved_turn", 2, _moved_turn)
        log.create_function("moved_stamp", 2, _moved_stamp)
        log.create_function("moved_outcome", 2, _moved_outcome)
        changes = {
            "session_id": "session_id || '~' || :copy",
            "started_at": "started_at - earlier_s(:copy)",
            "arm": "moved_arm(arm, :copy)",
            "served_model": f"'{SIMULATED_MODEL}' || moved_arm(arm, :copy)",
            "stamp": "moved_stamp(stamp, :copy)",
        } | {column: f"moved_turn({column}, :copy)" for column in TURN_IDS}
        for table in TABLES:
            played = f"SELECT * FROM {table} WHERE instr(session_id, '~') = 0"
            log.execute(f"CREATE TEMP TABLE played_{table} AS {played}")
            own = changes | ({"data": "moved_outcome(data, :copy)"} if table == "outcomes" else {})
            columns = [row[1] for row in log.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(own.get(column, f'"{column}"') for column in columns)
            log.executemany(
                f"INSERT INTO {table} SELECT {values} FROM played_{table}",
                ({"copy": copy} for copy in copies),
            )


def _earlier_s(copy):
    return copy * SPAN_S * PLAYED // LARGE


def _moved_arm(arm, copy):
    return ARMS[(ARMS.index(arm) + copy) % len(ARMS)]


def _moved_turn(turn_id, copy):
    return turn_id and turn_id - first_turn_id_at(_earlier_s(copy))


def _moved_stamp(stamp, copy):
    """A cached outcome's stamp names the last turn that it saw."""
    return re.sub(r"\b\d{19}\b", lambda found: str(_moved_turn(int(found[0]), copy)), stamp)


def _moved_outcome(data, copy):
    outcome, *rest = msgpack.decode(data)
    outcome["session_id"] += f"~{copy}"
    outcome["started_at"] -= _earlier_s(copy)
    outcome["arm"] = _moved_arm(outcome["arm"], copy)
    outcome["served_models"] = [SIMULATED_MODEL + outcome["arm"]]
    return msgpack.encode([outcome, *rest])


def report(config, sessions):
    output = config.with_name("report.json")
    options = ["--config", config, "--include-open", "--output", output]
    process = subprocess.Popen([sys.executable, "-m", "netlift", "report", *options])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(process.returncode)
    found = json.loads(output.read_bytes())
    assert found["sessions"] == sessions and found["verdict"]["status"] != "withheld"
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)


def measure(config, sessions):
    """The best of a few runs. Were any signals stale, only the first would extract them."""
    best = min(report(config, sessions) for _ in range(REPEATS))
    click.echo(f"{sessions:,} sessions: {best.cpu_s:.1f} s of CPU, {best.memory_mb:.0f} MB")
    return best


@click.command(help=__doc__)
def main():
    with TemporaryDirectory() as folder:
        config = play(Path(folder))
        report(config, PLAYED)
        copy_sessions(config.with_name("netlift.db"), range(1, SMALL // PLAYED))
        small = measure(config, SMALL)
        copy_sessions(config.with_name("netlift.db"), range(SMALL // PLAYED, LARGE // PLAYED))
        large = measure(config, LARGE)
    ratio = large.cpu_s / small.cpu_s
    click.echo(f"Ten times the sessions take {ratio:.1f} times as long.")
    raise SystemExit(small.cpu_s >= 5 or ratio > 12 or large.memory_mb >= 1000)


if __name__ == "__main__":
    main()
