"""Reads the Markdown that SpecStory saves in `.specstory/history`, one session a file."""

import re
from collections.abc import Iterator

from training.real.injected import own_words
from training.real.messages import Utterance

_HEADING = re.compile(r"^_\*\*(User|Assistant|Agent)\b(.*)\*\*_ *$", re.MULTILINE)
_RULE = re.compile(r"^--- *$", re.MULTILINE)
_ENDING = re.compile(r"(\s*^(--- *|<!--.*-->)$)+\s*\Z", re.MULTILINE)
_WORKINGS = re.compile(r"<(tool-use|think|details)\b.*?</\1>", re.DOTALL)
# Older files give each tool call a part of its own between rules, with no tag around it.
_UNTAGGED_CALL = re.compile(
    r"\s*(Read file:|Tool use:|Edit file:|Listed |Searched |```\w*\n(?:(?!```).)*```\s*\Z)",
    re.DOTALL,
)


def sessions(markdown: str) -> Iterator[list[Utterance]]:
    pieces = _HEADING.split(markdown)
    yield [
        Utterance("person", own_words(_ENDING.sub("", body)))
        if role == "User"
        else Utterance("assistant", _prose(body))
        for role, note, body in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True)
        if "sidechain" not in note
    ]


def _prose(body: str) -> str:
    parts = _RULE.split(_WORKINGS.sub("", body))
    return " ".join(part for part in parts if not _UNTAGGED_CALL.match(part))
