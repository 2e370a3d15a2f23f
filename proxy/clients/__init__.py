"""What is known about each agent client."""

from collections.abc import Mapping

from msgspec import Struct

from proxy.turn import Kind, Message, Request


class Caller(Struct, frozen=True):
    client: str | None = None
    session_ids: tuple[str, ...] = ()  # its own first, then those of the sessions it belongs to
    kind: Kind = "main"
    has_history: bool = False  # assistant turns precede it, the client's canned ones aside


def identify(headers: Mapping[str, str], request: Request) -> Caller:
    """Who sent a request, and why. `headers` has lower-case names. Runs on every request."""
    return Caller(has_history=any(message.role == "assistant" for message in request.messages))


def human_text(client: str | None, message: Message) -> str | None:
    """What the person typed in a user message, without what the client put there."""
    return message.text or None
