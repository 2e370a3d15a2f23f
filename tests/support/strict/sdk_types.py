"""Checks JSON against the request types of an installed SDK."""

import types
import typing
from collections.abc import Mapping
from functools import cache

import pydantic
from typing_extensions import get_type_hints, is_typeddict

from tests.support.strict.prompt import Refusal

# The SDKs' types are narrower than the servers here: the vendors' own agents send these.
_NOT_REQUIRED = {
    "ResponseOutputMessageParam": {"id", "status"},
    "ResponseOutputTextParam": {"annotations"},
    "ResponseReasoningItemParam": {"id"},
    "ResponseInputImageParam": {"detail"},
    "FunctionToolParam": {"strict"},
}
_ALSO_TAKEN = {
    "ResponseCreateParamsBase": {"client_metadata"},
    "EasyInputMessageParam": {"id"},
}
_PLAIN = {str: str, bool: bool, int: int, float: int | float}


def conform(value, kind, *, closed=True):
    """`closed` refuses a field that the type does not have."""
    if fault := _fault(value, kind, (), closed):
        path, problem = fault
        raise Refusal(f"{'.'.join(map(str, path))}: {problem}")


def conform_to_model(model, text):
    """The same for an SDK whose types are pydantic models."""
    try:
        model.model_validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise Refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if "Required[" in repr(hint)[:32]}
    return get_type_hints(kind), required - _NOT_REQUIRED.get(kind.__name__, set())


def _fault(value, kind, path, closed):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__value__"):
        return _fault(value, kind.__value__, path, closed)
    if origin in (typing.Union, types.UnionType):
        return _union_fault(value, arguments, path, closed)
    if origin is typing.Literal:
        return None if value in arguments else (path, f"Input should be one of {arguments}")
    if is_typeddict(kind):
        return _object_fault(value, kind, path, closed)
    if origin in (dict, Mapping):
        return None if isinstance(value, dict) else (path, "Input should be an object")
    if origin is not None:
        if not isinstance(value, list):
            return path, "Input should be a list"
        faults = (_fault(item, arguments[0], (*path, i), closed) for i, item in enumerate(value))
        return next(filter(None, faults), None)
    if kind in (object, typing.Any) or isinstance(value, _PLAIN.get(kind, kind)):
        return None
    return path, f"Input should be a valid {kind.__name__}"


def _union_fault(value, choices, path, closed):
    faults = []
    for choice in choices:
        if not (fault := _fault(value, choice, path, closed)):
            return None
        faults.append(fault)
    # The choice that was meant is the one whose tag fits, and that got furthest.
    return max(faults, key=lambda fault: len(fault[0]) - (fault[0][-1] in ("type", "role")) / 2)


def _object_fault(value, kind, path, closed):
    if not isinstance(value, dict):
        return path, "Input should be an object"
    hints, required = _fields(kind)
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        if name not in hints:
            if closed and name not in _ALSO_TAKEN.get(kind.__name__, ()):
                return (*path, name), "Extra inputs are not permitted"
        elif value[name] is None and name not in required:
            continue
        elif fault := _fault(value[name], hints[name], (*path, name), closed):
            return fault
    missing = sorted(required - value.keys())
    return ((*path, missing[0]), "Field required") if missing else None
