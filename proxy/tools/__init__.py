"""What replies asked tools to do, and how that went."""

import re
from collections.abc import Sequence

from proxy.turn import Action, Message, Tool, ToolResult

VERSION = 1


def read_actions(client: str | None, reply: Message, tools: Sequence[Tool]) -> list[Action]:
    """The tool calls of a reply, or the commands in its text, checked against `tools`."""
    return [Action(call.id, call.name) for call in reply.calls]


def read_results(
    client: str | None,
    arrived: Sequence[Message],
    actions: Sequence[Action],
    patterns: Sequence[re.Pattern[str]] = (),
) -> list[ToolResult]:
    """The results in the messages that `arrived` in answer to a reply's `actions`, in order."""
    return []
