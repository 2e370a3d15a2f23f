"""A stop that meets a request at each step of its arrival."""

import asyncio
import socket

import pytest
from aiohttp import web

from proxy.server.draining import drain, track

HEAD = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"


async def echo(http):
    track(http)
    return web.Response(body=await http.read())


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize("steps", range(8))
async def test_a_stop_does_not_wait_for_a_body_that_it_will_never_read(reused, steps):
    app = web.Application()
    app.router.add_post("/", echo)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=600)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with socket.create_connection(runner.addresses[0], timeout=60) as client:
        if reused:
            client.sendall(HEAD + b"{}")
            assert b"200 OK" in await asyncio.to_thread(client.recv, 1000)
        client.sendall(HEAD)
        for _ in range(steps):
            await asyncio.sleep(0)
        await asyncio.wait_for(drain(runner, 0), 60)
    assert runner.server is None
