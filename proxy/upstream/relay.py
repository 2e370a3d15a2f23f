"""Carries one upstream reply to the client, and notes what happened on the way."""

import time
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.protocols import Protocol, sse, wire
from proxy.protocols.turn import Ending, Json
from proxy.transport import headers as header_rules
from proxy.upstream.blinding import StreamBlinder, rename_model
from proxy.upstream.deadline import Deadline

# Parsing waits for the stream's end, unless this much has piled up.
_UNPARSED_BYTES = 128 << 10


class UpstreamFailure(Exception):
    """The upstream gave no reply, or not a whole one."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending
        self.status = 504 if ending == "timeout" else 502
        self.code = f"upstream_{ending}"


class ClientGone(Exception):
    pass


def is_stream(reply: aiohttp.ClientResponse, *, expected: bool) -> bool:
    kind = reply.headers.get("Content-Type", "").lower()
    mislabelled = expected and not kind.startswith(("application/json", "text/html"))
    return reply.status == 200 and ("text/event-stream" in kind or mislabelled)


def explain(error: Exception, deadline: Deadline, *, answered: bool) -> UpstreamFailure:
    """aiohttp's own messages can hold URLs and headers, so only the fault's name is passed on."""
    if isinstance(error, UpstreamFailure):
        return error
    if isinstance(error, TimeoutError):
        return UpstreamFailure("timeout", deadline.explanation)
    cause = type(getattr(error, "os_error", error)).__name__
    if answered:
        return UpstreamFailure("cut_off", f"The upstream broke off its reply ({cause})")
    return UpstreamFailure("unreachable", f"The upstream could not be reached ({cause})")


def reply_headers(reply: aiohttp.ClientResponse, shown_model: str | None) -> CIMultiDict[str]:
    headers = header_rules.end_to_end(reply.headers)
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


class StreamRelay:
    """Writes each event on as it arrives, and parses a copy only when it must."""

    def __init__(
        self,
        protocol: Protocol,
        shown_model: str | None,
        commit: Callable[[Json, bool], Awaitable[None]] | None = None,
        *,
        hide_usage: bool = False,
    ) -> None:
        """`commit` gets the reply so far, and whether it is whole, before the client does."""
        self.assembler = protocol.assembler()
        self.first_event_at: float | None = None
        self.writing = False  # a timeout now is the client's doing
        self._protocol = protocol
        self._blinder = (
            StreamBlinder(shown_model, protocol.stream_envelope) if shown_model else None
        )
        self._commit = commit
        self._hide_usage = hide_usage
        self._unparsed: list[bytes] = []

    def body(self) -> Json:
        self._parse()
        return self.assembler.body()

    async def run(
        self,
        reply: aiohttp.ClientResponse,
        response: web.StreamResponse,
        deadline: Deadline,
        limit: int,
    ) -> None:
        framer = sse.Framer()
        is_milestone, read = self._protocol.milestone.search, reply.content.readany
        received = parsed = 0
        while not self.assembler.terminated and received <= limit and (data := await read()):
            deadline.progress()
            received += len(data)
            if not (events := framer.feed(data)):
                continue
            self._unparsed.append(events)
            if self.first_event_at is None and b"data:" in events:
                self.first_event_at = time.monotonic()
            if is_milestone(events):
                events = await self._pass_milestone(events)
            elif received - parsed > _UNPARSED_BYTES:
                parsed = received
                self._parse()
            await self._write(response, events)
        if received > limit and not self.assembler.terminated:
            raise _too_long(limit)
        # Some servers leave the blank line off their last event.
        if framer.unfinished and not self.assembler.terminated:
            self._unparsed.append(bytes(framer.unfinished) + b"\n\n")
            ending = await self._pass_milestone(self._unparsed[-1])
            if self.assembler.terminated:
                await self._write(response, ending)
        self._parse()
        if not self.assembler.finished:
            raise UpstreamFailure("cut_off", "The upstream ended its stream before the reply's end")

    async def _pass_milestone(self, events: bytes) -> bytes:
        body = self.body()
        if self._commit:
            await self._commit(body, self.assembler.finished)
        if self._hide_usage and b'"usage"' in events:
            return b"".join(event for event in sse.split_events(events) if not _only_usage(event))
        return events

    async def _write(self, response: web.StreamResponse, events: bytes) -> None:
        self.writing = True
        try:
            await response.write(self._blinder.blind(events) if self._blinder else events)
        except ConnectionError:
            raise ClientGone from None
        self.writing = False

    def _parse(self) -> None:
        self.assembler.feed(b"".join(self._unparsed))
        self._unparsed.clear()


def _only_usage(event: bytes) -> bool:
    if b'"usage"' not in event:
        return False
    chunk = wire.decode_object(next(sse.payloads(event), b"")) or {}
    return bool(chunk.get("usage")) and not chunk.get("choices") and not chunk.get("error")


def _too_long(limit: int) -> UpstreamFailure:
    message = f"The reply is over the limit of {limit / 2**20:g} MB (server.max_reply_mb)"
    return UpstreamFailure("cut_off", message)
