"""What is known about each agent client. A new client is one module in `known`."""

from proxy.clients.caller import Caller, identify
from proxy.clients.client import Client
from proxy.clients.human import human_parts, human_text
from proxy.clients.known import CLIENTS, expected_context_window, known_client

__all__ = [
    "CLIENTS",
    "Caller",
    "Client",
    "expected_context_window",
    "human_parts",
    "human_text",
    "identify",
    "known_client",
]
