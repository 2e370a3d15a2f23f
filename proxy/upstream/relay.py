"""Carries one upstream reply to the client, and returns what happened on the way."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web
from msgspec import Struct
from multidict import CIMultiDict

from proxy.config.serving import Server
from proxy.masking import Masker
from proxy.protocols import Protocol, sse, wire
from proxy.protocols.turn import Ending, Json
from proxy.transport.headers import end_to_end
from proxy.upstream.blinding import StreamBlinder, rename_model
from proxy.upstream.deadline import Deadline

# Parsing waits for the stream's end, unless this much has piled up.
_UNPARSED_BYTES = 128 << 10
_TAIL_SECONDS = 0.05


class RelayFailure(Exception):
    """No good reply reached the client, or not a whole one."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending
        self.status = 504 if ending == "timeout" else 502
        self.code = f"upstream_{ending}"


class ClientGone(Exception):
    pass


class RelayResult(Struct):
    response: web.StreamResponse | None = None  # None if the handler was cancelled
    status: int | None = None
    headers: Mapping[str, str] = {}  # the upstream's
    body: Json | None = None  # as if unstreamed
    streamed: bool = False
    whole: bool = False  # the upstream sent a successful reply to its end
    failure: RelayFailure | None = None
    last_event: bytes = b""  # tells the client of the failure; it retries at once, so log first
    first_byte_ms: float | None = None
    latency_ms: float = 0


def is_stream(reply: aiohttp.ClientResponse, *, expected: bool) -> bool:
    kind = reply.headers.get("Content-Type", "").lower()
    mislabelled = expected and not kind.startswith(("application/json", "text/html"))
    return reply.status == 200 and ("text/event-stream" in kind or mislabelled)


def explain(error: Exception, deadline: Deadline, *, answered: bool) -> RelayFailure:
    """aiohttp's own messages can hold URLs and headers, so only the fault's name is passed on."""
    if isinstance(error, RelayFailure):
        return error
    if isinstance(error, TimeoutError):
        return RelayFailure("timeout", deadline.explanation)
    cause = type(getattr(error, "os_error", error)).__name__
    if answered:
        return RelayFailure("cut_off", f"The upstream broke off its reply ({cause})")
    return RelayFailure("unreachable", f"The upstream could not be reached ({cause})")


def reply_headers(reply: aiohttp.ClientResponse, shown_model: str | None) -> CIMultiDict[str]:
    headers = end_to_end(reply.headers)
    if shown_model and shown_model.isprintable() and "openai-model" in headers:
        headers["openai-model"] = shown_model
    return headers


async def read_whole(reply: aiohttp.ClientResponse, deadline: Deadline, limit: int) -> bytes:
    body = bytearray()
    while chunk := await reply.content.readany():
        deadline.progress()
        body += chunk
        if len(body) > limit:
            raise _too_long(limit)
    return bytes(body)


def blind_body(body: bytes, shown_model: str | None) -> bytes:
    return rename_model(body, shown_model) if shown_model else body


class Relay:
    """Writes each event of a stream on as it arrives, and parses a copy only when it must."""

    def __init__(
        self,
        protocol: Protocol,
        server: Server,
        key_masker: Masker,
        shown_model: str | None,
        commit: Callable[[Json, bool], Awaitable[None]] | None = None,
        *,
        hide_usage: bool = False,
    ) -> None:
        """`commit` gets a stream's reply so far, and whether it is whole, before the client."""
        self._protocol = protocol
        self._assembler = protocol.assembler()
        self._deadline = Deadline(server)
        self._limit = int(server.max_reply_mb * 2**20)
        self._key_masker = key_masker
        self._shown_model = shown_model
        self._blinder = (
            StreamBlinder(shown_model, protocol.stream_envelope) if shown_model else None
        )
        self._commit = commit
        self._hide_usage = hide_usage
        self._unparsed: list[bytes] = []
        self._writing = False  # a timeout now is the client's doing
        self._started = time.monotonic()
        self._result = RelayResult()

    async def run(
        self,
        send: Callable[[], Awaitable[aiohttp.ClientResponse]],
        http: web.Request,
        own_headers: dict[str, str],
        expect_stream: bool,
    ) -> RelayResult:
        """It returns even when cancelled, since that turn must be logged too."""
        result = self._result
        try:
            async with self._deadline, await send() as reply:
                self._deadline.progress()
                result.status, result.headers = reply.status, reply.headers
                headers = reply_headers(reply, self._shown_model)
                headers.update(own_headers)
                if is_stream(reply, expected=expect_stream):
                    await self._relay_stream(reply, http, headers)
                else:
                    await self._relay_whole(reply, headers)
        except (RelayFailure, TimeoutError, aiohttp.ClientError) as error:
            self._fail(error, http, own_headers)
        except ClientGone:
            pass
        except asyncio.CancelledError:
            result.response = None
        result.latency_ms = result.latency_ms or self._elapsed_ms()
        if result.streamed:
            result.body, result.whole = self._body(), self._assembler.finished
            if (failure := result.failure) and not (result.whole or self._writing):
                event = self._protocol.error_event(failure.code, str(failure), result.body)
                result.last_event = event
        return result

    def _fail(self, error: Exception, http: web.Request, own_headers: dict[str, str]) -> None:
        result = self._result
        if self._writing:
            result.failure = RelayFailure("aborted", "The client stopped reading")
            if http.transport:
                http.transport.abort()
            return
        result.failure = failure = explain(error, self._deadline, answered=bool(result.status))
        if not result.streamed:
            result.status = failure.status
            body = self._protocol.error_body(failure.status, failure.code, str(failure))
            result.response = web.json_response(
                body=wire.encode(body), status=failure.status, headers=own_headers
            )

    async def _relay_whole(self, reply: aiohttp.ClientResponse, headers: CIMultiDict[str]) -> None:
        result = self._result
        result.first_byte_ms = self._elapsed_ms()
        content = await read_whole(reply, self._deadline, self._limit)
        if not (succeeded := 200 <= reply.status < 300):
            # Some upstreams quote the key that they refuse.
            content = self._key_masker.mask_json(content)
        result.body = wire.decode_object(content)
        result.whole = succeeded and result.body is not None
        if result.whole:
            content = blind_body(content, self._shown_model)
        else:
            stated = wire.error_text((result.body or {}).get("error"))
            cause = stated or content[:4000].decode(errors="replace") or f"status {reply.status}"
            result.failure = RelayFailure("error", cause)
        result.response = web.Response(status=reply.status, headers=headers, body=content)

    async def _relay_stream(
        self, reply: aiohttp.ClientResponse, http: web.Request, headers: CIMultiDict[str]
    ) -> None:
        result = self._result
        headers.setdefault("X-Accel-Buffering", "no")
        result.streamed, result.response = True, web.StreamResponse(headers=headers)
        try:
            await result.response.prepare(http)
        except ConnectionError:
            raise ClientGone from None
        await self.pass_events(reply, result.response, self._deadline)
        result.latency_ms = self._elapsed_ms()
        # Reading to the end lets the connection be used again.
        if not reply.content.is_eof():
            with suppress(TimeoutError):
                await asyncio.wait_for(reply.content.wait_eof(), _TAIL_SECONDS)

    async def pass_events(
        self, reply: aiohttp.ClientResponse, response: web.StreamResponse, deadline: Deadline
    ) -> None:
        result, limit = self._result, self._limit
        framer = sse.Framer()
        is_milestone, read = self._protocol.milestone.search, reply.content.readany
        received = parsed = 0
        while not self._assembler.terminated and received <= limit and (data := await read()):
            deadline.progress()
            received += len(data)
            if not (events := framer.feed(data)):
                continue
            self._unparsed.append(events)
            if result.first_byte_ms is None and b"data:" in events:
                result.first_byte_ms = self._elapsed_ms()
            if is_milestone(events):
                events = await self._pass_milestone(events)
            elif received - parsed > _UNPARSED_BYTES:
                parsed = received
                self._parse()
            await self._write(response, events)
        if received > limit and not self._assembler.terminated:
            raise _too_long(limit)
        # Some servers leave the blank line off their last event.
        if framer.unfinished and not self._assembler.terminated:
            self._unparsed.append(bytes(framer.unfinished) + b"\n\n")
            ending = await self._pass_milestone(self._unparsed[-1])
            if self._assembler.terminated:
                await self._write(response, ending)
        self._parse()
        if not self._assembler.finished:
            raise RelayFailure("cut_off", "The upstream ended its stream before the reply's end")

    async def _pass_milestone(self, events: bytes) -> bytes:
        body = self._body()
        if self._commit:
            await self._commit(body, self._assembler.finished)
        if self._hide_usage and b'"usage"' in events:
            return b"".join(event for event in sse.split_events(events) if not _only_usage(event))
        return events

    async def _write(self, response: web.StreamResponse, events: bytes) -> None:
        self._writing = True
        try:
            await response.write(self._blinder.blind(events) if self._blinder else events)
        except ConnectionError:
            raise ClientGone from None
        self._writing = False

    def _elapsed_ms(self) -> float:
        return round((time.monotonic() - self._started) * 1000, 3)

    def _body(self) -> Json:
        self._parse()
        return self._assembler.body()

    def _parse(self) -> None:
        self._assembler.feed(b"".join(self._unparsed))
        self._unparsed.clear()


def _only_usage(event: bytes) -> bool:
    if b'"usage"' not in event:
        return False
    chunk = wire.decode_object(next(sse.payloads(event), b"")) or {}
    return bool(chunk.get("usage")) and not chunk.get("choices") and not chunk.get("error")


def _too_long(limit: int) -> RelayFailure:
    message = f"The reply is over the limit of {limit / 2**20:g} MB (server.max_reply_mb)"
    return RelayFailure("cut_off", message)
