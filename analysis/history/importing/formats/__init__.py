"""The formats of transcript. Each is a module with a NAME, `fits` for one record, and `read`."""

from collections.abc import Iterator
from typing import Any, Protocol

from analysis.history.importing.conversation import Conversation
from analysis.history.importing.formats import claude_code, codex, mini_swe_agent, openai, swe_agent
from analysis.history.importing.formats.source import Source


class Format(Protocol):
    NAME: str

    def fits(self, value: Any) -> bool: ...

    def read(self, source: Source) -> Iterator[Conversation]: ...


# The most general comes last.
FORMATS: tuple[Format, ...] = (claude_code, codex, mini_swe_agent, swe_agent, openai)
