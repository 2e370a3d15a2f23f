"""Tells what a person typed from what their client added."""

import re
from collections.abc import Iterator, Sequence

from proxy.clients.client import Client
from proxy.clients.known import OTHER, known_client, of_all
from proxy.protocols.turn import Message

# Any client may borrow another's blocks, so all are stripped.
_TAGS = of_all("tags") + OTHER.tags
_OPENING_TAG = re.compile(rf"<({'|'.join(_TAGS)})(?: [^<>\n]{{0,500}})?>")


def human_text(client: str | None, message: Message) -> str | None:
    """What the person typed in a user message, without what the client put there."""
    return "\n".join(human_parts(client, message)) or None


def human_parts(client: str | None, message: Message) -> list[str]:
    """The same, part by part. Claude Code adds a prompt to the last one if that got no answer."""
    typed = (text.strip() for text in _typed_parts(known_client(client), message.parts))
    return list(filter(None, typed))


def _typed_parts(client: Client, parts: Sequence[str]) -> Iterator[str]:
    remaining = (part.lstrip() for part in parts)
    for text in remaining:
        if named := client.expansion.match(text):
            next(remaining, None)
            yield from filter(None, named.groups())
        elif not _is_injected(client, text):
            if wrapped := client.wrappers.match(text):
                text = wrapped[wrapped.lastindex or 0]
            text = _without_blocks(text).lstrip()
            if not _is_injected(client, text):
                yield text


def _is_injected(client: Client, text: str) -> bool:
    return bool(client.injected.match(text) or client.summary.match(text))


def _without_blocks(text: str) -> str:
    """A tag that never closes is one that the person is talking about, and stays."""
    kept: list[str] = []
    unclosed: set[str] = set()
    position = 0
    for tag in _OPENING_TAG.finditer(text):
        if tag.start() < position or tag[1] in unclosed:
            continue
        closing = f"</{tag[1]}>"
        if (end := text.find(closing, tag.end())) < 0:
            unclosed.add(tag[1])
        else:
            kept.append(text[position : tag.start()])
            position = end + len(closing)
    return "".join(kept) + text[position:]
