"""Programs built on the OpenAI Agents SDK, whose tools and prompts are their author's."""

from proxy.clients.client import Client, starts
from proxy.clients.exit_codes import json_fields
from proxy.clients.known.codex import header
from proxy.clients.known.mini_swe_agent import tagged
from proxy.clients.settings import Connection, Setting, exports


def _settings(to: Connection) -> list[Setting]:
    return [
        exports(
            OPENAI_BASE_URL=to.api_url,
            OPENAI_API_KEY=to.api_key,
            OPENAI_DEFAULT_MODEL=to.model,
            # Traces go straight to OpenAI, with the key above.
            OPENAI_AGENTS_DISABLE_TRACING=None if to.own_login else 1,
        )
    ]


CLIENT = Client(
    name="openai-agents",
    api="responses",
    settings=_settings,
    user_agents=("agents/",),
    formats=(header, tagged, json_fields),
    denials={"person": starts("Tool execution was not approved")},
    notices={
        "denied": starts("Tool execution was not approved"),
        "failed": starts("An error occurred while running the tool"),
    },
)
