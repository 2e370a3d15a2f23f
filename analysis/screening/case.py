"""One line of an eval set. `messages` and `tools` are a request in OpenAI's chat format."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from proxy.protocols.turn import Json

# What followed the recorded step. A "task" is a session's first step, with no fault found.
CaseKind = Literal["task", "correction", "complaint", "failed_command"]


class Case(Struct, kw_only=True):
    id: str = ""
    kind: CaseKind = "task"
    category: str = "uncategorised"
    session: str | None = None
    client: str | None = None
    messages: Annotated[list[Json], Meta(min_length=1)]
    tools: list[Json] = []
    tools_inferred: bool = False  # the transcript had calls, but not the tools' definitions
    recorded: Json | None = None  # the assistant's message that came next
    failed_commands: list[str] = []  # of that message
    feedback: str | None = None  # the correction or complaint that the person then typed
