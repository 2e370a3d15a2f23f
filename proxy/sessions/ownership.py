"""Who owns what an upstream stores. Its key is shared, so it would hand anyone's to anyone.

An id becomes a user's only when an upstream returns it to them. `Ownership.require` is the one
check, and it refuses whatever it cannot verify.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from cachetools import LRUCache

from proxy.errors import RequestError
from proxy.protocols.references import StoredIds
from proxy.sessions.index import SessionIndex
from proxy.sessions.matching import owned_key, state_key
from proxy.store.records import Link

MAX_IDS = 10_000


class Ownership:
    def __init__(self, index: SessionIndex) -> None:
        self.shared: Sequence[str] = ()  # patterns of ids that are everyone's
        self._index = index
        self._verified: LRUCache[bytes, bool] = LRUCache(2 * MAX_IDS)
        self._ownerless: LRUCache[bytes, None] = LRUCache(MAX_IDS)  # for an outage

    async def require(self, user: str | None, named: StoredIds) -> None:
        """State must be the user's. A file may also be nobody's, as one made at the vendor is."""
        if not (ids := list(named)):
            return
        if len(ids) > MAX_IDS:
            message = f"A request may name at most {MAX_IDS:,} stored items and files"
            raise RequestError(400, "too_many_ids", message)
        others, complete = await self._not_own(user, ids)
        if not others.isdisjoint(named.state):
            raise not_yours() if complete else cannot_tell()
        marks = {other: owned_key(other) for other in others}
        taken, checked = await self._index.present(list(marks.values()))
        if taken:
            raise not_yours() if complete else cannot_tell()
        if checked:
            self._ownerless.update(dict.fromkeys(marks.values()))
        elif any(marks[other] not in self._ownerless for other in others - set(named.carried)):
            raise cannot_tell()

    async def own(self, user: str | None, ids: Sequence[str]) -> set[str]:
        """Those that are the user's, or shared."""
        others, complete = await self._not_own(user, ids)
        if not complete:
            raise cannot_tell()
        return set(ids) - others

    async def _not_own(self, user: str | None, ids: Sequence[str]) -> tuple[set[str], bool]:
        """And whether the log could be asked."""
        unknown = {
            key: stored_id
            for stored_id in ids
            if not self._verified.get(key := state_key(user, stored_id))
            and not any(fnmatchcase(stored_id, pattern) for pattern in self.shared)
        }
        found, complete = await self._index.present(list(unknown))
        self._verified.update(dict.fromkeys(found, True))
        return {unknown[key] for key in unknown.keys() - found}, complete

    async def grant(self, user: str | None, issued: StoredIds, upstream: str) -> None:
        """For what belongs to no session, such as an upload."""
        fresh = StoredIds(files=[i for i in issued if state_key(user, i) not in self._verified])
        await self._index.link(owner_links(user, fresh, Link(b"", 0, "", upstream)))


def owner_links(user: str | None, issued: StoredIds, place: Link) -> list[Link]:
    """`place` gives the turn, session and upstream that the ids came from."""
    links = [place._replace(key=state_key(user, stored_id)) for stored_id in issued]
    links += [Link(owned_key(i), place.turn_id, place.session_id) for i in issued.state]
    # With no session, so that a file does not become nobody's when its session is forgotten.
    return links + [Link(owned_key(file_id), 0, "") for file_id in issued.files]


def not_yours() -> RequestError:
    message = (
        "No response, conversation or file of yours has this id. "
        "One that was made outside netlift can be listed in server.shared_ids"
    )
    return RequestError(404, "not_found", message)


def cannot_tell() -> RequestError:
    message = "The log is down, so netlift cannot tell whose stored state this is; send it again"
    return RequestError(503, "log_unavailable", message)
