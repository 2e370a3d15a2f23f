"""Carries a chat upstream's own state to the client and back, such as `reasoning_details`.

It travels as a block of redacted reasoning, which clients keep and return without reading.
"""

import base64
from collections.abc import AsyncIterator
from contextlib import suppress

from proxy.fitting.state import without
from proxy.protocols import wire
from proxy.protocols.turn import CARRIED_STATE, Json
from proxy.protocols.wire import as_object, as_objects, as_text

# OpenRouter's, Gemini's, Copilot's and Volcengine's, on a message or on one of its calls.
STATE_FIELDS = ("reasoning_details", "extra_content", "reasoning_opaque", "encrypted_content")
_STREAMED_TEXT = ("text", "summary")


async def with_state_sealed(deltas: AsyncIterator[Json]) -> AsyncIterator[Json]:
    """The block comes before the answer, since clients take a reply's last block for its text."""
    state: Json = {}
    calls, answering = 0, False
    async for delta in deltas:
        _merge(state, _state_in(as_object(delta.get("provider_specific_fields")) | delta))
        for call in as_objects(delta.get("tool_calls")):
            calls += bool(as_object(call.get("function")).get("name"))
            if own := _state_in(call):
                _merge(state, {"calls": {str(max(calls - 1, 0)): own}})
        if not answering and (delta.get("content") or delta.get("tool_calls")):
            answering = True
            if state:
                thoughts = ("reasoning_content", "reasoning", "thinking_blocks")
                yield {key: delta.get(key) for key in thoughts}
                yield _sealed(state)
                delta, state = without(delta, *thoughts), {}
        yield delta
    # What trails a plain answer is optional at every vendor. What trails a call is not.
    if state and calls:
        yield _sealed(state)


def is_carried(block: Json) -> bool:
    return as_text(block.get("data")).startswith(CARRIED_STATE)


def with_state_restored(message: Json) -> Json:
    blocks = as_objects(message.get("thinking_blocks"))
    if not any(map(is_carried, blocks)):
        return message
    state: Json = {}
    for block in filter(is_carried, blocks):
        with suppress(ValueError):  # a client has damaged it, and the upstream may do without
            data = base64.b64decode(block["data"].removeprefix(CARRIED_STATE))
            _merge(state, wire.decode_object(data) or {})
    restored = without(message, "thinking_blocks") | _state_in(state)
    if others := [block for block in blocks if not is_carried(block)]:
        restored["thinking_blocks"] = others
    if calls := as_objects(message.get("tool_calls")):
        own = as_object(state.get("calls"))
        restored["tool_calls"] = [
            call | _state_in(as_object(own.get(str(place)))) for place, call in enumerate(calls)
        ]
    return restored


def _state_in(holder: Json) -> Json:
    return {name: holder[name] for name in STATE_FIELDS if holder.get(name)}


def _sealed(state: Json) -> Json:
    data = CARRIED_STATE + base64.b64encode(wire.encode(state)).decode()
    return {"thinking_blocks": [{"type": "redacted_thinking", "data": data}]}


def _merge(state: Json, more: Json) -> None:
    for key, value in more.items():
        if isinstance(value, dict):
            _merge(merged := as_object(state.get(key)), value)
            state[key] = merged
        elif isinstance(value, list):
            state[key] = items = as_objects(state.get(key))
            for item in as_objects(value):
                _add_detail(items, item)
        else:
            state[key] = value


def _add_detail(details: list[Json], fragment: Json) -> None:
    """A stream splits one detail's text over many chunks, and signs it in the last."""
    last = details[-1] if details else {}
    same = last and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if not same or last.get("signature") or "data" in fragment:
        details.append(dict(fragment))
        return
    for key, value in fragment.items():
        if key in _STREAMED_TEXT:
            last[key] = as_text(last.get(key)) + as_text(value)
        elif value:
            last[key] = value
