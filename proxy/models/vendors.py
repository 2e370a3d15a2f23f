"""Whose API an upstream is, and what that API refuses whatever the model."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

# Vendors go by litellm's names for them, which are the prefixes of its table.
_SAME_VENDOR = {"ollama_chat": "ollama", "vertex_ai_beta": "vertex_ai"}
_HOSTS = {
    "anthropic": r"api\.anthropic\.com",
    "azure": r".+\.openai\.azure\.com",
    "cerebras": r"api\.cerebras\.ai",
    "dashscope": r"dashscope(-\w+)?\.aliyuncs\.com",
    "deepinfra": r"api\.deepinfra\.com",
    "deepseek": r"api\.deepseek\.com",
    "fireworks_ai": r"api\.fireworks\.ai",
    "gemini": r"generativelanguage\.googleapis\.com",
    "groq": r"api\.groq\.com",
    "minimax": r"api\.minimax\.io",
    "mistral": r"(api|codestral)\.mistral\.ai",
    "moonshot": r"api\.moonshot\.(ai|cn)",
    "ollama": r"ollama\.com",
    "openai": r"(\w+\.)?api\.openai\.com",
    "openrouter": r"openrouter\.ai",
    "together_ai": r"api\.together\.(ai|xyz)",
    "xai": r"(.+\.)?api\.x\.ai",
    "zai": r"api\.z\.ai",
}
_OLLAMA_PORT = 11434

# They tune OpenAI's storage, routing or style, so a request means the same without them.
OPENAI_HINTS = (
    *("prompt_cache_key", "prompt_cache_retention", "safety_identifier"),
    *("store", "verbosity"),
)
_UNMARKED = {"cache_markers": False}
_OPENAI = _UNMARKED | {"output_limit_name": "max_completion_tokens", "reasoning_fields": []}
_OLDER_CHAT = {"developer_role": False, "output_limit_name": "max_tokens"}
_STRICT = _UNMARKED | {"developer_role": False, "refused_parameters": list(OPENAI_HINTS)}
_SELF_HOSTED = {"pdfs": False, "web_search": False, "custom_tools": False}

# Fields of `Capabilities`.
VENDOR_FACTS: dict[str, dict[str, Any]] = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "bedrock": {"needs_output_limit": True},  # or it stops at 4,096 tokens
    "cerebras": _STRICT | {"reasoning_fields": ["reasoning"], "pdfs": False},
    "groq": _STRICT | {"reasoning_fields": ["reasoning"], "pdfs": False},
    "mistral": _STRICT | _OLDER_CHAT | {"reasoning_fields": []},
    "gemini": {"refused_parameters": list(OPENAI_HINTS)},
    "deepseek": _OLDER_CHAT | {"pdfs": False},
    "moonshot": {"developer_role": False, "pdfs": False},
    "openrouter": {"reasoning_fields": ["reasoning"], "responses_cache_marker": True},
    "hosted_vllm": _SELF_HOSTED,
    "llamacpp": _SELF_HOSTED,
    # It refuses to think with a model that cannot, and its others think unasked.
    "ollama": _SELF_HOSTED | _OLDER_CHAT | {"efforts": []},
}


@lru_cache(maxsize=256)
def vendor_of(provider: str | None, base_url: str | None) -> str | None:
    if provider:
        return _SAME_VENDOR.get(provider, provider)
    url = urlsplit(base_url or "")
    found = (name for name, host in _HOSTS.items() if re.fullmatch(host, url.hostname or ""))
    return next(found, "ollama" if url.port == _OLLAMA_PORT else None)
