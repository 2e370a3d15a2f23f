"""What a person typed, with the reply that came before it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

REPLY_CHARACTERS = 400


class Utterance(NamedTuple):
    """One side's words. An assistant's are empty when it only called tools."""

    speaker: Literal["person", "assistant"]
    text: str


@dataclass(frozen=True)
class TypedMessage:
    """`first_request` is empty in a session that a command or a handed-over plan opened."""

    text: str
    previous_assistant: str
    first: bool
    previous_message: str
    first_request: str

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:16]


def typed_messages(session: Iterable[Utterance]) -> Iterator[TypedMessage]:
    """A session's first request, and every message sent after the assistant began to answer."""
    prose: list[str] = []
    previous = first_request = ""
    answered = False
    for speaker, text in session:
        if speaker == "assistant":
            answered = True
            prose += text.split()
        elif (text := text.strip()) and (answered or not previous):
            reply = " ".join(prose)[-REPLY_CHARACTERS:]
            yield TypedMessage(text, reply, not answered, previous, first_request)
            if not answered:
                first_request = text
            previous = text
            prose = []
