"""The three wire protocols, each read into the same neutral turn. No I/O happens here."""

from proxy.config import Api
from proxy.protocols.base import Protocol
from proxy.protocols.chat import Chat
from proxy.protocols.messages import Messages
from proxy.protocols.responses import Responses

PROTOCOLS: dict[Api, Protocol] = {"chat": Chat(), "responses": Responses(), "messages": Messages()}

__all__ = ["PROTOCOLS", "Protocol"]
