"""The client's side: its request as a chat request, and a writer for its reply."""

from collections.abc import Callable

import proxy.translate.offline  # noqa: F401
from proxy.config import Api, Upstream
from proxy.protocols.turn import Json
from proxy.translate.exchange import Dropped
from proxy.translate.inbound import chat, messages, responses
from proxy.translate.pieces import EventWriter

INBOUND: dict[Api, Callable[[Json, Upstream, Dropped], tuple[Json, EventWriter]]] = {
    "chat": chat.accept,
    "responses": responses.accept,
    "messages": messages.accept,
}
