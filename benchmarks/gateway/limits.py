"""python -m benchmarks.gateway.limits: netlift under strain, beside no gateway at all."""

import asyncio
import time
from statistics import median

import uvloop
from msgspec.json import encode
from numpy import percentile

from benchmarks.gateway import peers
from benchmarks.gateway.peers import Running
from benchmarks.gateway.workloads import Agents, Timings, client, short, text


def _delays(timings: Timings) -> str:
    p50, p99, worst = percentile(timings.chunk_delay_ms, (50, 99, 100))
    return f"chunk delay p50 {p50:.1f}, p99 {p99:.1f}, worst {worst:.0f} ms"


async def slow_streams(url: str) -> str:
    return _delays(await Agents(sessions=500, turns=1, growth=1000, chunks=100, pause=0.2).run(url))


async def large_request(url: str) -> str:
    history = [{"role": "user", "content": text(100_000)} for _ in range(200)]
    body = encode({"model": "coder", "messages": history})

    async def send() -> None:
        await asyncio.sleep(4)
        async with client() as http, http.post(f"{url}/v1/chat/completions", data=_pieces(body)):
            pass

    timings, _ = await asyncio.gather(Agents(sessions=4, turns=2, chunks=400).run(url), send())
    return _delays(timings)


async def _pieces(body: bytes):
    for start in range(0, len(body), 1 << 16):
        yield body[start : start + (1 << 16)]


async def growing_log(gateway: Running) -> None:
    """The soak. The client's own CPU is the yardstick, since its work does not grow."""
    sessions = 0
    for size in (17_500, 50_000, 100_000, 175_000):
        await short(gateway.url, size - sessions, at_once=16)
        costs = []
        for _ in range(3):
            ours, theirs = gateway.cpu_ms(), time.process_time()
            await short(gateway.url, 1000)
            await asyncio.sleep(0.3)
            costs.append((gateway.cpu_ms() - ours, (time.process_time() - theirs) * 1000))
        sessions = size + 3000
        cpu, share = median(c[0] for c in costs) / 1000, median(c[0] / c[1] for c in costs)
        print(
            f"{size:,} sessions: {cpu:.2f} ms of CPU a request, {share:.2f} of the client's;",
            f"{gateway.memory_mb():.0f} MB",
        )


def storage(upstream: Running) -> None:
    session = Agents(sessions=1, turns=200, growth=4000, chunks=20, pause=0)
    with peers.netlift(upstream.url) as gateway:
        uvloop.run(session.run(gateway.url))
        gateway.process.terminate()
        gateway.process.wait()
        size = sum(file.stat().st_size for file in gateway.folder.glob("netlift.db*"))
    print(
        f"200 turns: the whole database is {size / session.transcript_bytes:.2f} of the transcript"
    )


def main() -> None:
    peers.isolate()
    print("Simulated traffic.")
    with peers.simulated_upstream() as upstream:
        with peers.netlift(upstream.url) as gateway:
            for name, load in (("500 streams", slow_streams), ("beside 20 MB", large_request)):
                print(f"{name}, direct: ", uvloop.run(load(upstream.url)))
                print(f"{name}, netlift:", uvloop.run(load(gateway.url)))
        storage(upstream)
        with peers.netlift(upstream.url) as gateway:
            uvloop.run(growing_log(gateway))


if __name__ == "__main__":
    main()
