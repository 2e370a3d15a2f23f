"""Routes on which the default upstream stores things, such as /v1/files, once users have keys."""

from urllib.parse import urlencode

from aiohttp import web

from proxy.config import Api
from proxy.protocols import references, wire
from proxy.protocols.references import StoredIds
from proxy.server.bodies import json_response
from proxy.server.forwarding import forward, json_body
from proxy.server.gateway import Gateway
from proxy.sessions.ownership import cannot_tell

_COLLECTIONS = (
    *("files", "uploads", "batches", "messages/batches", "vector_stores", "containers"),
    *("assistants", "threads", "chatkit/threads", "videos", "evals", "skills", "fine_tuning/jobs"),
)
_MOST_PAGES = 100


def place_in_collection(segments: list[str]) -> list[str] | None:
    """What follows the collection's name in a path below /v1. None for any other route."""
    for length in (1, 2):
        if "/".join(segments[:length]).lower() in _COLLECTIONS:
            return segments[length:]
    return None


async def serve_collection(
    gateway: Gateway,
    http: web.Request,
    user: str | None,
    upstream: str,
    api: Api,
    body: bytes,
    place: list[str],
) -> web.StreamResponse:
    if not place and http.method != "POST":
        return await _own_page(gateway, http, user, upstream, api)
    await gateway.ownership.require(user, StoredIds(state=place[:1]))
    creates = http.method == "POST" and (not place or place[-1] in ("complete", "remix"))
    if creates and gateway.index.problem:
        raise cannot_tell()
    # A file's content is whatever its owner wrote, so only a batch's record can issue an id.
    whole = creates or len(place) == 1
    response = await forward(gateway, http, upstream, api, body, whole=whole)
    reply = json_body(response)
    issued = StoredIds(files=references.issued_files(reply))
    await gateway.ownership.grant(
        user, references.issued_in_reply(reply) if creates else issued, upstream
    )
    return response


async def _own_page(
    gateway: Gateway, http: web.Request, user: str | None, upstream: str, api: Api
) -> web.StreamResponse:
    """Clients stop at an empty page, so pages that hold only other users' entries are skipped."""
    path, query = http.rel_url.raw_path.removeprefix("/v1"), dict(http.query)
    forwards = "before_id" not in query and "before" not in query
    cursor = ("after" if forwards else "before") + "_id" * (api == "messages")
    for _ in range(_MOST_PAGES):
        address = f"{path}?{urlencode(query)}" if query else path
        response = await forward(gateway, http, upstream, api, b"", whole=True, path=address)
        if response.status >= 300:
            return response
        page = json_body(response)
        entries = wire.as_objects(page.get("data"))
        own = await gateway.ownership.own(user, [*map(references.id_of, entries)])
        if own or not (entries and page.get("has_more")):
            break
        query[cursor] = references.id_of(entries[-1 if forwards else 0])
    shown = [entry for entry in entries if references.id_of(entry) in own]
    first, last = (shown[0]["id"], shown[-1]["id"]) if shown else (None, None)
    more = bool(shown and page.get("has_more"))
    return json_response(
        {"object": "list", "data": shown, "first_id": first, "last_id": last, "has_more": more}
    )
