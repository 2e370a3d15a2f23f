"""A short conversation, in the form in which each client sends one.

The parameters, headers and roles are those of the versions in docs/clients.md. The words are ours.
"""

import base64
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from netlift.check.probe import ASK, FUNCTION, MESSAGES_TOOL
from proxy.clients import Client
from proxy.config import Api
from proxy.models.capabilities import LITE_HEADER, Effort
from proxy.protocols import PROTOCOLS
from proxy.protocols.turn import Json, ToolCall
from proxy.protocols.wire import as_object, as_objects

# Long enough for every vendor to cache it.
_SYSTEM = "You are testing a connection. Keep each answer to a few words.\n" + "".join(
    f"Note {number} is padding, and needs no reply.\n" for number in range(560)
)
_MARKED = {"cache_control": {"type": "ephemeral"}}
_ENVIRONMENT = "The working folder is empty."


class File(NamedTuple):
    media_type: str
    content: bytes

    @property
    def is_pdf(self) -> bool:
        return self.media_type == "application/pdf"

    @property
    def data(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Conversation(ABC):
    """Methods return the items to add to a history, and change nothing."""

    api: Api
    fields: Json
    opening: list[Json]
    headers: dict[str, str]
    effort: Effort | None = None  # what the client asks for
    sends_pdfs = True
    search_tool: str | None = None  # its name for `drop_tools`, if it uses the vendor's search

    def request(self, model: str, history: list[Json]) -> Json:
        field = PROTOCOLS[self.api].history_field
        return {"model": model, "stream": True, field: history} | self.fields

    def search_request(self, model: str) -> Json | None:
        """For a client that searches in a request of its own."""
        return None

    def user(self, text: str) -> list[Json]:
        return [{"role": "user", "content": text}]

    @abstractmethod
    def kept(self, reply: Json) -> list[Json]:
        """What the client sends back of a reply."""

    @abstractmethod
    def called(self, call: ToolCall) -> list[Json]:
        """A call that no model made."""

    @abstractmethod
    def results(self, ids: Sequence[str], text: str, file: File | None = None) -> list[Json]: ...


class _Chat(Conversation):
    api = "chat"

    def __init__(self, client: str, name: str) -> None:
        self.fields = {"tools": [{"type": "function", "function": FUNCTION}]}
        self.headers, self.opening = {}, [{"role": "system", "content": _SYSTEM}, *self.user(ASK)]
        self.sends_pdfs = client in ("opencode", "qwen-code")
        if client in ("opencode", "qwen-code"):
            self.fields |= {"max_tokens": 32_000, "stream_options": {"include_usage": True}}
        if client == "opencode":
            self.fields["tool_choice"] = "auto"
            if name.startswith("gpt-5"):
                self.effort = self.fields["reasoning_effort"] = "medium"
        self._marks = client == "opencode" and "claude" in name

    def request(self, model: str, history: list[Json]) -> Json:
        marked = {0, len(history) - 2, len(history) - 1} if self._marks else set()
        history = [said | _MARKED if i in marked else said for i, said in enumerate(history)]
        return super().request(model, history)

    def kept(self, reply: Json) -> list[Json]:
        """It drops what it does not know, such as sealed reasoning."""
        said = as_object(as_objects(reply.get("choices"))[0].get("message"))
        message = {"role": "assistant", "content": said.get("content") or ""}
        if thoughts := said.get("reasoning_content") or said.get("reasoning"):
            message["reasoning_content"] = thoughts
        if calls := as_objects(said.get("tool_calls")):
            keys = ("id", "type", "function")
            message["tool_calls"] = [{key: call.get(key) for key in keys} for call in calls]
        return [message]

    def called(self, call: ToolCall) -> list[Json]:
        function = {"name": call.name, "arguments": call.arguments}
        calls = [{"id": call.id, "type": "function", "function": function}]
        return [{"role": "assistant", "content": "", "tool_calls": calls}]

    def results(self, ids: Sequence[str], text: str, file: File | None = None) -> list[Json]:
        items: list[Json] = [{"role": "tool", "tool_call_id": id_, "content": text} for id_ in ids]
        if file:
            part: Json = {"type": "image_url", "image_url": {"url": file.url}}
            if file.is_pdf:
                part = {"type": "file", "file": {"filename": "check.pdf", "file_data": file.url}}
            items.append({"role": "user", "content": [{"type": "text", "text": text}, part]})
        return items


class _Responses(Conversation):
    api = "responses"

    def __init__(self, client: str, name: str, known: bool) -> None:
        tools = [FUNCTION | {"type": "function", "strict": False}]
        self.headers, self.fields = {}, {"tools": tools, "store": False}
        self.opening = [self._message("developer", _SYSTEM), *self.user(ASK)]
        if client != "codex":
            return
        self.sends_pdfs, self.effort = False, "medium"
        self.opening.insert(1, self._message("developer", _ENVIRONMENT))
        self.fields |= {
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"summary": "auto"},
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": str(uuid.uuid4()),
        }
        if known:
            self.fields |= {"reasoning": {"effort": "medium"}, "text": {"verbosity": "low"}}
            grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
            patch = {"name": "apply_patch", "description": "Edits a file.", "format": grammar}
            tools.append(patch | {"type": "custom"})
        if known and not name.startswith("gpt-5.5"):
            namespace = {"type": "namespace", "name": "functions", "description": ""}
            listed = [namespace | {"tools": self.fields.pop("tools")}]
            self.opening.insert(
                0, {"type": "additional_tools", "role": "developer", "tools": listed}
            )
            self.fields["reasoning"]["context"] = "all_turns"
            self.fields["parallel_tool_calls"] = False
            self.headers[LITE_HEADER] = "true"
        else:
            self.search_tool = "web_search"
            tools.append({"type": "web_search", "external_web_access": True})

    def _message(self, role: str, text: str) -> Json:
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    def user(self, text: str) -> list[Json]:
        return [self._message("user", text)]

    def kept(self, reply: Json) -> list[Json]:
        return as_objects(reply.get("output"))

    def called(self, call: ToolCall) -> list[Json]:
        item = {"type": "function_call", "call_id": call.id}
        return [item | {"name": call.name, "arguments": call.arguments}]

    def results(self, ids: Sequence[str], text: str, file: File | None = None) -> list[Json]:
        output: object = text
        if file and file.is_pdf:
            output = [{"type": "input_file", "filename": "check.pdf", "file_data": file.url}]
        elif file:
            output = [{"type": "input_image", "image_url": file.url, "detail": "high"}]
        return [{"type": "function_call_output", "call_id": id_, "output": output} for id_ in ids]


class _ClaudeCode(Conversation):
    api = "messages"
    effort = "high"
    search_tool = "WebSearch"

    def __init__(self, name: str) -> None:
        older = name.startswith(("claude-haiku-4", "claude-sonnet-4", "claude-opus-4"))
        adaptive = not older or name.partition("-4-")[2][:1] in ("6", "7", "8")
        betas = ["claude-code-20250219", "interleaved-thinking-2025-05-14"]
        betas += ["context-management-2025-06-27", *["effort-2025-11-24"] * adaptive]
        billing = "x-anthropic-billing-header: cc_version=2.1.358; cc_entrypoint=cli;"
        self.fields = {
            "system": [_text(billing), _text(_SYSTEM) | _MARKED],
            "tools": [MESSAGES_TOOL],
            "metadata": {"user_id": "netlift-check"},
            "max_tokens": 32_000,
            "thinking": {"type": "enabled", "budget_tokens": 31_999, "display": "omitted"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        }
        if adaptive:
            self.fields["thinking"] = {"type": "adaptive", "display": "omitted"}
            self.fields["output_config"] = {"effort": "high"}
        self.opening = self.user(ASK)
        if not older:
            betas.append("mid-conversation-tool-changes-2026-07-01")
            self.opening.append({"role": "system", "content": [_text(_ENVIRONMENT)]})
        self.headers = {"anthropic-beta": ",".join(betas)}

    def request(self, model: str, history: list[Json]) -> Json:
        *earlier, last = history
        *blocks, end = last["content"]
        return super().request(model, [*earlier, last | {"content": [*blocks, end | _MARKED]}])

    def search_request(self, model: str) -> Json:
        return {
            "model": model,
            "stream": True,
            "max_tokens": 4_096,
            "system": "Use the web search tool once, and answer in one line.",
            "messages": self.user("Search the web for today's weather in Lisbon."),
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 1}],
        }

    def user(self, text: str) -> list[Json]:
        return [{"role": "user", "content": [_text(text)]}]

    def kept(self, reply: Json) -> list[Json]:
        blocks = [block for block in as_objects(reply.get("content")) if block.get("text") != ""]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def called(self, call: ToolCall) -> list[Json]:
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": {"status": "ready"}}
        return [{"role": "assistant", "content": [use]}]

    def results(self, ids: Sequence[str], text: str, file: File | None = None) -> list[Json]:
        content: object = text
        if file:
            source = {"type": "base64", "media_type": file.media_type, "data": file.data}
            content = [
                _text(text),
                {"type": "document" if file.is_pdf else "image", "source": source},
            ]
        results = [{"type": "tool_result", "tool_use_id": id_, "content": content} for id_ in ids]
        return [{"role": "user", "content": results}]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def conversation_of(client: Client, name: str) -> Conversation:
    """`name` is the model that the client asks for."""
    if client.api == "messages":
        return _ClaudeCode(name)
    if client.api == "responses":
        return _Responses(client.name, name, bool(client.known_models.match(name)))
    return _Chat(client.name, name)
