"""Asks models for chat replies in bulk, with retries and within a spending cap."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import aiohttp

from analysis.cost import turn_cost
from proxy.config import Arm, Upstream
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json, Message, Usage
from proxy.upstream.connections import Upstreams, WholeReply

_BYTES_PER_TOKEN = 3.5
_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 60
_ABOUT_THE_REQUEST = (400, 413, 422)
_ABOUT_THE_MODEL = (401, 402, 403, 404, 405)


class Target(NamedTuple):
    name: str
    arm: Arm
    upstream: Upstream

    def cost(self, usage: Usage) -> float | None:
        return turn_cost(
            usage, self.arm.model, self.upstream.vendor_name(), self.arm.price, time.time()
        )


class Completion(NamedTuple):
    message: Message | None = None
    dollars: float | None = None
    fault: str = ""  # why there is no message
    refused: bool = False  # the fault lies with the request, so no later try can do better


def estimated_tokens(value: object) -> int:
    return round(len(wire.encode(value)) / _BYTES_PER_TOKEN)


class Asker:
    def __init__(self, spending_cap: float, *, most_outages: int) -> None:
        """A target is given up once `most_outages` requests in a row have failed every attempt."""
        self.spent = 0.0
        self.given_up: dict[str, str] = {}  # a target's name -> why
        self._cap, self._most_outages = spending_cap, most_outages
        self._outages: Counter[str] = Counter()

    async def ask(
        self,
        upstreams: Upstreams,
        target: Target,
        request: Json,
        expected: Usage,
        well_formed: Callable[[Message], object] = lambda _: True,
    ) -> Completion:
        """A reply that states no usage is charged as `expected`."""
        for attempt in range(1, _ATTEMPTS + 1):
            if self.spent >= self._cap:
                self.given_up.setdefault(target.name, f"the cap of ${self._cap:g} is spent")
            if target.name in self.given_up:
                return Completion(fault=self.given_up[target.name])
            sent = await _send(upstreams, target, request)
            reply = PROTOCOLS["chat"].read_reply(wire.decode_object(sent.body) or {})
            if sent.status == 200 and reply.messages and not reply.error:
                known = reply.usage.input_tokens and reply.usage.output_tokens is not None
                dollars = target.cost(reply.usage if known else expected)
                self.spent += dollars or 0
                self._outages[target.name] = 0
                if well_formed(reply.message):
                    return Completion(reply.message, dollars)
                fault = "no answer in the form that was asked for"
                continue
            fault = f"status {sent.status}: {str(sent.error())[:300]}"
            if sent.status in _ABOUT_THE_REQUEST:
                return Completion(fault=fault, refused=True)
            self._outages[target.name] += attempt == _ATTEMPTS
            if sent.status in _ABOUT_THE_MODEL or self._outages[target.name] >= self._most_outages:
                self.given_up.setdefault(target.name, fault)
            elif attempt < _ATTEMPTS:
                asked = sent.headers.get("retry-after", "")[:9]
                wait = int(asked) if asked.isdecimal() else 2**attempt
                await asyncio.sleep(min(wait, _LONGEST_WAIT_SECONDS))
        return Completion(fault=fault)


async def _send(upstreams: Upstreams, target: Target, request: Json) -> WholeReply:
    try:
        return await upstreams.ask(target.upstream, target.arm, "chat", request)
    except (aiohttp.ClientError, TimeoutError, RequestError) as error:
        cause = f"no whole answer from upstream {target.arm.upstream}: {str(error) or 'timed out'}"
        return WholeReply(502, cause.encode(), {})
