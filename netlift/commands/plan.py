import math
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from analysis.history.profile import read_profile
from analysis.plan import Need, Plan, configured_weights, observed_sd, plan
from analysis.report.study import Scope, Study
from netlift.api import read_trial
from netlift.options import config_option, experiment_option, table_or_json_option
from proxy.config import load_config
from proxy.errors import NetliftError


def _a_number(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("nan is not a number")
    return value


@click.command()
@config_option
@experiment_option
@click.option(
    "--effect",
    type=click.FloatRange(0, 100, min_open=True),
    callback=_a_number,
    default=3.0,
    show_default=True,
    metavar="POINTS",
    help="The smallest gain over the control that is worth finding.",
)
@click.option(
    "--sd",
    type=click.FloatRange(0, 50, min_open=True),
    callback=_a_number,
    metavar="POINTS",
    help="Assume this spread of a session's outcome, and read no log.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0, 100, min_open=True, max_open=True),
    callback=_a_number,
    metavar="PERCENT",
    help="Assume a yes-or-no outcome that is this common, and read no log.",
)
@click.option(
    "--arms",
    type=click.IntRange(2, 1000),
    help="Assume this many equal arms. By default the config's, or 2 with no log.",
)
@click.option(
    "--sessions-per-day",
    type=click.FloatRange(0.01, 1e9),
    callback=_a_number,
    metavar="N",
    help="By default, the log's last four weeks.",
)
@click.option(
    "--power",
    type=click.FloatRange(0.5, 0.999),
    callback=_a_number,
    default=0.8,
    show_default=True,
    help="The chance of finding the effect.",
)
@table_or_json_option
def command(
    config_path: Path,
    experiment: str | None,
    effect: float,
    sd: float | None,
    rate: float | None,
    arms: int | None,
    sessions_per_day: float | None,
    power: float,
    format_name: str,
) -> None:
    """Work out the sessions and days needed to find an effect."""
    if sd and rate:
        raise click.UsageError("give --sd or --rate, not both")
    if rate:
        sd = _binary_sd(rate, effect)
    if sd:
        found = plan(effect, sd, [1] * (arms or 2), power=power, sessions_per_day=sessions_per_day)
    elif not config_path.exists():
        raise click.UsageError(
            f"there is no config at {config_path}; without one, give --sd or --rate"
        )
    else:
        study = Study(*read_trial(config_path, experiment), Scope(datetime.now(UTC)))
        sd, pace = _from_log(config_path, study)
        found = plan(
            effect,
            sd,
            [1] * arms if arms else configured_weights(study),
            power=power,
            sessions_per_day=sessions_per_day or pace,
            planned_sessions=study.config.planned_sessions,
            follow_up=study.config.follow_up,
        )
    as_json = format_name == "json"
    click.echo(msgspec.json.encode(found).decode() if as_json else _describe(found))


def _from_log(config_path: Path, study: Study) -> tuple[float, float | None]:
    """The spread and the pace: the experiment's own, or else those of imported history."""
    if sd := observed_sd(study):
        return sd, study.sessions_per_day
    history = read_profile(load_config(config_path), study.config)
    if history and history.sd:
        source = f"Planning from {history.sessions:,} imported sessions (observational)."
        click.echo("\n".join([source, *history.notes]), err=True)
        return history.sd, history.sessions_per_day or study.sessions_per_day
    waiting = f" ({study.open:,} more are within their follow-up)" if study.open else ""
    raise NetliftError(
        f"the log's {len(study.table.sessions):,} finished sessions{waiting} are too few, or too "
        "alike, to show how much outcomes vary; state it with --sd or --rate, or bring in past "
        "sessions with `netlift import`"
    )


def _binary_sd(rate: float, effect: float) -> float:
    if rate < 1:
        click.echo(f"Reading --rate as {rate:g}%; for {rate:.0%}, write {rate * 100:g}.", err=True)
    if rate + effect > 100:
        raise click.UsageError(f"a rate of {rate:g}% cannot rise by {effect:g} points")
    return math.sqrt(sum(share * (100 - share) for share in (rate, rate + effect)) / 2)


def _describe(plan: Plan) -> str:
    def line(need: Need) -> str:
        days = "" if need.days is None else f", {need.days:,g} days"
        return f"{need.sessions:,} sessions{days}"

    pace = f", {plan.sessions_per_day:,g} sessions a day" if plan.sessions_per_day else ""
    return (
        f"To find {plan.effect:g} points with {plan.power:.0%} power "
        f"({plan.arms} arms, sd {plan.sd:.1f} points{pace}):\n"
        f"  looking every day:  {line(plan.daily_looks)} "
        f"(planned_sessions = {plan.planned_sessions})\n"
        f"  with one end_date:  {line(plan.end_date)}"
    )
