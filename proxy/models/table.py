"""Finds a model in the table that ships with litellm, without importing litellm."""

import re
from functools import lru_cache
from importlib.resources import files
from importlib.util import find_spec, module_from_spec
from typing import Any

import msgspec

Row = dict[str, Any]

# Nobody else serves their models, so the name alone, or a router's name for it, tells the price.
_CLOSED_MAKERS = ("xai", "gemini")
_CLOSED_AT_ROUTER = re.compile(r"(?:anthropic|google(?=/gemini)|x-ai|openai(?!/gpt-oss))/")
_OPEN_MAKERS = ("deepseek", "mistral", "moonshot", "zai", "minimax")
_CLAUDE = re.compile(r"claude-[a-z]+-\d+(?:[-.]\d{1,2}(?!\d))?")


def read_table() -> dict[str, msgspec.Raw]:
    """Not kept, and parsed no deeper than needed: whole, it would add a fifth to our memory."""
    spec = find_spec("litellm")
    assert spec
    file = files(module_from_spec(spec)) / "model_prices_and_context_window_backup.json"
    return msgspec.json.decode(file.read_bytes(), type=dict[str, msgspec.Raw])


@lru_cache(maxsize=1024)
def billing_row(model: str, vendor: str | None) -> Row:
    """The row that prices the model at this vendor; empty if there is none."""
    return _billing_row(read_table(), model, vendor)


@lru_cache(maxsize=1024)
def describing_row(model: str, vendor: str | None) -> Row:
    """All that the table says of the model. A reseller's row is filled in from the maker's."""
    table, name = read_table(), makers_name(model)
    own, makers = _billing_row(table, model, vendor), _first(table, name, _OPEN_MAKERS)
    row: Row = {}
    for rule in _row(table, "fallback_generalizations").get("rules", ()):
        if re.search(rule["pattern"], name):
            row |= rule["model_info"]
    row |= makers | own
    if not row.get("supports_reasoning"):
        # Rows often leave the flag out, so only the maker's silence, or everybody's, means no.
        # A name without a version, such as "small", is more likely a team's own alias.
        versioned = any(map(str.isdigit, name))
        keys = [key for key in table if versioned and key.lower().rpartition("/")[2] == name]
        flags = [_row(table, key).get("supports_reasoning") for key in keys]
        if makers or own or flags:
            row["supports_reasoning"] = not makers and any(flags)
    return row


def makers_name(model: str) -> str:
    """Without a cloud's or a router's additions, as in us.anthropic.claude-sonnet-4-6-v1:0."""
    claude = _CLAUDE.search(model.lower())
    return claude[0].replace(".", "-") if claude else model.lower().rpartition("/")[2]


def _billing_row(table: dict[str, msgspec.Raw], model: str, vendor: str | None) -> Row:
    if vendor is None:
        return _first(table, model, ())
    name = model.removeprefix(f"{vendor}/").removeprefix("converse/")
    if row := _row(table, f"{vendor}/{name}"):
        return row
    if vendor == "openrouter" and _CLOSED_AT_ROUTER.match(name):
        return _first(table, makers_name(name), ())
    # One model has different prices at different vendors.
    bare = _row(table, name)
    return bare if bare.get("litellm_provider", "").startswith(vendor) else {}


def _first(table: dict[str, msgspec.Raw], name: str, other_makers: tuple[str, ...]) -> Row:
    keys = (name, *(f"{maker}/{name}" for maker in (*_CLOSED_MAKERS, *other_makers)))
    return next(filter(None, (_row(table, key) for key in keys)), {})


def _row(table: dict[str, msgspec.Raw], key: str) -> Row:
    row: Row = msgspec.json.decode(table.get(key, b"{}"))
    return _row(table, row["alias_of"]) if "alias_of" in row else row
