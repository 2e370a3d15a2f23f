"""JSON as clients and upstreams really write it, read without changing what is passed on."""

import json
import re
from typing import Any

import msgspec

from proxy.errors import RequestError
from proxy.protocols.turn import Json

MAX_DEPTH = 200

encode = msgspec.json.Encoder().encode
canonical_json = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes | str) -> Any:
    """Parse JSON, or raise ValueError.

    JavaScript agents cut tool output in the middle of an emoji, and Python servers write NaN.
    Both work without a proxy, so they must work through one. Our copy reads U+FFFD and null.
    """
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        value = json.loads(data, parse_constant=lambda _: None, parse_float=_finite)
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def _finite(number: str) -> float | None:
    return None if abs(value := float(number)) == float("inf") else value


def decode_object(data: bytes | str) -> Json | None:
    try:
        value = decode(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def decode_request(data: bytes) -> Json:
    try:
        body = decode(data)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise RequestError(400, "invalid_json", f"The body is not valid JSON: {cause}") from None
    if not isinstance(body, dict):
        raise RequestError(400, "invalid_json", "The body must be a JSON object")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return body
    raise _too_deep()


def _too_deep() -> RequestError:
    message = f"The body's JSON is nested past the depth limit of {MAX_DEPTH} levels"
    return RequestError(400, "nesting_too_deep", message)


def raw_fields(data: bytes) -> Json:
    """An object's fields with their values unparsed, so that `encode` gives back their bytes."""
    try:
        return dict(_decode_fields(data))
    except (msgspec.DecodeError, UnicodeError):
        return {key: msgspec.Raw(json.dumps(value)) for key, value in json.loads(data).items()}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_integer(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 2**53 else None


def as_arguments(value: object) -> str:
    """Some servers send a call's arguments as an object instead of a string."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def text_parts(content: object) -> tuple[str, ...]:
    if isinstance(content, str):
        return (content,) if content else ()
    return tuple(
        text
        for part in as_objects(content)
        if (text := as_text(part.get("text") or part.get("refusal")))
    )


def error_text(error: object) -> str | None:
    if not error:
        return None
    return as_text(as_object(error).get("message")) or as_arguments(error)
