"""CPU per translated turn: netlift's translating process against litellm's own calls.

litellm's proxy makes the same calls and adds its own work, so the second figure is a floor for
it. Each turn has a 100 KB history and streams 200 chunks, 10 ms apart, from a simulated upstream.
"""

import asyncio
import json
import os
import time

import psutil
from aiohttp import web

from proxy.config import Upstream
from proxy.translate import Translator

SESSIONS, CHUNKS = 6, 200
HISTORY = [{"role": ("user", "assistant")[i % 2], "content": "word " * 500} for i in range(41)]
BODIES = {"messages": {"messages": HISTORY, "max_tokens": 1000}, "responses": {"input": HISTORY}}


async def reply(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await request.read()
    await response.prepare(request)
    choices = [{"index": 0, "delta": {"content": f"word {i} "}} for i in range(CHUNKS)]
    chunks = [{"choices": [c]} for c in [*choices, {"delta": {}, "finish_reason": "stop"}]]
    chunks += [{"choices": [], "usage": {"prompt_tokens": 25000, "completion_tokens": CHUNKS}}]
    for chunk in chunks:
        await response.write(f"data: {json.dumps({'id': 'c', 'model': 'm'} | chunk)}\n\n".encode())
        await asyncio.sleep(0.01)
    await response.write(b"data: [DONE]\n\n")
    return response


def serve():
    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    return web.AppRunner(app, access_log=None)


async def cpu_ms(turn, clock):
    await turn()
    before = clock()
    await asyncio.gather(*(turn() for _ in range(SESSIONS)))
    return (clock() - before) * 1000 / SESSIONS


async def netlift(url):
    translator = Translator(10, 60)
    await translator.start()
    (worker,) = psutil.Process().children()
    figures = {}
    for api, fields in BODIES.items():
        body = json.dumps({"model": "m", "stream": True} | fields).encode()

        async def turn(api=api, body=body):
            async with await translator.post(api, body, {}, Upstream(base_url=url), None) as answer:
                assert b"word 199" in await answer.read()

        figures[api] = await cpu_ms(turn, lambda: sum(worker.cpu_times()[:2]))
    print(f"translating process: {worker.memory_info().rss >> 20} MB")
    await translator.close()
    return figures


async def library(url):
    os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    import litellm

    figures = {}
    for api, call in {
        "messages": litellm.anthropic_messages,
        "responses": litellm.aresponses,
    }.items():
        options = {"api_base": url, "api_key": "none", "stream": True} | BODIES[api]

        async def turn(call=call, options=options):
            assert (
                len([event async for event in await call(model="custom_openai/m", **options)])
                > CHUNKS
            )

        figures[api] = await cpu_ms(turn, time.thread_time)
    return figures


async def main():
    runner = serve()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    ours = await netlift(url)
    # On a thread of its own, so that the upstream's CPU is not counted against it.
    theirs = await asyncio.to_thread(asyncio.run, library(url))
    for api, ms in ours.items():
        print(f"{api} to chat: {ms:.0f} ms a turn, {ms / theirs[api]:.2f} of litellm's CPU")
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
