"""Serves a request for a model's reply, in any of the three APIs."""

import asyncio
import time

from aiohttp import web
from msgspec import structs

from proxy import clients
from proxy.assignment import enrolment, routing
from proxy.assignment.enrolment import Entry
from proxy.assignment.routing import Route
from proxy.config import Api
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Request
from proxy.server.access import MAX_NAME_CHARS, Visitor
from proxy.server.attempt import Attempt, Call
from proxy.server.bodies import read_body
from proxy.server.gateway import Gateway
from proxy.sessions.matching import name_key
from proxy.store.records import Assignment, Link, Turn, new_turn_id

_LARGE_BODY_BYTES = 1 << 20


async def serve_turn(
    gateway: Gateway, http: web.Request, visitor: Visitor, api: Api, subroute: str = ""
) -> web.StreamResponse:
    raw = await read_body(http, gateway.config.server)
    # Shielded, so that a client that hangs up cannot leave a draw with no turn in the log.
    planning = asyncio.ensure_future(plan(gateway, http, visitor, api, raw, subroute))
    try:
        call, routes, turn = await asyncio.shield(planning)
    except asyncio.CancelledError:
        call, routes, turn = await planning
        await Attempt(gateway, call, routes[0], turn).finish()
        raise
    if subroute and not routes[0].upstream.speaks(api):
        message = f"This session's upstream lacks /v1{PROTOCOLS[api].path}{subroute}"
        raise RequestError(404, "unsupported_route", message)
    first = Attempt(gateway, call, routes[0], structs.replace(turn), has_fallback=len(routes) > 1)
    response = await first.run()
    if first.falls_back:
        again = structs.replace(turn, id=new_turn_id(), started_at=time.time())
        return await Attempt(gateway, call, routes[1], again).run()
    return response


async def plan(
    gateway: Gateway,
    http: web.Request,
    visitor: Visitor,
    api: Api,
    raw: bytes,
    subroute: str = "",
) -> tuple[Call, list[Route], Turn]:
    """Find the session and its arm. A visitor who opts out leaves nothing in the log."""
    started_at = time.time()
    if len(raw) > _LARGE_BODY_BYTES:
        request = await asyncio.to_thread(_read_request, api, raw)
    else:
        request = _read_request(api, raw)
    config = gateway.config
    experiment = config.claimant(request.model)
    routes = [] if experiment else [routing.default_route(config, request.model)]
    caller = clients.identify({name.lower(): v for name, v in http.headers.items()}, request)
    if subroute or request.compacts:
        caller = structs.replace(caller, kind="compaction")
    if gateway.keys and request.state_ids:
        await gateway.sessions.refuse_foreign_state(visitor, request)
    place = await gateway.sessions.find(visitor, caller, request, raw)
    label = visitor.session_name or next(iter(caller.session_ids[-1:]), None)
    turn = Turn(
        id=new_turn_id(),
        session_id=place.session_id,
        started_at=started_at,
        api=api,
        kind=caller.kind,
        requested_model=request.model,
        experiment=experiment,
        user_name=visitor.user,
        client=caller.client,
        label=label and _storable(label),
        anchor_id=place.anchor.turn_id if place.anchor else None,
        new_from=place.new_from,
    )
    if place.is_new:
        # Clients may send our own id back.
        place.names.append(name_key(visitor.user, place.session_id))
    elif place.names and not visitor.opt_out:
        # A side request under the new name may arrive while this reply is still streaming.
        await gateway.index.link([Link(key, turn.id, place.session_id) for key in place.names])
        place.names = []
    if experiment:
        entry = Entry(experiment, visitor, caller, request, place, started_at)
        assignment = await _assignment(gateway, entry)
        turn.ambiguous = any(
            experiment in rival and rival[experiment].arm != assignment.arm
            for rival in place.rivals
        )
        routes = routing.session_routes(
            config,
            gateway.epochs[experiment],
            assignment,
            sealed=request.sealed,
            holder=entry.holder,
        )
    blind = experiment is not None and config.experiments[experiment].blind
    return Call(http, raw, request, place, blind, not visitor.opt_out, subroute), routes, turn


async def _assignment(gateway: Gateway, entry: Entry) -> Assignment:
    epoch = gateway.epochs[entry.experiment]
    pinned = enrolment.pinned_arm(epoch, entry.visitor)
    if entry.visitor.opt_out:
        known = entry.place.assignments.get(entry.experiment)
        assignment = known or enrolment.undrawn(epoch, entry, "pinned")
    else:
        assignment = await enrolment.assignment_for(gateway, entry)
    # A session pinned midway still counts for the arm that it drew.
    return structs.replace(assignment, arm=pinned) if pinned else assignment


def _read_request(api: Api, raw: bytes) -> Request:
    request = PROTOCOLS[api].read_request(wire.decode_request(raw))
    if not request.model:
        raise RequestError(400, "missing_model", 'The body must name a "model", as a string')
    if len(request.model) > MAX_NAME_CHARS or not request.model.isprintable():
        message = f"A model name is at most {MAX_NAME_CHARS} printable characters"
        raise RequestError(400, "invalid_model", message)
    return request


def _storable(label: str) -> str:
    return label[:MAX_NAME_CHARS].encode(errors="backslashreplace").decode()
