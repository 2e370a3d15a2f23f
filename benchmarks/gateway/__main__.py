"""python -m benchmarks.gateway [--litellm PROGRAM] [--nginx PROGRAM] [--rounds N]"""

import argparse
import asyncio
import shutil
from collections import defaultdict
from collections.abc import Awaitable
from functools import partial
from statistics import median

import uvloop
from numpy import percentile

from benchmarks.gateway import peers
from benchmarks.gateway.peers import Running
from benchmarks.gateway.workloads import Agents, Timings, short


async def _cost(gateway: Running, work: Awaitable[Timings]) -> tuple[float, Timings]:
    before = gateway.cpu_ms()
    timings = await work
    await asyncio.sleep(0.5)  # for turns that are written behind
    return (gateway.cpu_ms() - before) / timings.requests, timings


async def measure(gateway: Running, upstream: Running, translates: bool) -> dict[str, float]:
    figures = {"start-up, s": gateway.start_seconds}
    await short(gateway.url, 50)
    await Agents(sessions=1, turns=1).run(gateway.url)
    direct = await short(upstream.url, 1000)
    figures["short: CPU, ms"], timings = await _cost(gateway, short(gateway.url, 1000))
    for rank in (50, 99):
        added = percentile(timings.reply_ms, rank) - percentile(direct.reply_ms, rank)
        figures[f"short: added p{rank}, ms"] = added
    figures["agent: CPU, ms"], timings = await _cost(gateway, Agents().run(gateway.url))
    figures["agent: first token p50, ms"] = median(timings.first_token_ms)
    figures["agent: chunk delay p50, ms"] = median(timings.chunk_delay_ms)
    figures["agent: chunk delay p99, ms"] = percentile(timings.chunk_delay_ms, 99)
    figures["memory, MB"] = gateway.memory_mb()
    if translates:
        await Agents(sessions=1, turns=1, api="messages").run(gateway.url)
        translated = Agents(sessions=6, api="messages")
        figures["translated: CPU, ms"], timings = await _cost(gateway, translated.run(gateway.url))
        figures["translated: first token p50, ms"] = median(timings.first_token_ms)
        relayed, _ = await asyncio.gather(
            Agents(sessions=6).run(gateway.url), translated.run(gateway.url)
        )
        figures["relayed beside translated: chunk delay p50, ms"] = median(relayed.chunk_delay_ms)
        figures["memory with translation, MB"] = gateway.memory_mb()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", help="LiteLLM's command, from an environment of its own")
    parser.add_argument("--nginx", default=shutil.which("nginx"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peers.isolate()
    gateways = {"netlift": peers.netlift}
    for name, start in (("litellm", peers.litellm), ("nginx", peers.nginx)):
        if program := getattr(options, name):
            gateways[name] = partial(start, program)
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with peers.simulated_upstream() as upstream:
        for name, start in [*gateways.items()] * options.rounds:
            with start(upstream.url) as gateway:
                for row, value in uvloop.run(measure(gateway, upstream, name != "nginx")).items():
                    rows[row][name].append(value)
    others = list(gateways)[1:]
    print(f"Simulated traffic; medians of {options.rounds} rounds.")
    print(" " * 48, *(f"{name:>10}" for name in [*gateways, *(f"÷ {name}" for name in others)]))
    for row, values in rows.items():
        typical = {name: median(rounds) for name, rounds in values.items()}
        cells = [typical.get(name) for name in gateways]
        cells += [typical.get(name) and typical["netlift"] / typical[name] for name in others]
        print(f"{row:48}", *(" " * 10 if cell is None else f"{cell:10.3f}" for cell in cells))


if __name__ == "__main__":
    main()
