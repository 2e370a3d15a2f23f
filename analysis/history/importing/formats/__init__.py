"""The formats of transcript.

Each is a module with a `NAME`, `fits(record)`, and `read(source)`, which yields conversations.
`COMPANIONS`, if it has them, matches the names of files that it reads beside a transcript.
"""

from typing import Any

from analysis.history.importing.formats import (
    claude_code,
    cline,
    codex,
    mini_swe_agent,
    openai,
    opencode,
    swe_agent,
)
from proxy.protocols.wire import as_object

# The most general comes last.
FORMATS = (claude_code, codex, opencode, cline, mini_swe_agent, swe_agent, openai)

# Transcripts that we know and do not read, by the keys of a record.
_UNREAD = {
    "a Gemini CLI session": {"sessionId", "projectHash"},
    "a pi session": {"type", "version", "id", "timestamp", "cwd"},
    "a Copilot CLI session": {"type", "data", "id", "parentId"},
    "a VS Code chat": {"responderUsername", "requests"},
    "a ChatGPT export": {"mapping", "current_node"},
    "a Claude.ai export": {"chat_messages"},
}


def unread_format(record: Any) -> str | None:
    return next((name for name, keys in _UNREAD.items() if keys <= as_object(record).keys()), None)
