"""The ids by which a body names something that an upstream stores, in any API."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.protocols.turn import Json
from proxy.protocols.wire import as_object, as_objects, as_text

_FILE_FIELDS = frozenset(
    {
        *("file_id", "file_ids", "input_file_id", "output_file_id", "error_file_id"),
        *("training_file", "validation_file", "vector_store_ids", "assistant_id"),
        *("container", "container_id", "skill_id", "audio"),
    }
)
# What a client or a model is free to write, and no upstream looks up.
_FREE_FIELDS = frozenset({"input", "metadata", "parameters", "input_schema", "schema"})
_OWN_CONTENT = (
    *("content", "encrypted_content", "arguments", "input", "output", "result"),
    *("action", "operation", "tools"),
)


class StoredIds(Struct):
    state: list[str] = []  # responses, conversations and items: they stand for a history
    items: list[str] = []  # reasoning and hosted calls without their content
    files: list[str] = []  # also vector stores, containers and audio
    carried: list[str] = []  # compacted histories, which the request holds whole

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self.state, *self.items, *self.files, *self.carried)))


def id_of(holder: object) -> str:
    return as_text(holder) or as_text(as_object(holder).get("id"))


def named_in_request(body: Json) -> StoredIds:
    found = StoredIds(files=_files(body))
    # Anthropic's batches hold whole requests.
    for request in (body, *(as_object(r.get("params")) for r in as_objects(body.get("requests")))):
        held = (request.get("previous_response_id"), request.get("conversation"))
        found.state += filter(None, map(id_of, held))
    for item in as_objects(body.get("input")) + as_objects(body.get("items")):
        kind = item.get("type")
        if kind == "compaction":
            found.carried += filter(None, [as_text(item.get("encrypted_content"))])
        if not (item_id := as_text(item.get("id"))):
            continue
        if kind == "item_reference" or not (kind or item.get("role")):
            found.state.append(item_id)
        elif not _has_own_content(item):
            found.items.append(item_id)
    return found


def issued_in_reply(body: Json) -> StoredIds:
    """For the Responses API and the routes that store things. Other replies issue only files."""
    items = as_objects(body.get("output"))
    if body.get("object") == "response.compaction":
        # The rest repeats earlier input, with whatever ids a client gave it.
        items = [item for item in items if item.get("type") == "compaction"]
    state = list(filter(None, map(id_of, (body, body.get("file"), *items))))
    return StoredIds(state, files=issued_files(body))


def issued_files(body: Json) -> list[str]:
    """A response repeats its request's tools, and a compaction its input: neither issues any."""
    if body.get("object") == "response.compaction":
        return []
    made = ("output", "content", "choices", "container", "output_file_id", "error_file_id")
    return _files({name: body[name] for name in made if name in body})


def _has_own_content(item: Json) -> bool:
    if item.get("type") == "reasoning":
        return bool(item.get("encrypted_content") or item.get("content"))
    return any(item.get(name) is not None for name in _OWN_CONTENT)


def _files(body: Json) -> list[str]:
    found: list[str] = []
    waiting = [body]
    while waiting:
        for name, value in waiting.pop().items():
            if name in _FILE_FIELDS:
                found += map(id_of, value) if type(value) is list else [id_of(value)]
            if type(value) is list:
                waiting += [item for item in value if type(item) is dict]
            elif type(value) is dict and name not in _FREE_FIELDS:
                waiting.append(value)
    return list(filter(None, found))
