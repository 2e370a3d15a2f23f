"""Routes that netlift answers itself."""

import re

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from proxy.errors import RequestError
from proxy.protocols import wire
from proxy.protocols.turn import Json
from proxy.server.bodies import json_response, read_body
from proxy.server.gateway import Gateway
from proxy.server.side_routes import pass_through
from proxy.sessions.index import Unavailable
from proxy.sessions.matching import Requester, name_key, state_key

_FEEDBACK_NAME = re.compile(r"\w[\w .-]{0,63}")


def health(gateway: Gateway) -> web.Response:
    """200 even when degraded: agents are still served, so a balancer must not drop us."""
    problems = {"log": gateway.log_problem, "config": gateway.config_problem}
    return json_response(
        {
            "status": "degraded" if gateway.log_problem else "ok",
            # The details can name paths and hosts, and this route needs no key.
            "problems": [name for name, problem in problems.items() if problem],
            "log_backlog": gateway.writer.backlog,
            "lost_turns": gateway.writer.lost_turns,
        }
    )


def metrics(gateway: Gateway) -> web.Response:
    gateway.publish_health()
    headers = {"Content-Type": CONTENT_TYPE_LATEST}
    return web.Response(body=gateway.metrics.exposition(), headers=headers)


async def list_models(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    """The names that clients may ask for. Arms' models are not among them."""
    patterns = [m for experiment in gateway.config.experiments.values() for m in experiment.models]
    names = [pattern for pattern in patterns if not set("*?[") & set(pattern)]
    if not names and gateway.config.server.default_upstream:
        return await pass_through(gateway, http, requester)
    return json_response({"object": "list", "data": list(map(_model, names)), "has_more": False})


async def show_model(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    if gateway.config.claimant(name := http.match_info["name"]):
        return json_response(_model(name))
    return await pass_through(gateway, http, requester)


def _model(name: str) -> Json:
    """With the fields that both vendors' SDKs expect."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "netlift"}
    return openai | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


async def feedback(gateway: Gateway, http: web.Request, requester: Requester) -> web.StreamResponse:
    body = wire.decode_request(await read_body(http, gateway.config.server))
    session = body.get("session") or body.get("session_id") or requester.session_name
    name, value = body.get("name"), body.get("value")
    if not isinstance(session, str):
        raise _invalid('Name the "session": a reply\'s x-netlift-session, or your own id for it')
    if not (isinstance(name, str) and _FEEDBACK_NAME.fullmatch(name)):
        raise _invalid(
            '"name" must be 1 to 64 letters, digits, spaces, dots, dashes or underscores'
        )
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise _invalid('"value" must be true, false, or a number from 0 to 1 where 1 is best')
    keys = [name_key(requester.user, session), state_key(requester.user, session)]
    found = await gateway.index.look_up(keys)
    link = max((link for links in found.links.values() for link in links), default=None)
    try:
        if link is None and gateway.index.problem:
            raise Unavailable
        if link is None:
            raise RequestError(404, "session_not_found", "No session of yours has this id")
        await gateway.index.add_feedback(link.session_id, name, float(value))
    except Unavailable:
        raise RequestError(503, "log_unavailable", "The log is down; send this again") from None
    return json_response({"session": link.session_id, "name": name, "value": float(value)})


def _invalid(message: str) -> RequestError:
    return RequestError(400, "invalid_feedback", message)
