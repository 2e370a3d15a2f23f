"""One chat request to any upstream, by the routes that translation uses. Slow to import."""

from dataclasses import dataclass

import aiohttp

from proxy.config import Upstream
from proxy.protocols import wire
from proxy.protocols.turn import Json, Usage
from proxy.translate.exchange import ChatCall, Dropped
from proxy.translate.outbound import direct, provider

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Completion:
    text: str
    usage: Usage


def new_session() -> aiohttp.ClientSession:
    return direct.new_session(_CONNECT_SECONDS)


async def complete(
    chat: Json, upstream: Upstream, api_key: str | None, session: aiohttp.ClientSession
) -> Completion:
    call = ChatCall(chat | {"stream": False}, upstream, api_key, Dropped())
    sending = (
        provider.send(call, _CONNECT_SECONDS) if upstream.provider else direct.send(call, session)
    )
    async with sending as answer:
        deltas = [delta async for delta in answer.deltas]
    # Where an API has no schema for replies, litellm asks for a tool call instead.
    calls = [call for delta in deltas for call in wire.as_objects(delta.get("tool_calls"))]
    arguments = [wire.as_object(call.get("function")).get("arguments") for call in calls]
    parts = arguments or [
        part for delta in deltas for part in wire.text_parts(delta.get("content"))
    ]
    return Completion("".join(map(wire.as_text, parts)), answer.summary.usage)
