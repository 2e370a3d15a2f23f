"""Recognises a conversation by the replies that it holds. Values in, values out.

Each relayed reply leaves several keys. A later request makes the same keys from the assistant
messages in its history, and each key that is found votes for a session. A rare key outvotes a
common one, and a newer message an older one. Only a key's newest links are looked up, so one that
has more is crowded: it shows who might fit, and nothing about who does not.
"""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from proxy.protocols import wire
from proxy.protocols.turn import Message, ToolCall
from proxy.store.records import LINKS_PER_KEY, Link, link_key

_OLDER_MESSAGE_WEIGHT = 0.4
_DEPTH_WEIGHT = 0.3  # trimming can move a message to where another session had the same one
_MAX_CALL_KEYS = 8
_EMPTY_REPLIES = 30
# Some servers count their calls (call_0, list_dir:0), so the id alone says nothing.
_COUNTED_ID = re.compile(r".{0,7}|.*[:_.-]\d{1,3}", re.DOTALL)
_STOCK_PHRASE = re.compile(r"\D{0,24}|.{0,3}")


class Probe(Struct, frozen=True):
    """The keys of one message in a history."""

    index: int
    keys: tuple[bytes, ...]
    weak_key: bytes | None = None  # one of them, if any conversation might hold it
    depth_key: bytes | None = None  # one of them, which tells a reply from its repetitions


class Match(Struct, frozen=True):
    session_id: str
    rivals: tuple[str, ...]  # other sessions that the history fits
    guessed: bool  # only crowded keys speak for it


def reply_keys(user: str | None, history: Sequence[Message], reply: Message) -> tuple[bytes, ...]:
    return _probe(user, history, len(history), reply).keys


def probes(user: str | None, history: Sequence[Message], newest: int) -> list[Probe]:
    """For the `newest` assistant messages, newest first."""
    found: list[Probe] = []
    replies = (i for i in reversed(range(len(history))) if history[i].role == "assistant")
    # An empty reply may have no key, and each try costs a pass over the history.
    for index in islice(replies, newest + _EMPTY_REPLIES):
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
        for key in filter(links.__contains__, probe.keys):
            sessions = {link.session_id for link in links[key]}
            weight = _OLDER_MESSAGE_WEIGHT**age * (_DEPTH_WEIGHT if key == probe.depth_key else 1)
            vote = 0 if is_crowded(links[key]) else weight / len(sessions)
            for session_id in sessions:
                votes[session_id] += vote
                fitted[session_id].add(age)
                if key != probe.weak_key:
                    vouched.add(session_id)
                    if vote and len(sessions) == 1 and key != probe.depth_key:
                        sole_fits[session_id] = age
    varied = len({probe.weak_key for probe in probed}) > 1
    candidates = [s for s in votes if s in vouched or (varied and len(fitted[s]) == len(probed))]
    if not candidates:
        return None
    most = max(votes[session_id] for session_id in candidates)
    tied = [session_id for session_id in candidates if votes[session_id] == most]

    def likelihood(session_id: str) -> tuple[bool, bool, int]:
        found = anchor(probed, links, session_id)
        assert found
        probe, link = found
        as_deep = any(own.turn_id == link.turn_id for own in links.get(probe.depth_key or b"", ()))
        return as_deep, link.turn_id not in continued, link.turn_id

    best = max(tied, key=likelihood) if len(tied) > 1 else tied[0]
    spliced = [session_id for session_id, age in sole_fits.items() if age not in fitted[best]]
    return Match(best, tuple({*tied, *spliced} - {best}), guessed=not most)


def anchor(
    probed: Sequence[Probe], links: Mapping[bytes, Sequence[Link]], session_id: str
) -> tuple[Probe, Link] | None:
    """The newest message in the history that this session was sent, and the turn that sent it.

    A session can be sent the same message many times, so each key narrows the choice of turns.
    """
    for probe in probed:
        turns: dict[int, Link] = {}
        found = [key for key in probe.keys if key in links]
        for key in sorted(found, key=lambda k: is_crowded(links[k]) * (1 + (k != probe.depth_key))):
            own = {link.turn_id: link for link in links[key] if link.session_id == session_id}
            turns = ({i: own[i] for i in own if i in turns} or turns) if turns else own
            if len(turns) == 1:
                break
        if turns:
            return probe, turns[max(turns)]
    return None


def after_last_reply(history: Sequence[Message]) -> int:
    newest_first = reversed(range(len(history)))
    return next((index + 1 for index in newest_first if history[index].role == "assistant"), 0)


def is_crowded(links: Sequence[Link]) -> bool:
    return len(links) >= LINKS_PER_KEY


def fingerprint(message: Message) -> str:
    """What an assistant message says, however a client has reformatted it."""
    text = message.text
    # Clients drop inline reasoning before they resend a message.
    answer = text.rpartition("</think>")[2].strip() or text
    return "".join(answer.split()) + "".join(map(_call_text, message.calls))


def _probe(user: str | None, history: Sequence[Message], index: int, reply: Message) -> Probe:
    """Keys run from the most specific to the least."""
    said = fingerprint(reply)
    start = next((i for i in range(index) if history[i].role == "user"), None)
    opening = "" if start is None else _input_text(history[start])
    depth_key = None if start is None else link_key(user, "at", str(index - start), said, opening)
    at_depth = (depth_key,) if depth_key else ()
    if not said:
        return Probe(index, at_depth, depth_key=depth_key)
    calls = reply.calls[:_MAX_CALL_KEYS]
    keys = [link_key(user, "call", c.id) for c in calls if not _COUNTED_ID.fullmatch(c.id)]
    asked = next((i for i in reversed(range(index)) if history[i].role != "system"), None)
    if asked is not None:
        keys.append(link_key(user, "after", said, _input_text(history[asked])))
    bare = link_key(user, "reply", said)
    counted = [
        link_key(user, "call", c.id, _call_text(c)) for c in calls if _COUNTED_ID.fullmatch(c.id)
    ]
    # With nothing before it, a trimmed history has only the bare text to offer.
    weak = asked is not None and not calls and _STOCK_PHRASE.fullmatch(said)
    keys += at_depth
    if weak and opening:
        # For clients that rewrite both what was asked and what came before it.
        keys.append(link_key(user, "under", said, opening))
    return Probe(index, (*keys, bare, *counted), bare if weak else None, depth_key)


def _call_text(call: ToolCall) -> str:
    arguments = wire.decode_object(call.arguments or "{}")
    text = call.arguments.strip() if arguments is None else wire.canonical_json(arguments).decode()
    return f"\0{call.name}\0{text}"


def _input_text(message: Message) -> str:
    return "".join(part.strip() for part in (*message.parts, *(o.text for o in message.outputs)))
