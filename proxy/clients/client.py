"""The shape of what is known about one agent client."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from proxy.clients.settings import Connection, Setting
from proxy.protocols.turn import Kind, Request, ToolOutcome

Headers = Mapping[str, str]


def starts(*alternatives: str) -> re.Pattern[str]:
    """One pattern for `match`, that fits text beginning in any of these ways."""
    return re.compile("|".join(alternatives) or r"(?!)", re.DOTALL)


NEVER = starts()


@dataclass(frozen=True, kw_only=True)
class Client:
    """Every pattern is matched at the start of a text, so that quoting one changes nothing."""

    name: str
    settings: Callable[[Connection], list[Setting]]
    context_windows: Mapping[str, int] = field(default_factory=dict)  # by glob of model name

    # Any one of these names the client.
    user_agents: tuple[str, ...] = ()  # prefixes, in lower case
    own_headers: tuple[str, ...] = ()
    own_prompts: re.Pattern[str] = NEVER  # the first or the last message

    cache_key_is_session: bool = False
    declared_kind: Callable[[Headers, Request], Kind | None] = lambda _headers, _request: None
    # Tried on the system prompt and on the last user message.
    kinds: Mapping[Kind, re.Pattern[str]] = field(default_factory=dict)

    canned: re.Pattern[str] = NEVER  # assistant messages that no model wrote
    summary: re.Pattern[str] = NEVER  # the user message that stands for compacted history
    injected: re.Pattern[str] = NEVER  # other user text that no person wrote
    wrappers: re.Pattern[str] = NEVER  # templates, each with a group around the person's words

    formats: tuple[str, ...] = ()  # of exit codes: names of readers in proxy.tools.formats
    silent_success: bool = False  # a command that passed has no exit code
    notices: Mapping[ToolOutcome, re.Pattern[str]] = field(default_factory=dict)
