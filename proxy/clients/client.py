"""The shape of what is known about one agent client."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from zlib import crc32

from proxy.clients.exit_codes import CommandEnd, ExitFormat
from proxy.clients.settings import Connection, Setting
from proxy.config import Api
from proxy.protocols.turn import Action, Kind, Message, Request, ToolCall, ToolOutcome

Headers = Mapping[str, str]
Report = tuple[Action, CommandEnd]
ScriptEnd = tuple[ToolOutcome, list[CommandEnd]]  # and each command that it reported

TEXT_TOOL = "text_command"  # stands for the tool of a command that is written in plain text
SHELL_BLOCK = re.compile(
    r"```(?:bash|sh|shell|zsh|fish|cmd|powershell)[ \t\r]*\n(.*?)(?:\n```|\Z)", re.S
)


def text_action(text: str, position: int = 0, command: str | None = None) -> Action:
    """A command in plain text has no id, so it is named after the text that holds it."""
    return Action(f"text_{crc32(text.encode(errors='replace')):08x}_{position}", TEXT_TOOL, command)


def starts(*alternatives: str) -> re.Pattern[str]:
    """One pattern for `match`, that fits text beginning in any of these ways."""
    return re.compile("|".join(alternatives) or r"(?!)", re.DOTALL)


NEVER = starts()


@dataclass(frozen=True, kw_only=True)
class Client:
    """Every pattern is matched at the start of a text, so that quoting one changes nothing."""

    name: str
    api: Api = "chat"
    settings: Callable[[Connection], list[Setting]]
    context_windows: Mapping[str, int] = field(default_factory=dict)  # by glob of model name

    # Any one of these names the client.
    user_agents: tuple[str, ...] = ()  # prefixes, in lower case
    own_headers: tuple[str, ...] = ()
    own_prompts: re.Pattern[str] = NEVER  # the first or the last message

    # These count from any client.
    session_headers: tuple[str, ...] = ()
    parent_headers: tuple[str, ...] = ()  # sent by a sub-agent
    root_headers: tuple[str, ...] = ()  # the same in a session and in all its sub-agents
    packed_session: Callable[[Headers, Request], str] | None = None  # an id inside another value

    cache_key_is_session: bool = False
    declared_kind: Callable[[Headers, Request], Kind | None] = lambda _headers, _request: None
    # Tried on the system prompt and on the last user message.
    kinds: Mapping[Kind, re.Pattern[str]] = field(default_factory=dict)

    canned: re.Pattern[str] = NEVER  # assistant messages that no model wrote
    summary: re.Pattern[str] = NEVER  # the user message that stands for compacted history
    injected: re.Pattern[str] = NEVER  # other user text that no person wrote
    wrappers: re.Pattern[str] = NEVER  # templates, each with a group around the person's words
    expansion: re.Pattern[str] = NEVER  # the same, where the next part is the expanded template
    tags: tuple[str, ...] = ()  # patterns for the names of blocks that it adds; stripped for all

    formats: tuple[ExitFormat, ...] = ()
    silent_success: bool = False  # a command that passed has no exit code
    notices: Mapping[ToolOutcome, re.Pattern[str]] = field(default_factory=dict)

    # These too count from any client.
    polls: Mapping[str, ExitFormat | None] = field(default_factory=dict)  # tools, by name
    flagged_shells: tuple[str, ...] = ()  # tools whose result is flagged unless the command passed
    deferring_tools: tuple[str, ...] = ()  # where one is declared, undeclared tools run too
    closing_commands: tuple[str, ...] = ()  # end the task, and are then reported as not executed

    # Work that is not one tool call with one result. Each reader is tried for every client, told
    # whether that is its own, and returns None for what it does not know.
    text_actions: Callable[[str, bool], list[Action] | None] | None = None
    # Given a message, the one before it, and the actions that await a result.
    text_results: (
        Callable[[Message, Message | None, Sequence[Action], bool], list[Report] | None] | None
    ) = None
    script_commands: Callable[[ToolCall, bool], list[str] | None] | None = None
    # Given the tool's name and its output.
    script_results: Callable[[str, str, bool], ScriptEnd | None] | None = None

    # Other agents are built on this one. Its fields of these names hold for unknown clients too.
    lends: tuple[str, ...] = ()
