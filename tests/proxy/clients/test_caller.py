import json

import pytest

from proxy.clients import expected_context_window, identify
from proxy.protocols import PROTOCOLS

UUID = "0b5f8a52-6c1e-4d0a-9f3b-2a7c1d9e4f60"
CODEX = {"user-agent": "codex_cli_rs/0.50"}
CLAUDE = {"user-agent": "claude-cli/2.0", "x-claude-code-session-id": "s"}


def caller(headers, *texts, system=None, **fields):
    """`texts` alternate between the user and the assistant."""
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": t} for role, t in zip(roles, texts, strict=False)]
    body = {"system": system, "messages": messages, **fields}
    return identify(headers, PROTOCOLS["messages"].read_request(body))


@pytest.mark.parametrize(
    ("headers", "fields", "ids"),
    [
        ({"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, {}, ("s",)),
        ({"session_id": "s"}, {}, ("s",)),
        ({"session-id": "r", "thread-id": "t", "x-codex-parent-thread-id": "p"}, {}, tuple("tpr")),
        ({"thread_id": "t", "x-codex-turn-metadata": "{broken"}, {}, ("t",)),
        ({}, {"metadata": {"user_id": "user_ab_account__session_s"}}, ("s",)),
        ({}, {"metadata": {"user_id": json.dumps({"session_id": "s"})}}, ("s",)),
        (CODEX, {"prompt_cache_key": "k"}, ("k",)),
        ({}, {"metadata": {"user_id": UUID}, "user": UUID}, ()),
        ({}, {"metadata": {"user_id": 7}, "prompt_cache_key": ["k"]}, ()),
        ({}, {"prompt_cache_key": "support-bot-v2"}, ()),
        ({"x-session-affinity": "replica-1"}, {}, ()),
        ({"x-session-id": "${session_id}", "session-id": ""}, {}, ()),
    ],
)
def test_session_ids(headers, fields, ids):
    assert caller(headers, "Hello", **fields).session_ids == ids


def test_a_strangers_cache_key_holds_for_one_opening_only():
    first = caller({}, "Hello", prompt_cache_key=UUID).session_ids
    assert first
    assert caller({}, "Hello", "Hi", "Go on", prompt_cache_key=UUID).session_ids == first
    assert caller({}, "Another task", prompt_cache_key=UUID).session_ids != first


@pytest.mark.parametrize(
    ("headers", "text", "fields", "kind"),
    [
        (CLAUDE, "Fix it", {}, "main"),
        (CLAUDE, "Fix it", {"system": "x-anthropic-billing-header: cch=1"}, "main"),
        (CLAUDE, "quota", {"max_tokens": 1}, "side"),
        (CLAUDE, "quota", {"max_tokens": 900}, "main"),
        (CLAUDE, "Page", {"system": [{"text": "a"}, {"text": "b"}], "tools": []}, "side"),
        (CLAUDE, "Why does it say [SUGGESTION MODE?", {}, "main"),
        (CLAUDE | {"x-claude-code-request-class": "main"}, "[SUGGESTION MODE", {}, "main"),
        (CLAUDE | {"x-claude-code-agent-id": "a"}, "Look", {}, "subagent"),
        (CODEX | {"x-openai-subagent": "compact"}, "Sum up", {}, "compaction"),
        (CODEX | {"x-openai-subagent": "guardian"}, "Judge", {}, "side"),
        ({}, "Fix it", {"system": "You are a title generator."}, "side"),
    ],
)
def test_kind(headers, text, fields, kind):
    assert caller(headers, text, **fields).kind == kind


def test_history_leaves_out_a_clients_canned_turns():
    qwen = {"user-agent": "QwenCode/0.1"}
    texts = "Context", "Got it. Thanks for the context!", "Fix it"
    assert not caller(qwen, *texts).has_history
    assert caller(qwen, *texts, "Done", "Thanks").has_history
    assert caller({}, *texts).has_history


def test_a_summary_is_history():
    summary = "This session is being continued from a previous conversation."
    assert caller(CLAUDE, summary).has_history


def test_an_unknown_client_has_no_name():
    assert caller({"user-agent": "pip/25"}, "Hello", system="Act as an expert chef").client is None
    assert caller({}).client is None


@pytest.mark.parametrize(
    ("client", "model", "tokens"),
    [
        ("claude-code", "claude-sonnet-4-5", 200_000),
        ("claude-code", "claude-sonnet-4-5[1m]", 1_000_000),
        ("claude-code", "coder", 1_000_000),
        ("codex", "coder", 272_000),
        ("aider", "coder", None),
    ],
)
def test_expected_context_window(client, model, tokens):
    assert expected_context_window(client, model) == tokens


def test_prompts_above_a_sealed_compaction_are_history():
    items = [{"role": "user", "content": "Old"}, {"type": "compaction", "encrypted_content": "x"}]
    request = PROTOCOLS["responses"].read_request({"input": items})
    assert identify(CODEX, request).has_history
