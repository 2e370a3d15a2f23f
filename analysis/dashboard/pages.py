"""The dashboard's pages, drawn from the report's templates."""

from analysis.dashboard.selection import PARAMETERS, select
from analysis.dashboard.view import View
from analysis.render.page import templates
from analysis.report import build_report
from analysis.report.study import Study
from analysis.transcripts import read_transcripts
from proxy.errors import NetliftError
from proxy.store.log import Log, LogUnavailable
from proxy.store.reader import find_session


class NotFound(NetliftError):
    pass


def _draw(name: str, view: View | None, action: str | None, **values: object) -> str:
    """`action` is the page that the filters lead to; None hides them."""
    shared = {"live": True, "view": view, "link": view and view.link, "action": action}
    return templates.get_template(f"{name}.html").render({"kept": {}} | shared | values)


def report(view: View) -> str:
    scope = view.scope
    found = build_report(
        view.trial,
        view.settings,
        since=scope.since,
        until=scope.until,
        baseline=view.query.get("baseline"),
        include_open=scope.include_open,
        category=scope.category,
        now=scope.now,
    )
    return _draw("report", view, "", report=found, excerpts=None)


def sessions(view: View) -> str:
    scope = view.scope
    study = Study(view.trial, view.settings, scope)
    return _draw(
        "sessions",
        view,
        "sessions",
        selection=select(study, view.query),
        kept={key: view.query[key] for key in PARAMETERS if key in view.query},
        waiting=0 if scope.include_open else study.open,
    )


def transcript(view: View) -> str:
    if "id" not in view.query:
        raise NotFound("the address names no session")
    with Log(view.config.storage.url) as log:
        try:
            session_id = find_session(log, view.query["id"])
        except LogUnavailable:
            raise
        except NetliftError as error:
            raise NotFound(str(error)) from None
        (found,) = read_transcripts(log, view.config, [session_id], experiment=view.experiment)
    return _draw("transcript", view, None, transcript=found)


def problem(view: View | None, message: str) -> str:
    return _draw("problem", view, "", message=message)
