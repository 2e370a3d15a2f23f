"""An arm's context window, against what clients assume."""

import asyncio

import aiohttp

from analysis.cost import context_window
from netlift.check.finding import Finding
from proxy.clients import CLIENTS, expected_context_window
from proxy.config import Arm, Experiment, Upstream
from proxy.protocols.wire import as_integer, as_object, as_objects, decode_object
from proxy.transport.headers import own_headers
from proxy.upstream.connections import Upstreams

# As vLLM, OpenRouter, Groq, Mistral and Anthropic name it.
_FIELDS = (
    *("max_model_len", "context_length", "context_window"),
    *("max_context_length", "max_input_tokens"),
)


async def served_window(upstreams: Upstreams, upstream: Upstream, model: str) -> int | None:
    """What the upstream's list of models says, if it has one."""
    if upstream.provider:
        return None
    api = upstream.apis[0]
    try:
        async with (
            asyncio.timeout(10),
            await upstreams.send(upstream, api, "GET", "/models", b"", own_headers(api)) as reply,
        ):
            listing = as_object(decode_object(await reply.read()))
    except (aiohttp.ClientError, TimeoutError):
        return None
    entries = [entry for entry in as_objects(listing.get("data")) if entry.get("id") == model]
    return next(
        (n for entry in entries for key in _FIELDS if (n := as_integer(entry.get(key)))), None
    )


def judge_window(
    experiment: Experiment, arm: Arm, upstream: Upstream, served: int | None, client: str | None
) -> list[Finding]:
    if served and arm.context_window and served < arm.context_window:
        fault = f"context_window is {arm.context_window:,}, but the upstream serves {served:,}"
        return [Finding("broken", f"{fault}; set context_window = {served}")]
    window = arm.context_window or served or context_window(arm.model, upstream.vendor_name())
    if window is None:
        return [Finding("warning", "its context window is unknown; set the arm's context_window")]
    expectations = {
        name: max(expected_context_window(name, model) or 0 for model in experiment.models)
        for name in ([client] if client else CLIENTS)
    }
    larger = ", ".join(f"{name} ({size:,})" for name, size in expectations.items() if size > window)
    if not larger:
        return [Finding("ok", f"its context window is {window:,} tokens")]
    fault = f"its context window of {window:,} tokens is smaller than expected by {larger}"
    remedy = f"use the settings from `netlift connect {client or 'CLIENT'}`, which state the limit"
    if arm.context_window:
        return [Finding("warning", f"{fault}; {remedy}")]
    remedy = f"set the arm's context_window = {window}, then {remedy}"
    return [Finding("broken" if client else "warning", f"{fault}; {remedy}")]
