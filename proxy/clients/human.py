"""Tells what a person typed from what their client added."""

from proxy.turn import Message

_INJECTED = ("<system-reminder>", "<environment_context>", "<returncode>", "# AGENTS.md")


def human_text(client: str | None, message: Message) -> str | None:
    """What the person typed in a user message, without what the client put there."""
    return "\n".join(part for part in message.parts if not part.startswith(_INJECTED)) or None
