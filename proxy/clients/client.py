"""The shape of what is known about one agent client."""

from msgspec import Struct


class Client(Struct, frozen=True, kw_only=True):
    name: str
    user_agents: tuple[str, ...] = ()  # how its User-Agent starts, in lower case
    prompts: tuple[str, ...] = ()  # how its system prompts start
    canned: tuple[str, ...] = ()  # assistant turns that it writes itself
    runs_code_blocks: bool = False
    formats: tuple[str, ...] | None = None
    context_window: int | None = None
