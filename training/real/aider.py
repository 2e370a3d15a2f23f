"""Reads `.aider.chat.history.md`, which holds all of a project's sessions."""

import re
from collections.abc import Iterator
from itertools import groupby

from training.real.injected import own_words
from training.real.messages import Utterance

_START = re.compile(r"^# aider chat started at .*$", re.MULTILINE)
_TYPED = re.compile(r"^#### .*  $")
_CHAT_COMMAND = re.compile(r"^/(ask|code|architect)\s")
_WORKINGS = re.compile(r"(^\S+\n)?^```.*?^```|<(think[\w-]*)>.*?</\2>", re.DOTALL | re.MULTILINE)


def sessions(markdown: str) -> Iterator[list[Utterance]]:
    for session in _START.split(markdown):
        yield list(_utterances(session))


def _utterances(session: str) -> Iterator[Utterance]:
    # Aider ends a typed line with two spaces, which tells it from a heading in a reply.
    for typed, lines in groupby(session.split("\n"), lambda line: bool(_TYPED.match(line))):
        if typed:
            text = "\n".join(line.removeprefix("#### ").rstrip() for line in lines)
            yield Utterance("person", own_words(_CHAT_COMMAND.sub("", text)))
        elif reply := "\n".join(line for line in lines if not line.startswith(">")).strip():
            yield Utterance("assistant", _WORKINGS.sub("", reply))
