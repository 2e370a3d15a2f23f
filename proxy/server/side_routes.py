"""Routes that make no turn: token counts, stored responses, conversations and all the rest."""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from msgspec import structs

from proxy.assignment import routing
from proxy.config import Api
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, guess_protocol, wire
from proxy.protocols.turn import Json, Usage
from proxy.server.bodies import read_body
from proxy.server.gateway import Gateway
from proxy.server.turns import plan_request
from proxy.sessions.matching import Requester, new_session_id, owned_key, state_key
from proxy.store.records import Link, new_turn_id
from proxy.upstream import relay
from proxy.upstream.deadline import Deadline
from proxy.upstream.relay import RelayFailure
from proxy.upstream.shaping import Outgoing
from proxy.upstream.streaming import ClientGone, StreamRelay

_LATE_USAGE = f"""
    UPDATE turns SET {", ".join(f"{name} = ?" for name in Usage.__struct_fields__)}
    WHERE id = ? AND coalesce(output_tokens, 0) = 0"""


async def count_tokens(
    gateway: Gateway, http: web.Request, requester: Requester, api: Api
) -> web.StreamResponse:
    """Counted by the session's own model, if it has one yet. It causes no draw."""
    raw = await read_body(http, gateway.config.server)
    unlogged = requester._replace(opt_out=True)
    plan, (route, *_), _ = await plan_request(gateway, http, unlogged, api, raw)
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
    keys = [state_key(requester.user, http.match_info["id"])]
    link = (await gateway.index.look_up(keys)).newest(keys)
    body = await read_body(http, gateway.config.server)
    if link is None or link.upstream not in gateway.config.upstreams:
        # The upstream's key is shared, so it would hand over another user's state.
        if gateway.keys or requester.user or not gateway.config.server.default_upstream:
            raise RequestError(404, "not_found", "No response or conversation of yours has this id")
        return await forward(gateway, http, _default_upstream(gateway), "responses", body)
    if not gateway.config.upstreams[link.upstream].speaks("responses"):
        raise RequestError(404, "not_found", "This session's upstream stores no responses")
    response = await forward(gateway, http, link.upstream, "responses", body, link.model)
    # A background response tells its usage only when it is polled.
    usage = PROTOCOLS["responses"].read_reply(_json_body(response)).usage
    if usage.output_tokens:
        gateway.writer.defer(_LATE_USAGE, (*structs.astuple(usage), link.turn_id))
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
    body = await read_body(http, config.server)
    response = await forward(gateway, http, upstream, "responses", body)
    if conversation := wire.as_text(_json_body(response).get("id")):
        keys = (state_key(requester.user, conversation), owned_key(conversation))
        place = (new_turn_id(), new_session_id(), upstream)
        await gateway.index.link([Link(key, *place) for key in keys])
    return response


async def pass_through(
    gateway: Gateway, http: web.Request, requester: Requester
) -> web.StreamResponse:
    segments = [part for part in unquote(http.path).replace("\\", "/").lower().split("/") if part]
    if {".", ".."} & set(segments):
        raise RequestError(404, "not_found", "A path may not hold dot segments")
    # Stored completions, or another spelling of a response's path, would show anyone's to anyone.
    if gateway.keys and {"chat", "responses", "conversations"} & set(segments[1:2]):
        raise RequestError(404, "not_found", "No response or conversation of yours has this id")
    upstream = _default_upstream(gateway)
    body = await read_body(http, gateway.config.server)
    return await forward(gateway, http, upstream, guess_protocol("", http.headers).api, body)


async def forward(
    gateway: Gateway,
    http: web.Request,
    upstream_name: str,
    api: Api,
    body: bytes,
    shown_model: str | None = None,
    sent: Mapping[str, str] | None = None,
) -> web.StreamResponse:
    """JSON is read whole, to be renamed; anything else flows through as it comes."""
    server, upstream = gateway.config.server, gateway.config.upstreams[upstream_name]
    path, limit = http.raw_path.removeprefix("/v1"), int(server.max_reply_mb * 2**20)
    deadline, response = Deadline(server), None
    try:
        async with (
            deadline,
            await gateway.upstreams.send(
                upstream, api, http.method, path, body, sent or http.headers
            ) as reply,
        ):
            headers = relay.reply_headers(reply, shown_model)
            if not reply.ok or (api == "responses" and not relay.is_stream(reply, expected=False)):
                content = await relay.read_whole(reply, deadline, limit)
                content = relay.blind_body(gateway.key_masker.mask_json(content), shown_model)
                return web.Response(status=reply.status, headers=headers, body=content)
            response = web.StreamResponse(status=reply.status, headers=headers)
            await response.prepare(http)
            if api == "responses":
                masker = gateway.key_masker
                stream = StreamRelay(PROTOCOLS[api], deadline, limit, masker, shown_model, None)
                with suppress(ClientGone):
                    await stream.run(reply, http)
                return response
            async for chunk in reply.content.iter_any():
                deadline.progress()
                await response.write(chunk)
            return response
    except (RelayFailure, TimeoutError, aiohttp.ClientError, ConnectionError) as error:
        if response is None:
            failure = relay.explain(error, deadline, answered=False)
            raise RequestError(failure.status, failure.code, str(failure)) from None
        # With no format of ours to say it in, only a broken connection shows a broken reply.
        if http.transport:
            http.transport.abort()
        return response


def _default_upstream(gateway: Gateway) -> str:
    if name := gateway.config.server.default_upstream:
        return name
    message = "netlift has no such route, and no server.default_upstream to pass it to"
    raise RequestError(404, "not_found", message)


def _json_body(response: web.StreamResponse) -> Json:
    body = response.body if isinstance(response, web.Response) and response.status < 300 else None
    return (wire.decode_object(body) if isinstance(body, bytes) else None) or {}
