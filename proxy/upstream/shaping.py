"""Makes a client's request into the one that its arm's upstream gets."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from proxy.config import Treatment, Upstream
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json, Request

_ABSENT = object()


class Shaped(NamedTuple):
    body: bytes
    usage_added: bool  # the client did not ask for the usage chunk, and must not get it


def shape(
    raw: bytes, request: Request, model: str, upstream: Upstream, treatments: Sequence[Treatment]
) -> Shaped:
    """Fields that nothing touches keep their very bytes."""
    edit = _BodyEdit(raw, request.body)
    edit.put(["model"], model)
    asked_for_usage = wire.as_object(request.body.get("stream_options")).get("include_usage")
    usage_added = request.api == "chat" and request.stream and not asked_for_usage
    if usage_added and upstream.stream_usage:
        edit.put(["stream_options", "include_usage"], True)
    if upstream.strip_billing_header and isinstance(system := request.body.get("system"), list):
        edit.put(["system"], [block for block in system if not _is_billing_header(block)])
    for treatment in treatments:
        for old, new in treatment.rename.items():
            if (value := edit.take(old.split("."))) is not _ABSENT:
                edit.put(new.split("."), value)
        for name in treatment.drop:
            edit.take(name.split("."))
        for name, value in treatment.set.items():
            edit.merge(name.split("."), value)
        if treatment.system_prompt:
            changes = PROTOCOLS[request.api].with_system_prompt(
                edit.values, treatment.system_prompt
            )
            for name, value in changes.items():
                edit.put([name], value)
    return Shaped(wire.encode(edit.fields), usage_added)


def _is_billing_header(block: object) -> bool:
    return wire.as_text(wire.as_object(block).get("text")).startswith("x-anthropic-billing-header")


class _BodyEdit:
    """Changes a body by paths such as reasoning.effort, leaving the client's own copy alone."""

    def __init__(self, raw: bytes, body: Json) -> None:
        self.fields = wire.raw_fields(raw)
        self.values = dict(body)

    def put(self, path: list[str], value: Any) -> None:
        if len(path) == 1:
            self.fields[path[0]] = self.values[path[0]] = value
        else:
            self._holder(path)[path[-1]] = value

    def merge(self, path: list[str], value: Any) -> None:
        if isinstance(value, dict) and value:
            for key, inner in value.items():
                self.merge([*path, key], inner)
        else:
            self.put(path, value)

    def take(self, path: list[str]) -> Any:
        value: Any = self.values
        for step in path:
            value = wire.as_object(value).get(step, _ABSENT)
        if value is not _ABSENT and len(path) == 1:
            del self.fields[path[0]], self.values[path[0]]
        elif value is not _ABSENT:
            del self._holder(path)[path[-1]]
        return value

    def _holder(self, path: list[str]) -> Json:
        holder = deepcopy(wire.as_object(self.values.get(path[0])))
        self.put(path[:1], holder)
        for step in path[1:-1]:
            holder[step] = wire.as_object(holder.get(step))
            holder = holder[step]
        return holder
