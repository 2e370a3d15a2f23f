"""One entry for each agent client."""

from proxy.clients.client import Client

_ENTRIES = (
    Client(name="codex", user_agents=("codex",), formats=("header", "json_fields")),
    Client(name="claude-code", user_agents=("claude-cli",), formats=("error_line",)),
    Client(name="opencode", user_agents=("opencode",), formats=()),
    Client(name="qwen-code", user_agents=("qwencode",), formats=("labelled_trailer",)),
    Client(
        name="mini-swe-agent",
        prompts=("You are a helpful assistant that can interact with a computer",),
        runs_code_blocks=True,
    ),
    Client(name="aider", prompts=("Act as an expert",), canned=("Ok.",)),
)
CLIENTS = {client.name: client for client in _ENTRIES}
_UNKNOWN = Client(name="")


def known_client(name: str | None) -> Client:
    return CLIENTS.get(name or "", _UNKNOWN)


def expected_context_window(client: str, model: str) -> int | None:
    """The tokens that a client lets a conversation with `model` reach before it compacts."""
    return known_client(client).context_window
