"""Records each alert once, and posts it to the webhook once."""

import asyncio
import html
import logging
import time
from collections.abc import Iterable

import aiohttp
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError

from analysis.monitor.findings import Alert
from analysis.text import printable
from proxy.errors import NetliftError
from proxy.store.log import Log
from proxy.store.schema import TABLES

logger = logging.getLogger(__name__)

STALE_AFTER = 86400  # seconds, so that a new webhook is not flooded with old alerts
_TIMEOUT = aiohttp.ClientTimeout(total=10)

_table = TABLES["alerts"]


def alerted_at(log: Log, experiment: str) -> dict[str, float]:
    query = select(_table.c.key, _table.c.created_at).where(_table.c.experiment == experiment)
    with log.transaction() as connection:
        return {row.key: row.created_at for row in connection.execute(query)}


def record(log: Log, experiment: str, alerts: Iterable[Alert]) -> None:
    """The key names the event, so of two monitors only one inserts it and prints it."""
    known = alerted_at(log, experiment)
    for alert in alerts:
        if (key := alert.key(experiment)) in known:
            continue
        message = printable(f"Experiment {experiment}: {alert.text}.")
        row = (key, experiment, alert.arm, message, time.time(), None)
        try:
            with log.transaction() as connection:
                connection.execute(_table.insert().values(row))
        except IntegrityError:
            continue
        logger.warning("alert: %s", message)


def deliver(log: Log, url: str) -> None:
    """Oldest first. An alert is claimed before it is posted, and put back if that fails."""
    waiting = _table.c.delivered_at.is_(None)
    query = select(_table.c.key, _table.c.message).order_by(_table.c.created_at)
    with log.transaction() as connection:
        fresh = _table.c.created_at > time.time() - STALE_AFTER
        pending = connection.execute(query.where(waiting, fresh)).all()
    for key, message in pending:
        change = update(_table).where(_table.c.key == key)
        with log.transaction() as connection:
            claim = connection.execute(change.where(waiting).values(delivered_at=time.time()))
        if claim.rowcount and (fault := asyncio.run(_post(url, message))):
            with log.transaction() as connection:
                connection.execute(change.values(delivered_at=None))
            raise NetliftError(f"the webhook {fault}; its alerts are kept, and will be sent again")


async def _post(url: str, message: str) -> str | None:
    """What went wrong, if anything. aiohttp's own messages would quote the URL."""
    # Slack reads <...> as a link or a mention even with its markup off.
    body = {"text": html.escape(message, quote=False), "mrkdwn": False, "unfurl_links": False}
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
            session.post(url, json=body, allow_redirects=False) as reply,
        ):
            return None if reply.status < 300 else f"answered with status {reply.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return f"could not be reached ({type(error).__name__})"
