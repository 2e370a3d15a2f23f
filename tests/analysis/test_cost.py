import subprocess
import sys

import msgspec
import pytest

from analysis import cost
from analysis.cost import context_window, turn_cost
from proxy.config import Price
from proxy.protocols import PROTOCOLS
from proxy.protocols.turn import Usage

TABLE = {
    "big": {
        "litellm_provider": "maker",
        "max_input_tokens": 1_000_000,
        "input_cost_per_token": 1,
        "output_cost_per_token": 10,
        "cache_read_input_token_cost": 0.1,
        "cache_creation_input_token_cost": 1.25,
        "cache_creation_input_token_cost_above_1hr": 2,
        "input_cost_per_token_flex": 0.5,
        "output_cost_per_token_flex": 5,
        "input_cost_per_token_above_200k_tokens": 2,
        "output_cost_per_token_above_200k_tokens": 15,
        "cache_read_input_token_cost_above_200k_tokens": 0.2,
        "provider_specific_entry": {"fast": 6},
    },
    "big-latest": {"alias_of": "big"},
    "cloud/big": {"input_cost_per_token": 3, "output_cost_per_token": 30},
    "banded": {
        "tiered_pricing": [
            {"range": [0, 100], "input_cost_per_token": 1, "output_cost_per_token": 2},
            {"range": [100, 900], "input_cost_per_token": 3, "output_cost_per_token": 4},
        ]
    },
}


@pytest.fixture
def table(monkeypatch):
    rows = {name: msgspec.Raw(msgspec.json.encode(row)) for name, row in TABLE.items()}
    monkeypatch.setattr("proxy.models.table.read_table", lambda: rows)
    monkeypatch.setattr(cost, "billing_row", cost.billing_row.__wrapped__)


def test_anthropic_cache_writes_are_priced_apart():
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 12304, "output_tokens": 550}
    read = PROTOCOLS["messages"].read_reply({"usage": usage}).usage
    price = Price(input=3, cache_write=3.75, output=15)
    assert turn_cost(read, "any", None, price) == pytest.approx(0.054399)
    assert turn_cost(read, "claude-sonnet-4-6", None, None) == pytest.approx(0.054399)


def test_openai_cached_tokens_are_not_paid_twice():
    usage = {
        "prompt_tokens": 17903,
        "prompt_tokens_details": {"cached_tokens": 17817},
        "completion_tokens": 0,
    }
    read = PROTOCOLS["chat"].read_reply({"usage": usage}).usage
    price = Price(input=1e6, cache_read=0, output=0)
    assert turn_cost(read, "any", None, price) == pytest.approx(86)


@pytest.mark.parametrize(
    ("usage", "model", "provider", "dollars"),
    [
        (Usage(10, 100, 12, 1, 4), "big", None, 10 + 10 + 8 * 1.25 + 4 * 2 + 10),
        (Usage(10, None, None, 1), "big-latest", None, 20),
        (Usage(10, None, None, 1), "big", "maker", 20),
        (Usage(10, 10, None, 1), "big", "cloud", 90),
        (Usage(10, None, None, 1), "big", "other_cloud", None),
        (Usage(10, None, None, 1, service_tier="flex"), "big", None, 10),
        (Usage(10, None, None, 1, service_tier="fast"), "big", None, 120),
        (Usage(10, None, None, 1, service_tier="priority"), "big", None, None),
        (Usage(0, 200_000, None, 1), "big", None, 20_010),
        (Usage(1, 200_000, None, 1), "big", None, 40_017),
        (Usage(100, None, None, 1), "banded", None, 102),
        (Usage(101, None, None, 1), "banded", None, 307),
        (Usage(0, 0, 0, 0), "unheard-of", None, None),
        (Usage(10, None, None, None), "big", None, None),
    ],
)
def test_table_prices(table, usage, model, provider, dollars):
    assert turn_cost(usage, model, provider, None) == pytest.approx(dollars)


def test_the_arms_price_outranks_the_table(table):
    assert turn_cost(Usage(5, 5, 5, 5), "big", None, Price(input=0, output=0)) == 0


def test_context_window(table):
    assert context_window("big-latest", None) == 1_000_000
    assert context_window("unheard-of", None) is None


def test_the_table_is_read_without_importing_litellm():
    code = (
        "import sys; from analysis.cost import context_window as window;"
        "print(window('gpt-4o', None), 'litellm' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"128000", b"False"]


@pytest.mark.parametrize("vendor", [None, "xai"])
def test_a_closed_model_is_priced_by_its_name_alone(vendor):
    assert turn_cost(Usage(1_000, 0, 0, 100), "grok-4.7", vendor, None) > 0


def test_openais_longer_cache_writes_have_their_own_price():
    lifetimes = {"ttl_12h_tokens": 600, "ttl_30m_tokens": 400}
    details = {"cache_write_tokens": 1_000, "cache_write_tokens_details": lifetimes}
    usage = {"input_tokens": 1_000, "input_tokens_details": details, "output_tokens": 0}
    read = PROTOCOLS["responses"].read_reply({"usage": usage}).usage
    row = cost.billing_row("gpt-6-sol", "openai")
    short, long = (row[f"cache_creation_input_token_cost{end}"] for end in ("", "_above_12hr"))
    assert long > short
    assert turn_cost(read, "gpt-6-sol", "openai", None) == pytest.approx(400 * short + 600 * long)


@pytest.mark.parametrize(
    ("more", "counts"),
    [
        # xAI and Gemini count reasoning apart, and OpenAI within the completion.
        (
            {"total_tokens": 1020, "completion_tokens_details": {"reasoning_tokens": 900}},
            (100, None, 920),
        ),
        ({"total_tokens": 1020}, (100, None, 920)),
        (
            {"total_tokens": 120, "completion_tokens_details": {"reasoning_tokens": 15}},
            (100, None, 20),
        ),
        ({"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}, (40, 60, 20)),  # DeepSeek
        ({"cached_tokens": 60}, (40, 60, 20)),  # Moonshot
        (
            {"cache_read_input_tokens": 500, "total_tokens": 620},
            (100, 500, 20),
        ),  # Claude's gateways
    ],
)
def test_usage_in_each_vendors_dialect(more, counts):
    body = {"usage": {"prompt_tokens": 100, "completion_tokens": 20} | more}
    usage = PROTOCOLS["chat"].read_reply(body).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == counts
