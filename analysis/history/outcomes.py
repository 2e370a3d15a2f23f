"""Imported sessions in the columns of `netlift outcomes`, scored as an experiment would."""

from dataclasses import replace
from typing import Any

from msgspec import structs
from sqlalchemy import func, select

from analysis.history.importing.storing import IMPORTED
from analysis.report.rows import session_columns
from analysis.report.study import Scope, Study
from analysis.signals import load_unenrolled
from analysis.trial import Trial
from proxy.config import Arm, Config, Experiment
from proxy.errors import NetliftError
from proxy.store.log import Log
from proxy.store.schema import TABLES


def imported_columns(
    config: Config, experiment: str | None, scope: Scope
) -> tuple[dict[str, list[Any]], list[str]]:
    """The columns, and notes on what could not be read. With no experiment, the score is 2."""
    turns = TABLES["turns"].c
    query = select(turns.session_id, func.max(turns.label)).where(turns.label.is_not(None))
    with Log(config.storage.url) as log:
        sessions, notes = load_unenrolled(log, config, IMPORTED)
        with log.transaction() as connection:
            labels = dict(connection.execute(query.group_by(turns.session_id)).all())
    if not sessions:
        raise NetliftError("the log holds no imported sessions; add some with `netlift import`")
    arms = {IMPORTED: Arm(upstream=IMPORTED, model=IMPORTED)}
    rules = Experiment(models=[IMPORTED], control=IMPORTED, arms=arms, score=2)
    if experiment is not None:
        unlimited = {"max_sessions": None, "end_date": None}
        rules = config.experiments[experiment].model_copy(update=unlimited)
    trial = Trial(IMPORTED, [], [structs.replace(session, levels={}) for session in sessions])
    columns = session_columns(Study(trial, rules, replace(scope, include_open=True)))
    columns.pop(f"probability:{IMPORTED}", None)
    for name in columns:
        if name == "epoch" or name.startswith("probability"):  # nothing was drawn
            columns[name] = [None] * len(columns[name])
    columns["label"] = [labels.get(session_id) for session_id in columns["session_id"]]
    return columns, list(notes.values())
