"""Routes that make no turn: token counts, stored responses, conversations and all the rest."""

from urllib.parse import unquote

from aiohttp import web
from msgspec import structs

from proxy.assignment import routing
from proxy.config import Api
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, guess_protocol, references, wire
from proxy.protocols.references import StoredIds
from proxy.protocols.turn import Usage
from proxy.server.bodies import off_loop_if_large, read_body
from proxy.server.collections import place_in_collection, serve_collection
from proxy.server.forwarding import forward, json_body
from proxy.server.gateway import Gateway
from proxy.server.turns import plan_request
from proxy.sessions.matching import Requester, new_session_id, state_key
from proxy.sessions.ownership import cannot_tell, not_yours, owner_links
from proxy.store.records import Link, new_turn_id
from proxy.upstream.shaping import Outgoing

_LATE_USAGE = f"""
    UPDATE turns SET {", ".join(f"{name} = ?" for name in Usage.__struct_fields__)}
    WHERE id = ? AND coalesce(output_tokens, 0) = 0"""


async def count_tokens(
    gateway: Gateway, http: web.Request, requester: Requester, api: Api
) -> web.StreamResponse:
    """Counted by the session's own model, if it has one yet. It causes no draw."""
    raw = await read_body(http, gateway.config.server)
    plan, (route, *_), _ = await plan_request(gateway, http, requester, api, raw, is_turn=False)
    if not route.upstream.speaks(api):
        raise RequestError(404, "unsupported_route", "This session's upstream cannot count tokens")
    fitted = Outgoing(
        raw, plan.request, http.headers, route.model, route.upstream, (), route.accepts
    )
    return await forward(gateway, http, route.upstream_name, api, fitted.body, sent=fitted.headers)


async def stored_state(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    """A response or a conversation, from the upstream that holds it."""
    user, state_id = requester.user, http.match_info["id"]
    if gateway.keys:
        await gateway.ownership.require(user, StoredIds(state=[state_id]))
    body = await _checked_body(gateway, http, user)
    found = await gateway.index.look_up(keys := [state_key(user, state_id)])
    link = found.newest(keys)
    if link is None and not found.complete:
        raise cannot_tell()
    if link is None and (gateway.keys or not user) and gateway.config.server.default_upstream:
        return await forward(gateway, http, _default_upstream(gateway), "responses", body)
    if link is None or link.upstream not in gateway.config.upstreams:
        raise not_yours()
    if not gateway.config.upstreams[link.upstream].speaks("responses"):
        raise RequestError(404, "not_found", "This session's upstream stores no responses")
    response = await forward(gateway, http, link.upstream, "responses", body, link.model)
    # A background response tells its usage and its items only when it is polled.
    reply = json_body(response)
    usage = PROTOCOLS["responses"].read_reply(reply).usage
    if usage.output_tokens and link.turn_id:
        gateway.writer.defer(_LATE_USAGE, (*structs.astuple(usage), link.turn_id))
    if gateway.keys and reply.get("id") == state_id and reply.get("output"):
        await gateway.index.link(owner_links(user, references.issued_in_reply(reply), link))
    return response


async def create_conversation(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    """No model is named yet, so it goes where a control arm could continue it."""
    config = gateway.config
    controls = [
        routing.upstream_of(e := gateway.epochs[n], e.default_arm) for n in config.experiments
    ]
    able = (
        name
        for name in (*controls, config.server.default_upstream)
        if name in config.upstreams and config.upstreams[name].speaks("responses")
    )
    if (upstream := next(able, None)) is None:
        raise RequestError(404, "unsupported_route", "No upstream here stores conversations")
    body = await _checked_body(gateway, http, requester.user)
    response = await forward(gateway, http, upstream, "responses", body)
    issued = references.issued_in_reply(json_body(response))
    place = (0, "") if requester.opt_out else (new_turn_id(), new_session_id())
    await gateway.index.link(owner_links(requester.user, issued, Link(b"", *place, upstream)))
    return response


async def pass_through(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    segments = [part for part in unquote(http.path).replace("\\", "/").split("/") if part][1:]
    if {".", ".."} & set(segments):
        raise RequestError(404, "not_found", "A path may not hold dot segments")
    # Stored completions, or another spelling of a response's path, would show anyone's to anyone.
    if gateway.keys and "".join(segments[:1]).lower() in ("chat", "responses", "conversations"):
        raise not_yours()
    upstream, api = _default_upstream(gateway), guess_protocol("", http.headers).api
    if gateway.config.upstreams[upstream].forward_credentials:
        # Each user has a login there, so the upstream keeps them apart.
        body = await read_body(http, gateway.config.server)
        return await forward(gateway, http, upstream, api, body)
    body = await _checked_body(gateway, http, requester.user)
    if gateway.keys and (place := place_in_collection(segments)) is not None:
        return await serve_collection(gateway, http, requester.user, upstream, api, body, place)
    return await forward(gateway, http, upstream, api, body)


async def _checked_body(gateway: Gateway, http: web.Request, user: str | None) -> bytes:
    body = await read_body(http, gateway.config.server)
    if gateway.keys and wire.looks_like_object(body):
        named = await off_loop_if_large(_named_in, body)
        await gateway.ownership.require(user, named)
    return body


def _named_in(body: bytes) -> StoredIds:
    return references.named_in_request(wire.decode_request(body))


def _default_upstream(gateway: Gateway) -> str:
    if name := gateway.config.server.default_upstream:
        return name
    message = "netlift has no such route, and no server.default_upstream to pass it to"
    raise RequestError(404, "not_found", message)
