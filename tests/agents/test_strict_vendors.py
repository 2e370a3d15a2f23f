"""The strict mocks judge other tests, so here they are shown to refuse and to bill."""

import httpx
import pytest

from tests.support.strict import StrictVendors

HELLO = [{"role": "user", "content": "Hello"}]
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CALLED = [*HELLO, {"role": "assistant", "tool_calls": [CALL]}]
ANSWERED = [*CALLED, {"role": "tool", "tool_call_id": "a", "content": "ok"}]
PDF_AS_IMAGE = {"type": "image_url", "image_url": {"url": "data:application/pdf;base64,JVBERg=="}}
GOOD = {
    "claude": (
        "anthropic/v1/messages",
        {"model": "claude-haiku-4-5", "max_tokens": 4000, "messages": HELLO},
    ),
    "responses": ("openai/v1/responses", {"model": "gpt-5.5", "input": HELLO}),
    "chat": ("openai/v1/chat/completions", {"model": "gpt-5", "messages": HELLO}),
    "gemini": (
        "gemini/v1beta/models/gemini-3.1-pro-preview:generateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    ),
    "nova": (
        "bedrock/model/us.amazon.nova-pro-v1:0/converse",
        {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]},
    ),
    "openrouter": (
        "openrouter/v1/chat/completions",
        {"model": "google/gemini-3.1-pro-preview", "messages": HELLO},
    ),
    "vllm": ("vllm/v1/chat/completions", {"model": "qwen3-coder", "messages": HELLO}),
    "ollama": ("ollama/v1/chat/completions", {"model": "qwen3-coder", "messages": HELLO}),
    "cerebras": ("cerebras/v1/chat/completions", {"model": "gpt-oss-120b", "messages": HELLO}),
}


@pytest.fixture(scope="module")
def post():
    with StrictVendors() as vendors, httpx.Client(trust_env=False, timeout=120) as http:

        def post(name, **fields):
            path, body = GOOD[name]
            url = f"{vendors.url.removesuffix('v1')}{path}"
            return http.post(url, json=body | fields, headers={"anthropic-version": "2023-06-01"})

        yield post


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("claude", {"reasoning": {"effort": "low"}}, "reasoning: Extra inputs"),
        ("claude", {"messages": [*HELLO, {"role": "system", "content": "Hi"}]}, "role 'system'"),
        ("claude", {"thinking": {"type": "adaptive"}}, "adaptive thinking"),
        ("claude", {"output_config": {"effort": "high"}}, "effort parameter"),
        ("claude", {"max_tokens": 128_000}, "128000 > 64000"),
        ("responses", {"input": [{"role": "user", "content": 5}]}, "input.0.content"),
        ("responses", {"model": "gpt-4.1", "reasoning": {"effort": "high"}}, "Unsupported"),
        ("chat", {"max_tokens": 100}, "max_completion_tokens"),
        ("chat", {"messages": [{"role": "user", "content": [PDF_AS_IMAGE]}]}, "MIME type"),
        ("chat", {"messages": CALLED}, "must be followed"),
        ("gemini", {"generationConfig": {"maxOutputTokens": 128_000}}, "65536"),
        ("gemini", {"generationConfig": {"store": False}}, "Extra inputs"),
        ("nova", {"inferenceConfig": {"maxTokens": 32_000}}, "limit of 10000"),
        ("nova", {"cache_control": {}}, "Unknown parameter"),
        ("nova", {"system": [{"cachePoint": {"type": "ephemeral"}}]}, "CachePointType"),
        ("openrouter", {"messages": ANSWERED}, "reasoning details"),
        ("openrouter", {"max_tokens": "many"}, "max_tokens"),
        ("vllm", {"max_tokens": 32_768}, "is too large"),
        ("ollama", {"reasoning_effort": "high"}, "does not support thinking"),
        (
            "cerebras",
            {"messages": [{"role": "assistant", "reasoning_content": "Hm"}]},
            "unsupported",
        ),
    ],
)
def test_one_wrong_field_is_refused(post, name, fields, words):
    assert post(name).status_code == 200
    refusal = post(name, **fields)
    assert (refusal.status_code, words in refusal.text) == (400, True), refusal.text


def test_claude_caches_only_what_is_marked(post):
    def usage(**fields):
        given = post("claude", system="word" * 5000, **fields).json()["usage"]
        return [given[f"{kind}input_tokens"] for kind in ("", "cache_creation_", "cache_read_")]

    assert usage() == usage() == [5002, 0, 0]
    assert usage(cache_control={"type": "ephemeral"}) == [0, 5002, 0]
    assert usage(cache_control={"type": "ephemeral"}) == [0, 0, 5002]


def test_openai_caches_a_prefix_unasked(post):
    def cached(instructions):
        usage = post("responses", instructions=instructions).json()["usage"]
        return usage["input_tokens_details"]["cached_tokens"]

    assert [cached(start + "word" * 5000) for start in ("", "", "Changed")] == [0, 4992, 0]
