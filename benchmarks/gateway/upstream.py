"""The simulated model. A stream's chunks carry the time at which they were sent."""

import asyncio
import json
import secrets
import sys
import time

import uvloop
from aiohttp import web

USAGE = {"prompt_tokens": 250, "completion_tokens": 200, "total_tokens": 450}


async def reply(http: web.Request) -> web.StreamResponse:
    raw = await http.read()
    serial = secrets.token_hex(12)
    body = {"id": f"chatcmpl-{serial}", "created": 1, "model": "model-a"}
    # Parsing a large request would delay the chunks of the other streams.
    if b'"stream":true' not in raw and b'"stream": true' not in raw:
        message = {"role": "assistant", "content": f"This is reply {serial}."}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response(
            body | {"object": "chat.completion", "choices": choices, "usage": USAGE}
        )
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)

    async def send(**fields: object) -> None:
        chunk = body | {"object": "chat.completion.chunk"} | fields
        await response.write(f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode())

    async def add(finish_reason: str | None = None, **delta: object) -> None:
        await send(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    pause = float(http.headers.get("x-pause", 0.01))
    for _ in range(int(http.headers.get("x-chunks", 200))):
        await add(content=f" @{time.monotonic_ns()}")
        await asyncio.sleep(pause)
    function = {"name": "bash", "arguments": json.dumps({"command": f"cat src/{serial}.py"})}
    call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
    await add(tool_calls=[call])
    await add("tool_calls")
    await send(choices=[], usage=USAGE)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 27)
    app.router.add_post("/v1/chat/completions", reply)
    options = {"access_log": None, "print": None, "backlog": 2048, "loop": uvloop.new_event_loop()}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), **options)
