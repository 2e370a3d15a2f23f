"""The simulated model, in all three APIs. A stream's chunks carry the time they were sent at."""

import asyncio
import json
import secrets
import sys
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

import uvloop
from aiohttp import web

CHAT_USAGE = {"prompt_tokens": 250, "completion_tokens": 200, "total_tokens": 450}
USAGE = {"input_tokens": 250, "output_tokens": 200, "total_tokens": 450}

Words = AsyncIterator[str]
Events = AsyncIterator[dict | str]


async def chat(serial: str, words: Words) -> Events:
    body = {"id": f"chatcmpl-{serial}", "created": 1, "model": "model-a"}
    body["object"] = "chat.completion.chunk"

    def chunk(finish_reason: str | None = None, **delta: object) -> dict:
        return body | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    async for word in words:
        yield chunk(content=word)
    function = {"name": "bash", "arguments": _arguments(serial)}
    call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
    yield chunk(tool_calls=[call])
    yield chunk("tool_calls")
    yield body | {"choices": [], "usage": CHAT_USAGE}
    yield "[DONE]"


async def messages(serial: str, words: Words) -> Events:
    def block(step: str, index: int, **fields: object) -> dict:
        return {"type": f"content_block_{step}", "index": index} | fields

    opening = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "model-a"}
    yield {"type": "message_start", "message": opening | {"content": [], "usage": USAGE}}
    yield block("start", 0, content_block={"type": "text", "text": ""})
    async for word in words:
        yield block("delta", 0, delta={"type": "text_delta", "text": word})
    yield block("stop", 0)
    use = {"type": "tool_use", "id": f"call_{serial}", "name": "bash", "input": {}}
    yield block("start", 1, content_block=use)
    yield block("delta", 1, delta={"type": "input_json_delta", "partial_json": _arguments(serial)})
    yield block("stop", 1)
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE}
    yield {"type": "message_stop"}


async def responses(serial: str, words: Words) -> Events:
    body = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": "model-a"}
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    said = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": []}
    yield {"type": "response.output_item.added", "output_index": 0, "item": said}
    text, place = "", {"item_id": said["id"], "output_index": 0, "content_index": 0}
    async for word in words:
        text += word
        yield {"type": "response.output_text.delta", "delta": word} | place
    said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    call = {"type": "function_call", "id": f"fc_{serial}", "call_id": f"call_{serial}"}
    output = [said, call | {"name": "bash", "arguments": _arguments(serial)}]
    for index, item in enumerate(output):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    body |= {"status": "completed", "output": output, "usage": USAGE}
    yield {"type": "response.completed", "response": body}


def _arguments(serial: str) -> str:
    return json.dumps({"command": f"cat src/{serial}.py"})


async def _words(count: int, pause: float) -> Words:
    for _ in range(count):
        yield f" @{time.monotonic_ns()}"
        await asyncio.sleep(pause)


async def reply(speak: Callable[[str, Words], Events], http: web.Request) -> web.StreamResponse:
    raw = await http.read()
    serial = secrets.token_hex(12)
    # Parsing a large request would delay the chunks of the other streams.
    if b'"stream":true' not in raw and b'"stream": true' not in raw:
        body = {"id": f"chatcmpl-{serial}", "created": 1, "model": "model-a"}
        message = {"role": "assistant", "content": f"This is reply {serial}."}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response(
            body | {"object": "chat.completion", "choices": choices, "usage": CHAT_USAGE}
        )
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http)
    words = _words(int(http.headers.get("x-chunks", 200)), float(http.headers.get("x-pause", 0.01)))
    async for event in speak(serial, words):
        name = f"event: {event['type']}\n" if "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
        await response.write(f"{name}data: {data}\n\n".encode())
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 27)
    for path, api in {
        "chat/completions": chat,
        "messages": messages,
        "responses": responses,
    }.items():
        app.router.add_post(f"/v1/{path}", partial(reply, api))
    options = {"access_log": None, "print": None, "backlog": 2048, "loop": uvloop.new_event_loop()}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), **options)
