"""Imported sessions in the shape of an experiment, so that the same code can read them."""

from dataclasses import replace
from typing import Any

from msgspec import structs
from sqlalchemy import func, select

from analysis.history.importing.storing import IMPORTED
from analysis.metrics.definitions import history_rules
from analysis.report.history import describe_history
from analysis.report.model import History
from analysis.report.rows import session_columns
from analysis.report.study import Scope, Study
from analysis.signals import load_unenrolled
from analysis.trial import Trial
from proxy.config import Arm, Config, Experiment
from proxy.errors import NetliftError
from proxy.store.log import Log, sqlite_path
from proxy.store.schema import TABLES

_ASSIGNMENTS, _TURNS = TABLES["assignments"].c, TABLES["turns"].c


def has_history(config: Config) -> bool:
    if (path := sqlite_path(config.storage.url)) and not path.exists():
        return False
    query = select(_ASSIGNMENTS.session_id).where(_ASSIGNMENTS.experiment == IMPORTED).limit(1)
    with Log(config.storage.url) as log, log.transaction() as connection:
        return connection.scalar(query) is not None


def imported_trial(config: Config) -> Trial:
    with Log(config.storage.url) as log:
        sessions, notes = load_unenrolled(log, config, IMPORTED)
    if not sessions:
        raise NetliftError("the log holds no imported sessions; add some with `netlift import`")
    return Trial(
        IMPORTED,
        [],
        [structs.replace(session, levels={}) for session in sessions],
        notes=notes,
        has_repositories=any(session.work for session in sessions),
    )


def imported_settings(config: Config, experiment: str | None = None) -> Experiment:
    """With the score and the weights of `experiment`, or else as history is scored by default."""
    rules = config.experiments[experiment] if experiment else history_rules(config)
    return Experiment(
        models=[IMPORTED],
        control=IMPORTED,
        arms={IMPORTED: Arm(upstream=IMPORTED, model=IMPORTED)},
        score=rules.score,
        composite=rules.composite,
    )


def imported_study(config: Config, experiment: str | None, scope: Scope) -> Study:
    settings = imported_settings(config, experiment)
    return Study(imported_trial(config), settings, replace(scope, include_open=True))


def read_history(config: Config, experiment: str | None, scope: Scope) -> History:
    return describe_history(imported_study(config, experiment, scope))


def imported_columns(
    config: Config, experiment: str | None, scope: Scope
) -> tuple[dict[str, list[Any]], list[str]]:
    """The columns of `netlift outcomes`, and notes on what could not be read."""
    study = imported_study(config, experiment, scope)
    query = select(_TURNS.session_id, func.max(_TURNS.label)).where(_TURNS.label.is_not(None))
    with Log(config.storage.url) as log, log.transaction() as connection:
        labels = dict(connection.execute(query.group_by(_TURNS.session_id)).all())
    columns = session_columns(study)
    columns.pop(f"probability:{IMPORTED}", None)
    for name in columns:
        if name == "epoch" or name.startswith("probability"):  # nothing was drawn
            columns[name] = [None] * len(columns[name])
    columns["label"] = [labels.get(session_id) for session_id in columns["session_id"]]
    columns["model"] = [session.model for session in study.enrolled.sessions]
    return columns, list(study.trial.notes.values())
