"""Finds the session that a request belongs to."""

import hashlib
import secrets
import time

from cachetools import LRUCache, TTLCache
from msgspec import Struct

from proxy.clients import Caller
from proxy.errors import RequestError
from proxy.protocols.turn import Request
from proxy.server.access import Visitor
from proxy.sessions import lineage
from proxy.sessions.index import Known, SessionIndex
from proxy.sessions.lineage import Match, Probe, after_last_reply
from proxy.store.records import LINKS_PER_KEY, Assignment, Link, first_turn_id_at, link_key

RETRY_SECONDS = 300
_FIRST_PROBES = 3
_LAST_PROBES = 30
_ID_BYTES = 10
_MAX_TWINS = 500


class Place(Struct):
    """Where a request stands."""

    session_id: str
    assignments: dict[str, Assignment]
    new_from: int
    anchor: Link | None = None  # the turn whose reply it continues
    forked_from: dict[str, Assignment] = {}  # of the session that its history belongs to
    rivals: list[dict[str, Assignment]] = []  # of other sessions that its history fits
    names: list[bytes] = []  # link keys that should lead to the session and do not yet
    retry_key: bytes | None = None  # set if nothing but its body could identify a retry
    is_new: bool = False


def name_key(user: str | None, name: str) -> bytes:
    return link_key(user, "id", name)


def state_key(user: str | None, state_id: str) -> bytes:
    return link_key(user, "state", state_id)


def owned_key(state_id: str) -> bytes:
    """Says that some key's owner holds this state, and not who."""
    return link_key(None, "owned", state_id)


def new_session_id() -> str:
    return secrets.token_hex(_ID_BYTES)


class Sessions:
    def __init__(self, index: SessionIndex) -> None:
        self._index = index
        self._continued: LRUCache[int, None] = LRUCache(10_000)
        # A client that hangs up retries before the database has heard of it.
        self._failed: TTLCache[bytes, list[Link]] = TTLCache(10_000, RETRY_SECONDS)
        self._claimed: LRUCache[int, None] = LRUCache(10_000)

    async def find(self, visitor: Visitor, caller: Caller, request: Request, raw: bytes) -> Place:
        user, history = visitor.user, request.messages
        explicit = [name_key(user, visitor.session_name)] if visitor.session_name else []
        names = explicit + [name_key(user, name) for name in caller.session_ids]
        states = [state_key(user, state_id) for state_id in request.state_ids]
        probed = lineage.probes(user, history, _FIRST_PROBES)
        retries = [] if names else [link_key(user, "retry", hashlib.sha256(raw).hexdigest())]
        known = await self._index.look_up(names + states + retries + _keys(probed))

        named = _newest(known, explicit or names)
        held = _newest(known, states)
        match = lineage.best_match(probed, known.links, self._continued)
        if not (named or held or match) and len(probed) == _FIRST_PROBES:
            probed = lineage.probes(user, history, _LAST_PROBES)
            known = await self._index.look_up(names + states + retries + _keys(probed))
            match = lineage.best_match(probed, known.links, self._continued)
        if match and match.guessed and not (named or held):
            match = await self._among_twins(probed, known, match)
        holders = _holders(known, states)
        if len(holders) > 1:
            held = self._likeliest_holder(holders, match)
        ancestor = held.session_id if held else match.session_id if match else None

        place = Place("", {}, after_last_reply(history))
        # A resumed conversation may announce its new id with a side request before it shows itself.
        if named and (explicit or not ancestor or _has_begun(known, named.session_id)):
            place.session_id = named.session_id
        elif ancestor and not explicit:
            place.session_id = ancestor
            rivals = match.rivals if match and not held else holders
            place.rivals = [known.assignments.get(rival, {}) for rival in rivals]
        elif retried := await self._claim_retry(known, retries):
            place.session_id = retried
        else:
            # Racing first requests derive the same id, and the database lets one of them draw.
            place.session_id = (
                (explicit or names)[-1][:_ID_BYTES].hex() if names else new_session_id()
            )
            place.forked_from = known.assignments.get(ancestor or "", {})
            place.is_new = True
        place.assignments = known.assignments.get(place.session_id) or {}

        place.anchor = holders.get(place.session_id)
        found = None if place.is_new else await self._anchor(probed, known, place.session_id)
        if found and (not place.anchor or found[1].turn_id > place.anchor.turn_id):
            place.new_from, place.anchor = found[0].index + 1, found[1]
        if place.anchor:
            self._continued[place.anchor.turn_id] = None
        elif retries:
            place.retry_key = retries[0]
        place.names = [key for key in names if not _leads_to(known, key, place.session_id)]
        return place

    async def refuse_foreign_state(self, visitor: Visitor, request: Request) -> None:
        """The upstream's key is shared, so it would continue anyone's response for anyone."""
        pairs = [(state_key(visitor.user, s), owned_key(s)) for s in request.state_ids]
        known = await self._index.look_up([key for pair in pairs for key in pair])
        if any(owned in known.links and own not in known.links for own, owned in pairs):
            raise RequestError(404, "not_found", "No response or conversation of yours has this id")

    def note_failure(self, place: Place, turn_id: int) -> list[Link]:
        """Let a retry find the same session. Returns the links that other processes need for it."""
        if place.anchor:
            self._continued.pop(place.anchor.turn_id, None)
        if not (key := place.retry_key):
            return []
        waiting = [link for link in self._failed.get(key, ()) if link.turn_id not in self._claimed]
        retry = Link(key, turn_id, place.session_id)
        self._failed[key] = [*waiting[-_MAX_TWINS:], retry]
        return [retry]

    async def _among_twins(self, probed: list[Probe], known: Known, match: Match) -> Match | None:
        """Many sessions have this very history. If the newest have all gone on, try older ones."""
        key = probed[0].depth_key or b""
        if key not in known.links or self._waiting(known.links[key]):
            return match
        older = await self._index.look_up([key], _MAX_TWINS)
        known.links[key] += sorted(self._waiting(older.links.get(key, [])))[-LINKS_PER_KEY:]
        known.assignments |= older.assignments
        return lineage.best_match(probed, known.links, self._continued)

    async def _anchor(
        self, probed: list[Probe], known: Known, session_id: str
    ) -> tuple[Probe, Link] | None:
        """An older reply taken for the newest would bring its results a second time."""
        found = lineage.anchor(probed, known.links, session_id)
        if not probed or (found and found[0] is probed[0]):
            return found
        for key in probed[0].keys:
            if lineage.is_crowded(known.links.get(key, ())):
                known.links[key] += await self._index.own_links(key, session_id)
        return lineage.anchor(probed, known.links, session_id)

    def _waiting(self, links: list[Link]) -> list[Link]:
        return [link for link in links if link.turn_id not in self._continued]

    def _likeliest_holder(self, holders: dict[str, Link], match: Match | None) -> Link:
        """Servers that count their responses give several sessions the same id."""
        if match and match.session_id in holders:
            return holders[match.session_id]
        links = list(holders.values())
        return max(self._waiting(links) or links)

    async def _claim_retry(self, known: Known, keys: list[bytes]) -> str | None:
        """Each failure has one retry: the same prompt sent once more is a session of its own."""
        oldest = first_turn_id_at(time.time() - RETRY_SECONDS)
        for key in keys:
            seen_here = self._failed.get(key, [])
            for link in sorted({*seen_here, *known.links.get(key, ())}, reverse=True):
                if link.turn_id < oldest or link.turn_id in self._claimed:
                    continue
                self._claimed[link.turn_id] = None
                if await self._index.unlink(link) or link in seen_here:
                    known.assignments.setdefault(
                        link.session_id, self._index.recall(link.session_id)
                    )
                    return link.session_id
        return None


def _keys(probed: list[Probe]) -> list[bytes]:
    return list(dict.fromkeys(key for probe in probed for key in probe.keys))


def _newest(known: Known, keys: list[bytes]) -> Link | None:
    """The newest link of the first key that has any."""
    return next((max(known.links[key]) for key in keys if key in known.links), None)


def _holders(known: Known, keys: list[bytes]) -> dict[str, Link]:
    """Each session's newest link, of the first key that has any."""
    links = next((known.links[key] for key in keys if key in known.links), [])
    return {link.session_id: link for link in sorted(links)}


def _leads_to(known: Known, key: bytes, session_id: str) -> bool:
    link = _newest(known, [key])
    return link is not None and link.session_id == session_id


def _has_begun(known: Known, session_id: str) -> bool:
    assignments = known.assignments.get(session_id, {}).values()
    return any(assignment.exclusion != "awaiting_prompt" for assignment in assignments)
