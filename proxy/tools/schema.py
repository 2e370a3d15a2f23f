"""Checks a call's arguments against its tool's JSON Schema."""

from functools import lru_cache
from typing import TYPE_CHECKING

from proxy.protocols import wire
from proxy.turn import Json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def violates(arguments: Json, schema: Json) -> bool:
    """False also where the schema cannot be used, since that is no fault of the model's."""
    try:
        validator = _validator(wire.encode(schema))
        return not validator.is_valid(arguments)
    except Exception:  # a malformed schema fails in any way: a bad type, reference or nesting
        return False


@lru_cache(maxsize=512)
def _validator(encoded: bytes) -> "Validator":
    # Deferred: the import costs more than the rest of the proxy's start.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = wire.decode(encoded)
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    # A client's regular expressions could stall every other session's logging, so none is run.
    unchecked = {"pattern": _accept}
    if b'"patternProperties"' in encoded:
        keywords = ("patternProperties", "additionalProperties", "unevaluatedProperties")
        unchecked |= dict.fromkeys(keywords, _accept)
    # An empty registry resolves local references and fetches nothing.
    validator: Validator = validators.extend(dialect, unchecked)(schema, registry=Registry())
    return validator


def _accept(*_: object) -> tuple[()]:
    return ()
