"""Sends a chat request to an arm as the proxy would, but leaves nothing in the log."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from analysis.screening.replay.asking import Response, Send
from proxy.config import Arm, Config
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json
from proxy.upstream.connections import Upstreams
from proxy.upstream.shaping import shape


@asynccontextmanager
async def sender(config: Config) -> AsyncIterator[Send]:
    upstreams = Upstreams(config.server)
    limit = int(config.server.max_reply_mb * 2**20)

    async def send(arm: Arm, body: Json) -> Response:
        upstream, request = config.upstreams[arm.upstream], PROTOCOLS["chat"].read_request(body)
        shaped = shape(wire.encode(body), request, arm.model, upstream, [arm]).body
        try:
            async with (
                asyncio.timeout(config.server.idle_timeout.total_seconds()),
                await upstreams.post_turn(upstream, "chat", shaped, {}) as reply,
            ):
                data = bytearray()
                async for chunk in reply.content.iter_any():
                    data += chunk
                    if len(data) > limit:
                        return Response(502, b"the reply is larger than server.max_reply_mb")
                return Response(reply.status, bytes(data), reply.headers.get("retry-after", ""))
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"no whole answer from upstream {arm.upstream}: {str(error) or 'timed out'}"
            return Response(502, cause.encode())

    try:
        yield send
    finally:
        await upstreams.close()
