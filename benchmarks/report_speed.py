"""Times the report on simulated sessions whose signals are already extracted.

    python -m benchmarks.report_speed

Exits 1 if 17,500 sessions take 5 seconds, if ten times as many take over 12 times as long, or if
the process, which also holds the sessions, reaches 1 GB.
"""

import resource
import sys
import time

import click
import msgspec

from analysis.report import build_report
from tests.support.trials import NOW, simulate

SMALL, LARGE = 17_500, 175_000
REPEATS = 3


def cpu_seconds(sessions, arms):
    trial, config = simulate(sessions, {f"arm{arm}": arm / 2 for arm in range(arms)})
    timings = []
    for _ in range(REPEATS):
        started = time.process_time()
        msgspec.json.encode(build_report(trial, config, now=NOW))
        timings.append(time.process_time() - started)
    return min(timings)


@click.command(help=__doc__)
@click.option("--arms", type=click.IntRange(2, 24), default=3, show_default=True)
def main(arms):
    small, large = cpu_seconds(SMALL, arms), cpu_seconds(LARGE, arms)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    click.echo(f"{SMALL:,} sessions, {arms} arms: {small:.2f} s of CPU")
    click.echo(f"{LARGE:,} sessions: {large:.2f} s, {large / small:.1f} times as long")
    click.echo(f"peak memory: {peak / 1e6:.0f} MB")
    raise SystemExit(small >= 5 or large > 12 * small or peak >= 1e9)


if __name__ == "__main__":
    main()
