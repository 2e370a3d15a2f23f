"""Who sent a request, and why."""

from collections.abc import Mapping

from msgspec import Struct

from proxy.clients.known import CLIENTS, known_client
from proxy.turn import Kind, Request

_SESSION_HEADERS = (
    "thread-id",
    "thread_id",
    "session-id",
    "session_id",
    "x-claude-code-session-id",
)


class Caller(Struct, frozen=True):
    client: str | None = None
    session_ids: tuple[str, ...] = ()  # its own first, then those of the sessions it belongs to
    kind: Kind = "main"
    has_history: bool = False  # assistant turns precede it, the client's canned ones aside


def identify(headers: Mapping[str, str], request: Request) -> Caller:
    """Who sent a request, and why. `headers` has lower-case names. Runs on every request."""
    agent = headers.get("user-agent", "").lower()
    prompt = next((part for message in request.messages[:1] for part in message.parts), "")
    name = next(
        (
            client.name
            for client in CLIENTS.values()
            if agent.startswith(client.user_agents) or prompt.startswith(client.prompts)
        ),
        None,
    )
    canned = known_client(name).canned
    kind: Kind = "subagent" if "x-claude-code-agent-id" in headers else "main"
    return Caller(
        name,
        tuple(dict.fromkeys(filter(None, map(headers.get, _SESSION_HEADERS)))),
        "compaction" if request.compacts else kind,
        any(m.role == "assistant" and m.text not in canned for m in request.messages),
    )
