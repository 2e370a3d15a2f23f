"""Our prices beside those of litellm's own calculator, for every chat model in its table."""

from datetime import UTC, datetime
from functools import cache

import pytest

from analysis import cost
from proxy.models import table
from proxy.protocols.turn import Usage

USAGES = {
    "plain": Usage(1_000, 0, 0, 500),
    "cached": Usage(1_000, 5_000, 3_000, 500),
    "cached for an hour": Usage(1_000, 5_000, 3_000, 500, cache_write_1h_tokens=1_000),
    "long": Usage(100_000, 200_000, 3_000, 500),
    "priority": Usage(1_000, 5_000, 0, 500, service_tier="priority"),
    "flex": Usage(1_000, 5_000, 0, 500, service_tier="flex"),
}
_FAMILIES = {"bedrock_converse": "bedrock", "vertex_ai-": "vertex_ai"}


@pytest.fixture
def litellm(monkeypatch):
    from proxy.translate.offline import litellm

    monkeypatch.setattr(table, "read_table", cache(table.read_table))
    return litellm


def priced_models():
    """One model for each distinct set of prices at each vendor."""
    rows, distinct = table.read_table(), {}
    for name in rows:
        row = table._row(rows, name)
        priced = row.keys() & {"input_cost_per_token", "tiered_pricing"}
        if priced and row.get("mode") in ("chat", "responses"):
            given = row["litellm_provider"]
            vendor = next((v for start, v in _FAMILIES.items() if given.startswith(start)), given)
            prices = {key: value for key, value in row.items() if "cost" in key or "pricing" in key}
            distinct[vendor, str(prices)] = name, vendor, row
    return list(distinct.values())


def their_usage(usage):
    from litellm.types.utils import Usage

    written, hour = usage.cache_write_tokens, usage.cache_write_1h_tokens
    details = {"cached_tokens": usage.cache_read_tokens, "cache_creation_tokens": written}
    if hour:
        lifetimes = {"ephemeral_5m_input_tokens": written - hour, "ephemeral_1h_input_tokens": hour}
        details["cache_creation_token_details"] = lifetimes
    prompt, output = usage.input_tokens + usage.cache_read_tokens + written, usage.output_tokens
    return Usage(prompt, output, prompt + output, prompt_tokens_details=details)


@pytest.mark.parametrize("kind", USAGES)
def test_every_price(litellm, kind):
    usage, ours, theirs = USAGES[kind], {}, {}
    tier = usage.service_tier
    for model, vendor, row in priced_models():
        # For these two the calculator passes over fees and rates that its own table lists.
        if vendor == "perplexity" or (vendor == "fireworks_ai" and tier):
            continue
        if "off_peak_pricing" in row or (tier and f"output_cost_per_token_{tier}" not in row):
            continue
        given = their_usage(usage)
        counts = {"prompt_tokens": given.prompt_tokens, "completion_tokens": usage.output_tokens}
        parts = litellm.cost_per_token(
            model, custom_llm_provider=vendor, usage_object=given, service_tier=tier, **counts
        )
        ours[model], theirs[model] = cost.turn_cost(usage, model, vendor, None), sum(parts)
    assert len(ours) > (20 if tier else 1_000)
    assert ours == pytest.approx(theirs)


def test_off_peak_rates_through_a_week(litellm):
    from litellm.litellm_core_utils.llm_cost_calc.utils import generic_cost_per_token

    models = [(m, vendor) for m, vendor, row in priced_models() if "off_peak_pricing" in row]
    assert "deepseek" in {vendor for _, vendor in models}
    usage, monday = USAGES["cached"], datetime(2026, 11, 2, tzinfo=UTC).timestamp()
    for model, vendor in models:
        times = [monday + 5 * 3600 * step for step in range(34)]
        ours = [cost.turn_cost(usage, model, vendor, None, at) for at in times]
        theirs = [
            sum(
                generic_cost_per_token(
                    model, their_usage(usage), vendor, current_time=datetime.fromtimestamp(at, UTC)
                )
            )
            for at in times
        ]
        assert (ours, len(set(ours))) == (pytest.approx(theirs), 2), model
