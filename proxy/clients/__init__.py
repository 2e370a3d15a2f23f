"""What is known about each agent client."""

from proxy.clients.caller import Caller, identify
from proxy.clients.client import Client
from proxy.clients.human import human_text
from proxy.clients.known import CLIENTS, expected_context_window, known_client

__all__ = [
    "CLIENTS",
    "Caller",
    "Client",
    "expected_context_window",
    "human_text",
    "identify",
    "known_client",
]
