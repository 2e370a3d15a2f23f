"""Chat completions upstreams, written to in the plainest form, which every server takes."""

from collections.abc import Iterator

from proxy.protocols.turn import Json
from proxy.protocols.wire import as_objects, as_text, text_parts
from proxy.translate.exchange import ChatCall, Dropped
from proxy.translate.outbound.dialect import Dialect, whole_choice


class ChatDialect(Dialect):
    def request(self, call: ChatCall) -> Json:
        body = call.chat | {"messages": plain_messages(call.chat["messages"], call.dropped)}
        if "tools" in body:
            body["tools"] = [_unmarked(tool, call.dropped) for tool in body["tools"]]
        if body["stream"] and call.upstream.stream_usage:
            body["stream_options"] = {"include_usage": True}
        return body

    def read_event(self, event: Json) -> Iterator[Json]:
        return iter(as_objects(event.get("choices"))[:1])

    def read_body(self, body: Json) -> Iterator[Json]:
        for choice in as_objects(body.get("choices"))[:1]:
            yield from whole_choice(choice)


def plain_messages(messages: list[Json], dropped: Dropped) -> list[Json]:
    """Many chat templates take one system message, at the start, and only text from tools."""
    plain: list[Json] = []
    attachments: list[Json] = []
    for given in messages:
        message = _plain(given, dropped)
        if attachments and message["role"] != "tool":
            plain.append({"role": "user", "content": attachments})
            attachments = []
        content = message["content"]
        if message["role"] == "tool" and isinstance(content, list):
            attachments += [part for part in content if part.get("type") != "text"]
            message["content"] = "\n\n".join(text_parts(content)) or "The result is attached below."
        elif message["role"] == "system" and plain:
            if plain[-1]["role"] == "system":
                texts = text_parts(plain.pop()["content"]) + text_parts(content)
                message["content"] = "\n\n".join(texts)
            else:
                message["role"] = "user"
        plain.append(message)
    return plain + [{"role": "user", "content": attachments}] * bool(attachments)


def _plain(message: Json, dropped: Dropped) -> Json:
    content = message.get("content")
    if isinstance(content, list):
        parts = [_unmarked(part, dropped) for part in content]
        only_text = all(part.get("type") == "text" for part in parts)
        content = "\n\n".join(text_parts(parts)) if only_text else parts
    role = "system" if message["role"] == "developer" else message["role"]
    calls = message.get("tool_calls")
    plain = {"role": role, "content": content or (None if calls else "")}
    if calls:
        plain["tool_calls"] = [_plain_call(call) for call in calls]
    if "tool_call_id" in message:
        plain["tool_call_id"] = message["tool_call_id"]
    blocks = as_objects(message.get("thinking_blocks"))
    if any(block.get("signature") or block.get("data") for block in blocks):
        dropped.name("field", "signature")
    thoughts = "".join(as_text(block.get("thinking")) for block in blocks)
    if thoughts := message.get("reasoning_content") or thoughts:
        # Servers are split between the two names, and pass over the other one.
        plain["reasoning_content"] = plain["reasoning"] = thoughts
    return plain


def _plain_call(call: Json) -> Json:
    function = {key: call["function"][key] for key in ("name", "arguments")}
    return {"id": call["id"], "type": "function", "function": function}


def _unmarked(part: Json, dropped: Dropped) -> Json:
    if part.get("cache_control"):
        dropped.name("field", "cache_control")
    return {key: value for key, value in part.items() if key != "cache_control"}
