"""What a turn cost, from the arm's own prices or from the table that ships with litellm."""

import re
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from proxy.config import Price
from proxy.protocols.turn import Json, Usage

_INPUT = "input_cost_per_token"
_OUTPUT = "output_cost_per_token"
_READ = "cache_read_input_token_cost"
_WRITE = "cache_creation_input_token_cost"
_WRITE_1H = "cache_creation_input_token_cost_above_1hr"

_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
_TIER_NAMES = {"batch": "batches", "fast": "priority"}
_TABLE_PREFIXES = {"ollama_chat": "ollama", "vertex_ai_beta": "vertex_ai"}
_THRESHOLD = re.compile(rf"{_INPUT}_above_(\d+)k_tokens")


def turn_cost(usage: Usage, model: str, provider: str | None, price: Price | None) -> float | None:
    """US dollars, or None where the usage or the price of any of its tokens is unknown."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    for_an_hour = min(usage.cache_write_1h_tokens or 0, written)
    if price is None:
        prompt_tokens = usage.input_tokens + read + written
        rates = _table_rates(_entry(model, provider), prompt_tokens, usage.service_tier)
    else:
        rates = _own_rates(price)
    counts = {
        _INPUT: usage.input_tokens,
        _OUTPUT: usage.output_tokens,
        _READ: read,
        _WRITE: written - for_an_hour,
        _WRITE_1H: for_an_hour,
    }
    if _INPUT not in rates or any(count and kind not in rates for kind, count in counts.items()):
        return None
    return sum(count * rates.get(kind, 0.0) for kind, count in counts.items())


def context_window(model: str, provider: str | None) -> int | None:
    """The most input tokens that the model takes, if litellm's table knows it."""
    tokens = _entry(model, provider).get("max_input_tokens")
    return int(tokens) if isinstance(tokens, int | float) else None


def _own_rates(price: Price) -> dict[str, float]:
    """A cache price that the arm leaves out is the price of ordinary input."""
    write = price.input if price.cache_write is None else price.cache_write
    per_million = {
        _INPUT: price.input,
        _OUTPUT: price.output,
        _READ: price.input if price.cache_read is None else price.cache_read,
        _WRITE: write,
        _WRITE_1H: write if price.cache_write_1h is None else price.cache_write_1h,
    }
    return {kind: dollars / 1e6 for kind, dollars in per_million.items()}


def _table_rates(entry: Json, prompt_tokens: int, tier: str | None) -> dict[str, float]:
    """A long prompt changes the price of every token of its request, output included."""
    for band in entry.get("tiered_pricing", ()):
        if "range" in band and prompt_tokens >= band["range"][0] + bool(band["range"][0]):
            entry = entry | band
    thresholds = [int(found[1]) for key in entry if (found := _THRESHOLD.fullmatch(key))]
    passed = [thousands for thousands in thresholds if prompt_tokens > thousands * 1000]
    length = f"_above_{max(passed)}k_tokens" if passed else ""
    factor = entry.get("provider_specific_entry", {}).get("fast") if tier == "fast" else None
    service = "" if factor or tier in _STANDARD_TIERS else f"_{_TIER_NAMES.get(str(tier), tier)}"

    rates = {}
    for kind in (_INPUT, _OUTPUT, _READ, _WRITE, _WRITE_1H):
        # A vendor that lists no cache price bills those tokens as input.
        listed = _INPUT if kind in (_READ, _WRITE) and kind not in entry else kind
        if isinstance(rate := entry.get(listed + length + service), int | float):
            rates[kind] = rate * (factor or 1)
    return rates


@lru_cache(maxsize=1024)
def _entry(model: str, provider: str | None) -> Json:
    table = _table()
    if provider is None:
        entry = table.get(model, {})
    else:
        prefix = _TABLE_PREFIXES.get(provider, provider)
        name = model.removeprefix(f"{provider}/").removeprefix("converse/")
        bare = table.get(name, {})
        # One model has different prices at different vendors.
        same_vendor = bare.get("litellm_provider", "").startswith(prefix)
        entry = table.get(f"{prefix}/{name}", bare if same_vendor else {})
    return table.get(entry.get("alias_of", ""), entry)


@cache
def _table() -> dict[str, Json]:
    """Read from the file, since importing litellm takes seconds."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        return {}
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Json])
