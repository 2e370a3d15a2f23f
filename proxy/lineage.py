"""Recognises a conversation by the replies that it holds. Values in, values out.

Each relayed reply leaves several keys. A later request makes the same keys from the assistant
messages in its history, and each key that is found votes for a session. A rare key outvotes a
common one, and a newer message an older one.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import msgspec
from msgspec import Struct

from proxy.protocols import wire
from proxy.store.records import Link
from proxy.turn import Message, ToolCall

_OLDER_MESSAGE_WEIGHT = 0.4
_MAX_CALL_KEYS = 8
# Some servers count their calls (call_0, list_dir:0), so the id alone says nothing.
_COUNTED_ID = re.compile(r".{0,7}|.*[:_.-]\d{1,3}", re.DOTALL)
_STOCK_PHRASE = re.compile(r"\D{0,24}|.{0,3}")

canonical_json = msgspec.json.Encoder(order="sorted").encode


def link_key(user: str | None, *parts: str) -> bytes:
    """Keys include the user, so that nobody's request can find another's session."""
    text = "\0".join((user or "", *parts))
    return hashlib.sha256(text.encode(errors="replace")).digest()[:16]


class Probe(Struct, frozen=True):
    """The keys of one message in a history."""

    index: int
    keys: tuple[bytes, ...]
    weak_key: bytes | None = None  # one of them, if any conversation might hold it


class Match(Struct, frozen=True):
    session_id: str
    rivals: tuple[str, ...]  # other sessions that the history fits


def reply_keys(user: str | None, history: Sequence[Message], reply: Message) -> tuple[bytes, ...]:
    return _probe(user, history, len(history), reply).keys


def probes(user: str | None, history: Sequence[Message], newest: int) -> list[Probe]:
    """For the `newest` assistant messages, newest first."""
    found: list[Probe] = []
    for index in reversed(range(len(history))):
        if history[index].role == "assistant":
            probe = _probe(user, history, index, history[index])
            found += [probe] if probe.keys else []
            if len(found) == newest:
                break
    if found:
        return found
    # A client may trim a call and keep its result.
    answered = [(i, output.call_id) for i, m in enumerate(history) for output in m.outputs]
    return [
        Probe(index - 1, (link_key(user, "call", call_id),))
        for index, call_id in answered[:1]
        if not _COUNTED_ID.fullmatch(call_id)
    ]


def best_match(
    probed: Sequence[Probe], links: Mapping[bytes, Sequence[Link]], continued: Container[int]
) -> Match | None:
    """Among equals, the newest session whose reply is not yet `continued` is the likeliest."""
    votes: dict[str, float] = defaultdict(float)
    fitted: dict[str, set[int]] = defaultdict(set)
    vouched: set[str] = set()
    sole_fits: dict[str, int] = {}
    for age, probe in enumerate(probed):
        for key in probe.keys:
            sessions = {link.session_id for link in links.get(key, ())}
            for session_id in sessions:
                votes[session_id] += _OLDER_MESSAGE_WEIGHT**age / len(sessions)
                fitted[session_id].add(age)
                if key != probe.weak_key:
                    vouched.add(session_id)
                    if len(sessions) == 1:
                        sole_fits[session_id] = age
    candidates = [s for s in votes if s in vouched or len(fitted[s]) == len(probed) > 1]
    if not candidates:
        return None
    most = max(votes[session_id] for session_id in candidates)
    tied = [session_id for session_id in candidates if votes[session_id] == most]

    def likelihood(session_id: str) -> tuple[bool, int]:
        found = anchor(probed, links, session_id)
        turn_id = found[1].turn_id if found else 0
        return turn_id not in continued, turn_id

    best = max(tied, key=likelihood) if len(tied) > 1 else tied[0]
    spliced = [session_id for session_id, age in sole_fits.items() if age not in fitted[best]]
    return Match(best, tuple({*tied, *spliced} - {best}))


def anchor(
    probed: Sequence[Probe], links: Mapping[bytes, Sequence[Link]], session_id: str
) -> tuple[Probe, Link] | None:
    """The newest message in the history that this session was sent, and the turn that sent it."""
    for probe in probed:
        for key in probe.keys:
            if own := [link for link in links.get(key, ()) if link.session_id == session_id]:
                return probe, max(own)
    return None


def fingerprint(message: Message) -> str:
    """What an assistant message says, however a client has reformatted it."""
    text = message.text
    # Clients drop inline reasoning before they resend a message.
    answer = text.rpartition("</think>")[2].strip() or text
    return "".join(answer.split()) + "".join(map(_call_text, message.calls))


def _probe(user: str | None, history: Sequence[Message], index: int, reply: Message) -> Probe:
    """Keys run from the most specific to the least."""
    said = fingerprint(reply)
    if not said:
        return Probe(index, ())
    calls = reply.calls[:_MAX_CALL_KEYS]
    keys = [link_key(user, "call", c.id) for c in calls if not _COUNTED_ID.fullmatch(c.id)]
    asked = next((i for i in reversed(range(index)) if history[i].role != "system"), None)
    opening = next((i for i in range(index) if history[i].role == "user"), None)
    for position in dict.fromkeys((asked, opening)):
        if position is not None:
            keys.append(link_key(user, "after", said, _input_text(history[position])))
    bare = link_key(user, "reply", said)
    counted = [
        link_key(user, "call", c.id, _call_text(c)) for c in calls if _COUNTED_ID.fullmatch(c.id)
    ]
    # With nothing before it, a trimmed history has only the bare text to offer.
    weak = asked is not None and not calls and _STOCK_PHRASE.fullmatch(said)
    return Probe(index, (*keys, bare, *counted), bare if weak else None)


def _call_text(call: ToolCall) -> str:
    arguments = wire.decode_object(call.arguments or "{}")
    text = call.arguments.strip() if arguments is None else canonical_json(arguments).decode()
    return f"\0{call.name}\0{text}"


def _input_text(message: Message) -> str:
    return "".join(part.strip() for part in (*message.parts, *(o.text for o in message.outputs)))
