"""Calls upstreams in the client's API: directly, or through the translator."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp

from proxy.config import Api, Arm, Upstream
from proxy.config.serving import Server
from proxy.masking import Masker
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json
from proxy.translate import Translator
from proxy.translate.exchange import UpstreamError
from proxy.translate.failures import read_error
from proxy.transport.client import HttpClient, read_whole
from proxy.transport.headers import for_upstream, own_headers
from proxy.upstream.shaping import shape


class WholeReply(NamedTuple):
    status: int
    body: bytes  # with the upstream's keys masked
    headers: Mapping[str, str]

    def error(self) -> UpstreamError:
        body = wire.decode_object(self.body) or self.body.decode(errors="replace")
        return read_error(self.status, body, self.headers)


class Upstreams:
    def __init__(self, server: Server) -> None:
        self._server = server
        connect_seconds = server.connect_timeout.total_seconds()
        self.translator = Translator(connect_seconds, server.idle_timeout.total_seconds())
        self._http = HttpClient(connect_seconds)

    async def close(self) -> None:
        await self._http.close()
        await self.translator.close()

    async def ask(self, upstream: Upstream, arm: Arm, api: Api, body: Json) -> WholeReply:
        """Send a request of our own to an arm, as a client's would be sent, but log nothing."""
        request = PROTOCOLS[api].read_request(body)
        shaped = shape(wire.encode(body), request, arm.model, upstream, [arm]).body
        async with (
            asyncio.timeout(self._server.idle_timeout.total_seconds()),
            await self.post_turn(upstream, api, shaped, own_headers(api)) as reply,
        ):
            data = await read_whole(reply, int(self._server.max_reply_mb * 2**20))
        masker = Masker.for_replies(upstream, failed=reply.status >= 400)
        return WholeReply(reply.status, masker.mask_json(data), reply.headers)

    async def post_turn(
        self, upstream: Upstream, api: Api, body: bytes, headers: Mapping[str, str], query: str = ""
    ) -> aiohttp.ClientResponse:
        """Ask for a reply in `api`, whether or not the upstream speaks it."""
        if upstream.speaks(api):
            return await self.send(
                upstream, api, "POST", PROTOCOLS[api].path + query, body, headers
            )
        outgoing = for_upstream(headers, api, upstream, None)
        return await self.translator.post(api, body, outgoing, upstream, upstream.api_key())

    async def send(
        self,
        upstream: Upstream,
        api: Api,
        method: str,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
    ) -> aiohttp.ClientResponse:
        """Relay a request to `path`, which is below /v1, already encoded, and may have a query."""
        outgoing = for_upstream(headers, api, upstream, upstream.api_key())
        # curl -d calls JSON a form.
        if body[:1] == b"{" and "json" not in outgoing.get("Content-Type", ""):
            outgoing["Content-Type"] = "application/json"
        return await self._http.send(upstream, method, path, body, outgoing)
