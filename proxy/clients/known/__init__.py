"""One entry for each agent client, and one for all the others."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from proxy.clients.client import Client, starts
from proxy.clients.known.aider import AIDER
from proxy.clients.known.claude_code import CLAUDE_CODE
from proxy.clients.known.codex import CODEX
from proxy.clients.known.mini_swe_agent import MINI_SWE_AGENT
from proxy.clients.known.openai_agents import OPENAI_AGENTS
from proxy.clients.known.opencode import OPENCODE
from proxy.clients.known.pi import PI
from proxy.clients.known.qwen_code import QWEN_CODE
from proxy.clients.settings import exports

_ENTRIES = (CODEX, CLAUDE_CODE, OPENCODE, QWEN_CODE, PI, MINI_SWE_AGENT, AIDER, OPENAI_AGENTS)
CLIENTS = {client.name: client for client in _ENTRIES}

_Key = TypeVar("_Key")


def _any_of(patterns: Iterable[re.Pattern[str]]) -> re.Pattern[str]:
    return starts(*(pattern.pattern for pattern in patterns))


def _merged(tables: list[Mapping[_Key, re.Pattern[str]]]) -> dict[_Key, re.Pattern[str]]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: _any_of(table[key] for table in tables if key in table) for key in keys}


# Other agents are often built on these, and their markers are nothing that a person would type.
_IMITATED = (CODEX, CLAUDE_CODE, MINI_SWE_AGENT)

OTHER = Client(
    name="other",
    settings=lambda to: [exports(OPENAI_BASE_URL=to.api_url, OPENAI_API_KEY=to.api_key)],
    kinds=_merged([client.kinds for client in (CODEX, CLAUDE_CODE, OPENCODE)]),
    summary=_any_of(client.summary for client in _ENTRIES),
    injected=_any_of(client.injected for client in _IMITATED),
    wrappers=_any_of(client.wrappers for client in _IMITATED),
    formats=tuple(dict.fromkeys(name for client in _ENTRIES for name in client.formats)),
    notices=_merged(
        [
            {"denied": starts(r"(?i:(?:the )?user (?:denied|declined|rejected) )")},
            *(client.notices for client in (CODEX, CLAUDE_CODE, OPENCODE)),
        ]
    ),
)


def known_client(name: str | None) -> Client:
    return CLIENTS.get(name or "", OTHER)


def expected_context_window(client: str, model: str) -> int | None:
    """The tokens that a client assumes `model` holds, unless its settings say otherwise."""
    windows = known_client(client).context_windows
    return next((size for glob, size in windows.items() if fnmatchcase(model, glob)), None)
