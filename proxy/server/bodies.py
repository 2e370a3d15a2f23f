"""Reads request bodies within their limit, and writes our own JSON replies."""

import asyncio
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.config.serving import Server
from proxy.errors import RequestError
from proxy.protocols import wire

_arriving: dict[int, web.Request] = {}


async def read_body(http: web.Request, server: Server) -> bytes:
    """The limit applies after decompression, and is checked before the body is held."""
    limit = server.max_body_mb * 2**20
    chunks: list[bytes] = []
    size = 0
    _arriving[id(http)] = http
    try:
        while max(size, http.content_length or 0) <= limit:
            if not (chunk := await http.content.readany()):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
    except (web.RequestPayloadError, HttpProcessingError):
        message = "The body does not match its Content-Encoding or Content-Length"
        raise RequestError(400, "invalid_body", message) from None
    finally:
        del _arriving[id(http)]
    message = f"The body is over the size limit of {server.max_body_mb:g} MB (server.max_body_mb)"
    raise RequestError(413, "request_too_large", message)


async def finish_uploads(seconds: float) -> None:
    """A server that is shutting down reads nothing more, so a body under way would never end."""
    deadline = time.monotonic() + seconds
    while _arriving and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    for http in _arriving.values():
        if http.transport:
            http.transport.abort()


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=wire.encode(body), content_type="application/json")
