"""One call to an upstream for a model's reply, and the turn that it leaves in the log."""

import asyncio
import time
from contextlib import suppress

import aiohttp
from aiohttp import web
from msgspec import Struct

from proxy.assignment.routing import Route
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json, Message, Reply, Request, Usage
from proxy.recording.recorder import Exchange
from proxy.server.gateway import Gateway
from proxy.sessions import lineage
from proxy.sessions.matching import Place, owned_key, state_key
from proxy.store.records import Link, Turn
from proxy.upstream import relay
from proxy.upstream.deadline import Deadline
from proxy.upstream.relay import ClientGone, StreamRelay, UpstreamFailure
from proxy.upstream.shaping import Shaped, shape

# A fallback could do better than these. Any other refusal is about the request itself.
_OUTAGE_STATUSES = frozenset({401, 402, 403, 404, 408, 429})
_TAIL_SECONDS = 0.05
_MAX_CHOICES = 16


class Call(Struct):
    """A client's request, ready to be sent."""

    http: web.Request
    raw: bytes
    request: Request
    place: Place
    blind: bool
    logged: bool
    subroute: str = ""  # such as /compact


class Attempt:
    def __init__(
        self, gateway: Gateway, call: Call, route: Route, turn: Turn, *, has_fallback: bool = False
    ) -> None:
        self._has_fallback = has_fallback
        self._gateway = gateway
        self._call = call
        self._route = route
        self._turn = turn
        self._protocol = PROTOCOLS[turn.api]
        self._shown_model = call.request.model if call.blind and route.arm else None
        self._limit = int(gateway.config.server.max_reply_mb * 2**20)
        self._started = time.monotonic()
        self._linked: set[bytes] = set()
        self._linked_messages: list[Message] = []
        self._body: Json | None = None
        self._stream: StreamRelay | None = None
        self._response: web.StreamResponse | None = None
        self._usage_known = True
        turn.arm, turn.upstream = route.arm, route.upstream_name
        turn.translated = not route.upstream.speaks(turn.api)

    @property
    def falls_back(self) -> bool:
        """An answer is never restarted once output has gone out."""
        status = self._turn.status or 0
        outage = status >= 500 or status in _OUTAGE_STATUSES
        return self._has_fallback and self._turn.failed and outage and self._stream is None

    async def run(self) -> web.StreamResponse:
        deadline = Deadline(self._gateway.config.server)
        try:
            async with deadline:
                self._response = await self._exchange(deadline)
        except (UpstreamFailure, TimeoutError, aiohttp.ClientError) as error:
            self._fail(relay.explain(error, deadline, answered=self._turn.status is not None))
        except ClientGone:
            pass
        except asyncio.CancelledError:
            await self.finish()
            raise
        failure = self._stream and self._turn.failed and not self._stream.assembler.finished
        await self.finish()
        assert self._response is not None
        if failure:
            code, message = f"upstream_{self._turn.ending}", self._turn.error or ""
            with suppress(ConnectionError):
                await self._response.write(
                    self._protocol.error_event(code, message, self._body or {})
                )
        return self._response

    async def finish(self) -> None:
        """Log the turn, and commit what lets the client's next request find its session."""
        turn, call = self._turn, self._call
        turn.latency_ms = turn.latency_ms or self._elapsed_ms(time.monotonic())
        if stream := self._stream:
            self._body = stream.body()
            turn.first_byte_ms = stream.first_event_at and self._elapsed_ms(stream.first_event_at)
            # A client may hang up as soon as it has the whole answer.
            if stream.assembler.finished:
                turn.ending, turn.error = "complete", None
        reply = self._protocol.read_reply(self._body or {})
        if reply.error and (turn.ending == "complete" or not turn.error):
            turn.ending, turn.error = "error", reply.error
        elif turn.ending == "complete" and not (reply.messages or reply.state_ids):
            # Some servers report a failure with status 200, in a shape of their own.
            said = wire.as_text((self._body or {}).get("message"))
            turn.ending, turn.error = "error", said or "The upstream's reply holds no answer"
        turn.served_model = reply.model
        invented = wire.as_object((self._body or {}).get("usage")).get("netlift_usage_unknown")
        turn.set_usage(reply.usage if self._usage_known and not invented else Usage())
        if not call.logged:
            return
        size = len(call.raw) + sum(len(part) for m in reply.messages for part in m.parts)
        self._gateway.writer.record(Exchange(turn, call.request, self._body, size))
        retries = []
        if turn.ending != "complete" and not self.falls_back:
            retries = self._gateway.sessions.note_failure(call.place, turn.id)
        await self._link(reply, whole=True, extra=retries)

    async def _exchange(self, deadline: Deadline) -> web.StreamResponse:
        call, turn = self._call, self._turn
        body, usage_added = self._shape()
        async with await self._send(body) as reply:
            deadline.progress()
            turn.status = reply.status
            if turn.translated:
                turn.dropped = reply.headers.get("x-netlift-dropped") or None
                self._usage_known = reply.headers.get("x-netlift-usage") != "unknown"
            headers = relay.reply_headers(reply, self._shown_model)
            if call.logged:
                headers["x-netlift-session"] = turn.session_id
            if not relay.is_stream(reply, expected=call.request.stream):
                turn.first_byte_ms = self._elapsed_ms(time.monotonic())
                content = self._take_whole(await relay.read_whole(reply, deadline, self._limit))
                return web.Response(status=reply.status, headers=headers, body=content)
            headers.setdefault("X-Accel-Buffering", "no")
            self._response = response = web.StreamResponse(headers=headers)
            self._stream = StreamRelay(
                self._protocol, self._shown_model, self._commit, hide_usage=usage_added
            )
            try:
                await response.prepare(call.http)
            except ConnectionError:
                raise ClientGone from None
            await self._stream.run(reply, response, deadline, self._limit)
            turn.latency_ms = self._elapsed_ms(time.monotonic())
            # Reading to the end lets the connection be used again.
            if not reply.content.is_eof():
                with suppress(TimeoutError):
                    await asyncio.wait_for(reply.content.wait_eof(), _TAIL_SECONDS)
            return response

    def _shape(self) -> Shaped:
        call, route = self._call, self._route
        if route.arm is None and not self._turn.translated:
            return Shaped(call.raw, usage_added=False)
        # An arm's parameter rules are for making replies; other routes would refuse them.
        treatments = () if call.subroute else route.treatments
        return shape(call.raw, call.request, route.model, route.upstream, treatments)

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        call, upstreams, upstream = self._call, self._gateway.upstreams, self._route.upstream
        api, headers = call.request.api, call.http.headers
        query = f"?{raw}" if (raw := call.http.rel_url.raw_query_string) else ""
        if call.subroute:
            path = self._protocol.path + call.subroute + query
            return await upstreams.send(upstream, api, "POST", path, body, headers)
        return await upstreams.post_turn(upstream, api, body, headers, query)

    def _take_whole(self, content: bytes) -> bytes:
        turn = self._turn
        succeeded = turn.status is not None and 200 <= turn.status < 300
        if not succeeded:
            # Some upstreams quote the key that they refuse.
            content = self._gateway.key_masker.mask_json(content)
        self._body = wire.decode_object(content)
        if succeeded and self._body is not None:
            turn.ending = "complete"
            return relay.blind_body(content, self._shown_model)
        turn.ending = "error"
        stated = wire.error_text((self._body or {}).get("error"))
        turn.error = stated or content[:4000].decode(errors="replace") or f"status {turn.status}"
        return content

    def _fail(self, failure: UpstreamFailure) -> None:
        turn = self._turn
        if self._stream and self._stream.writing:
            turn.error = "The client stopped reading"
            if transport := self._call.http.transport:
                transport.abort()
            return
        turn.ending, turn.error = failure.ending, str(failure)
        if self._stream is None:
            turn.status = failure.status
            self._response = web.Response(
                status=failure.status,
                body=wire.encode(
                    self._protocol.error_body(failure.status, failure.code, turn.error)
                ),
                content_type="application/json",
                headers={"x-netlift-session": turn.session_id} if self._call.logged else None,
            )

    async def _commit(self, body: Json, whole: bool) -> None:
        if self._call.logged:
            await self._link(self._protocol.read_reply(body), whole=whole, extra=[])

    async def _link(self, reply: Reply, *, whole: bool, extra: list[Link]) -> None:
        turn, request = self._turn, self._call.request
        keys = list(self._call.place.names)
        if whole and reply.messages != self._linked_messages:
            self._linked_messages = reply.messages
            for message in reply.messages[:_MAX_CHOICES]:
                keys += lineage.reply_keys(turn.user_name, request.messages, message)
        links = {key: Link(key, turn.id, turn.session_id, turn.upstream) for key in keys}
        conversation = request.body.get("conversation")
        named = wire.as_text(conversation) or wire.as_text(wire.as_object(conversation).get("id"))
        for state_id in filter(None, (*reply.state_ids, named)):
            key = state_key(turn.user_name, state_id)
            links[key] = Link(key, turn.id, turn.session_id, turn.upstream, self._shown_model)
            if self._gateway.keys:
                links[owned_key(state_id)] = Link(owned_key(state_id), turn.id, turn.session_id)
        if fresh := [link for key, link in links.items() if key not in self._linked] + extra:
            self._linked.update(links)
            await self._gateway.index.link(fresh)

    def _elapsed_ms(self, moment: float) -> float:
        return round((moment - self._started) * 1000, 3)
