"""Passes a request that makes no turn to an upstream, and its reply back."""

from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web

from proxy.config import Api
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json
from proxy.server.gateway import Gateway
from proxy.upstream import relay
from proxy.upstream.deadline import Deadline
from proxy.upstream.relay import RelayFailure
from proxy.upstream.streaming import ClientGone, StreamRelay


async def forward(
    gateway: Gateway,
    http: web.Request,
    upstream_name: str,
    api: Api,
    body: bytes,
    shown_model: str | None = None,
    sent: Mapping[str, str] | None = None,
    *,
    whole: bool = False,
    path: str = "",
) -> web.StreamResponse:
    """The reply flows through as it comes, unless it is wanted `whole` or must be renamed."""
    server, upstream = gateway.config.server, gateway.config.upstreams[upstream_name]
    path, limit = path or http.raw_path.removeprefix("/v1"), int(server.max_reply_mb * 2**20)
    deadline, response = Deadline(server), None
    try:
        async with (
            deadline,
            await gateway.upstreams.send(
                upstream, api, http.method, path, body, sent or http.headers
            ) as reply,
        ):
            headers = relay.reply_headers(reply, shown_model)
            streams = relay.is_stream(reply, expected=False)
            if not reply.ok or ((whole or api == "responses") and not streams):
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
                await response.write(gateway.key_masker.mask_json(chunk) if streams else chunk)
            return response
    except (RelayFailure, TimeoutError, aiohttp.ClientError, ConnectionError) as error:
        if response is None:
            failure = relay.explain(error, deadline, answered=False)
            raise RequestError(failure.status, failure.code, str(failure)) from None
        # With no format of ours to say it in, only a broken connection shows a broken reply.
        if http.transport:
            http.transport.abort()
        return response


def json_body(response: web.StreamResponse) -> Json:
    body = response.body if isinstance(response, web.Response) and response.status < 300 else None
    return (wire.decode_reply(body) if isinstance(body, bytes) else None) or {}
