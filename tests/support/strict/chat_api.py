"""Chat completions as OpenAI, OpenRouter, vLLM, Cerebras and Ollama each serve them."""

import json

from tests.support.strict import models
from tests.support.strict.prompt import SEARCH_RESULT, Prompt, as_parts, require, seal, served
from tests.support.strict.responses_api import check_function, read_gpt_parameters
from tests.support.strict.responses_api import error as error
from tests.support.strict.sdk_types import conform, conform_to_model
from tests.support.upstream import Raw, sse, unique

MODELS = {
    "openai": models.GPT,
    "openrouter": models.OPENROUTER,
    "vllm": models.VLLM,
    "cerebras": models.CEREBRAS,
    "ollama": models.OLLAMA,
}
_NO_SIGNATURE = "skip_thought_signature_validator"  # for a history that another model wrote


def read(vendor, seen):
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    body = seen.body
    stream = body.pop("stream", False)
    require(stream or "stream_options" not in body, "'stream_options' needs 'stream' to be true.")
    if vendor == "openrouter":
        from openrouter.components import ChatRequest

        conform_to_model(ChatRequest, seen.raw)
    else:
        conform(body, CompletionCreateParamsBase, closed=vendor == "openai")
    prompt = Prompt(vendor, "chat", body["model"], served(MODELS[vendor], body["model"]), stream)
    prompt.output_limit = body.get("max_completion_tokens") or body.get("max_tokens")
    prompt.usage_asked = (body.get("stream_options") or {}).get("include_usage")
    require(body.get("tools") or "tool_choice" not in body, "'tool_choice' needs 'tools'.")
    for tool in body.get("tools") or ():
        if function := tool.get("function"):
            check_function(function)
            prompt.add_tool(
                function["name"], function.get("description"), function.get("parameters")
            )
            prompt.mark(tool.get("cache_control"))
        else:
            require(vendor == "openrouter", f"Tools of type {tool['type']!r} are not supported")
            prompt.search |= "web_search" in tool["type"]
    _read_messages(prompt, body["messages"])
    _RULES[vendor](prompt, body)
    require(
        prompt.tokens <= prompt.model.window,
        f"This model's maximum context length is {prompt.model.window} tokens. However, your "
        f"request has {prompt.tokens} input tokens.",
        code="context_length_exceeded" if vendor == "openai" else None,
    )
    return prompt


def _read_messages(prompt, messages):
    awaited = set()
    for message in messages:
        role = {"developer": "system", "tool": "result"}.get(message["role"], message["role"])
        if role == "result":
            require(message["tool_call_id"] in awaited, "A 'tool' message must answer a tool call.")
            awaited.remove(message["tool_call_id"])
        else:
            require(not awaited, "'tool_calls' must be followed by a 'tool' message for each.")
        for part in as_parts(message.get("content") or None):
            if part["type"] == "image_url":
                prompt.add_data_url("image", part["image_url"]["url"])
            elif part["type"] == "file":
                require(prompt.vendor in ("openai", "openrouter"), "Unknown part type: file")
                require(part["file"].get("filename"), "Missing required parameter: 'filename'.")
                prompt.add_data_url("pdf", part["file"]["file_data"])
            else:
                prompt.add(role, part["text"])
            prompt.mark(part.get("cache_control"))
        for call in message.get("tool_calls") or ():
            short = prompt.vendor != "openai" or len(call["id"]) <= 40
            require(short, "Invalid 'tool_calls[0].id': string too long.")
            awaited.add(call["id"])
            prompt.add_call(call["function"]["name"], json.loads(call["function"]["arguments"]))
    require(not awaited, "'tool_calls' must be followed by a 'tool' message for each.")


def _openai(prompt, body):
    effort = body.get("reasoning_effort")
    read_gpt_parameters(prompt, body, effort, body.get("verbosity"), prompt.output_limit)
    # anomalyco/opencode#37964
    require(
        not (prompt.model.efforts and "max_tokens" in body),
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
    )
    require(
        not ("xhigh" in prompt.model.efforts and effort not in (None, "none") and prompt.tools),
        f"Function tools with reasoning_effort are not supported for {prompt.model_name} in "
        "/v1/chat/completions. Please use /v1/responses instead.",
    )
    require("web_search_options" not in body, "Unknown parameter: 'web_search_options'.")


def _openrouter(prompt, body):
    """It ignores a parameter that the model lacks, and lowers an output limit by itself."""
    asked = body.get("reasoning") or {}
    level = body.get("reasoning_effort") or asked.get("effort") or asked.get("max_tokens")
    level = level or ("medium" if asked.get("enabled") or prompt.model.reasons_unasked else "none")
    prompt.reasoning = None if level == "none" else level
    prompt.output_limit = min(prompt.output_limit or 10**9, prompt.model.most_output)
    plugins = [plugin["id"] for plugin in body.get("plugins", ())]
    prompt.search |= "web" in plugins or "web_search_options" in body
    prompt.needs_markers = prompt.model_name.startswith("anthropic/")
    prompt.mark(body.get("cache_control"))
    unsigned = False
    for message in body["messages"]:
        seals = [
            d.get("signature") or d.get("data") for d in message.get("reasoning_details") or ()
        ]
        for given in set(seals) - {None, _NO_SIGNATURE}:
            prompt.add_seal(given, "Provider returned error: invalid signature")
        if message["role"] == "user":
            unsigned = False
        unsigned |= bool(message.get("tool_calls")) and not any(seals)
    # musistudio/claude-code-router#1057
    require(
        not (unsigned and prompt.model_name.startswith("google/gemini-3")),
        "Gemini models require OpenRouter reasoning details to be preserved in each request.",
    )


def _vllm(prompt, body):
    roles = [message["role"] for message in body["messages"]]
    # These two come from the chat templates of Qwen's models.
    require("system" not in roles[1:], "System message must be at the beginning.")
    require("developer" not in roles, "Unexpected message role.")
    window, size, limit = prompt.model.window, prompt.tokens, prompt.output_limit
    require(
        not limit or size > window or limit <= window - size,
        f"'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum "
        f"context length is {window} tokens and your request has {size} input tokens "
        f"({limit} > {window} - {size}).",
    )
    prompt.output_limit = limit or window - size


def _cerebras(prompt, body):
    for index, message in enumerate(body["messages"]):
        name = f"messages.{index}.assistant.reasoning_content"
        require("reasoning_content" not in message, f"{name}: property '{name}' is unsupported")
    prompt.reasoning = body.get("reasoning_effort", "medium")
    require(prompt.reasoning in prompt.model.efforts, "Unsupported reasoning effort")


def _ollama(prompt, body):
    # QwenLM/qwen-code#1377
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    require(effort in (None, "none"), f'"{prompt.model_name}" does not support thinking')


_RULES = {
    "openai": _openai,
    "openrouter": _openrouter,
    "vllm": _vllm,
    "cerebras": _cerebras,
    "ollama": _ollama,
}


def write(answer):
    prompt, bill, deltas = answer.prompt, answer.bill, list(_deltas(answer))
    usage = {
        "prompt_tokens": bill.input,
        "completion_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "prompt_tokens_details": {"cached_tokens": bill.read, "cache_write_tokens": bill.written},
        "completion_tokens_details": {"reasoning_tokens": bill.reasoning},
    }
    if prompt.vendor == "openrouter":
        usage["cost"] = answer.dollars
    body = {"id": unique("chatcmpl"), "created": 1, "model": prompt.model_name}
    end = {"index": 0, "finish_reason": "tool_calls" if answer.calls else "stop"}
    if not prompt.stream:
        message = {"content": None} | {key: value for d in deltas for key, value in d.items()}
        whole = {"object": "chat.completion", "choices": [end | {"message": message}]}
        return Raw(json.dumps(body | whole | {"usage": usage}).encode())
    body["object"] = "chat.completion.chunk"
    choices = [*({"index": 0, "delta": delta} for delta in deltas), end | {"delta": {}}]
    events = [body | {"choices": [choice]} for choice in choices]
    if prompt.usage_asked or prompt.vendor == "openrouter":
        events.append(body | {"choices": [], "usage": usage})
    return Raw([sse(event) for event in (*events, "[DONE]")])


def _deltas(answer):
    prompt = answer.prompt
    yield {"role": "assistant"}
    if answer.thought and prompt.vendor != "openai":
        yield {"reasoning": answer.thought}
    if answer.thought and prompt.vendor == "openrouter":
        if prompt.needs_markers:
            detail = {"type": "reasoning.text", "format": "anthropic-claude-v1"}
            detail |= {"text": answer.thought, "signature": seal(prompt.vendor)}
        else:
            detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1"}
            detail["data"] = seal(prompt.vendor)
        yield {"reasoning_details": [detail | {"index": 0}]}
    if answer.text:
        yield {"content": answer.text}
    if answer.searched:
        yield {"annotations": [{"type": "url_citation", "url_citation": SEARCH_RESULT}]}
    if answer.calls:
        functions = [{"name": call.name, "arguments": call.arguments} for call in answer.calls]
        yield {
            "tool_calls": [
                {"id": unique("call"), "type": "function", "function": function}
                | ({"index": index} if prompt.stream else {})
                for index, function in enumerate(functions)
            ]
        }
