"""One call to an upstream for a model's reply, and the turn that it leaves in the log."""

import asyncio
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp import web
from msgspec import Struct

from proxy.assignment.routing import Route
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Ending, Reply, Request, Usage
from proxy.recording.recorder import Exchange
from proxy.server.gateway import Gateway
from proxy.sessions.matching import ResolvedSession
from proxy.sessions.tracking import ReplyLinks
from proxy.store.records import Turn, new_turn_id
from proxy.upstream.relay import Relay, RelayResult
from proxy.upstream.shaping import Shaped, shape

# A fallback could do better than these. Any other refusal is about the request itself.
_OUTAGE_STATUSES = frozenset({401, 402, 403, 404, 408, 429})


class PlannedRequest(Struct):
    """A client's request, ready to be sent."""

    http: web.Request
    raw: bytes
    request: Request
    session: ResolvedSession
    blind: bool
    logged: bool
    subroute: str = ""  # such as /compact


class Attempt:
    def __init__(self, gateway: Gateway, plan: PlannedRequest, route: Route, turn: Turn) -> None:
        self._gateway = gateway
        self._plan = plan
        self._route = route
        self._turn = turn
        self._protocol = PROTOCOLS[turn.api]
        self._shown_model = plan.request.model if plan.blind and route.arm else None
        turn.arm, turn.upstream = route.arm, route.upstream_name
        turn.translated = not route.upstream.speaks(turn.api)
        session, guarded = plan.session, bool(gateway.keys)
        self._links = ReplyLinks(
            gateway.index, session, plan.request, turn, self._shown_model, guarded=guarded
        )

    async def run(self, *, has_fallback: bool = False) -> web.StreamResponse:
        """The turn gets a `fallback_id` if the fallback should answer instead."""
        plan = self._plan
        body, usage_added = self._shape()
        relay = Relay(
            self._protocol,
            self._gateway.config.server,
            self._gateway.key_masker,
            self._shown_model,
            self._links.add_body if plan.logged else None,
            hide_usage=usage_added,
        )
        headers = {"x-netlift-session": plan.session.id} if plan.logged else {}
        result = await relay.run(partial(self._send, body), plan.http, headers, plan.request.stream)
        await self.log(result, has_fallback=has_fallback)
        if result.response is None:
            raise asyncio.CancelledError
        if result.last_event:
            with suppress(ConnectionError):
                await result.response.write(result.last_event)
        return result.response

    async def log(self, result: RelayResult, *, has_fallback: bool = False) -> None:
        """Log the turn, and commit what lets the client's next request find its session."""
        turn, plan, body = self._turn, self._plan, result.body or {}
        reply = self._protocol.read_reply(body)
        turn.ending, turn.error = ending_of(result, reply)
        turn.status, turn.served_model = result.status, reply.model
        turn.first_byte_ms, turn.latency_ms = result.first_byte_ms, result.latency_ms
        invented = wire.as_object(body.get("usage")).get("netlift_usage_unknown")
        if turn.translated:
            turn.dropped = result.headers.get("x-netlift-dropped") or None
            invented = invented or result.headers.get("x-netlift-usage") == "unknown"
        turn.set_usage(Usage() if invented else reply.usage)
        outage = (turn.status or 0) >= 500 or turn.status in _OUTAGE_STATUSES
        # An answer is never restarted once output has gone out.
        if has_fallback and turn.failed and outage and not result.streamed:
            turn.fallback_id = new_turn_id()
        if not plan.logged:
            return
        size = len(plan.raw) + sum(len(part) for m in reply.messages for part in m.parts)
        self._gateway.writer.record(Exchange(turn, plan.request, result.body, size))
        retries = []
        if turn.ending != "complete" and not turn.fallback_id:
            retries = self._gateway.sessions.note_failure(plan.session, turn.id)
        await self._links.add(reply, True, retries)

    def _shape(self) -> Shaped:
        plan, route = self._plan, self._route
        if route.arm is None and not self._turn.translated:
            return Shaped(plan.raw, usage_added=False)
        # An arm's parameter rules are for making replies; other routes would refuse them.
        treatments = () if plan.subroute else route.treatments
        return shape(plan.raw, plan.request, route.model, route.upstream, treatments)

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        plan, upstreams, upstream = self._plan, self._gateway.upstreams, self._route.upstream
        api, headers = plan.request.api, plan.http.headers
        query = f"?{raw}" if (raw := plan.http.rel_url.raw_query_string) else ""
        if plan.subroute:
            path = self._protocol.path + plan.subroute + query
            return await upstreams.send(upstream, api, "POST", path, body, headers)
        return await upstreams.post_turn(upstream, api, body, headers, query)


def ending_of(result: RelayResult, reply: Reply) -> tuple[Ending, str | None]:
    """How a turn ended, and why if not well. A client may hang up once it has the whole answer."""
    if result.failure and not result.whole:
        return result.failure.ending, str(result.failure)
    if reply.error:
        return "error", reply.error
    if not result.whole:
        return "aborted", None
    if reply.messages or reply.state_ids:
        return "complete", None
    # Some servers report a failure with status 200, in a shape of their own.
    said = wire.as_text((result.body or {}).get("message"))
    return "error", said or "The upstream's reply holds no answer"
