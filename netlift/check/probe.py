"""A tiny streamed tool call, and what its answer says about an arm."""

from netlift.check.finding import Finding
from proxy.config import Api, Arm, Upstream
from proxy.errors import RequestError
from proxy.protocols import PROTOCOLS, wire
from proxy.protocols.turn import Json, Reply

_TOOL = "report_status"
_SCHEMA = {"type": "object", "properties": {"status": {"type": "string"}}, "required": ["status"]}
_QUOTED_CHARACTERS = 300


def probe_request(api: Api, model: str) -> Json:
    """The call is asked for but not forced: agents rely on the server noticing calls itself."""
    said = [{"role": "user", "content": f'Call {_TOOL} with the status "ready". Say nothing else.'}]
    tool = {"name": _TOOL, "description": "Reports your status."}
    function = tool | {"parameters": _SCHEMA}
    fields: dict[Api, Json] = {
        "chat": {"messages": said, "tools": [{"type": "function", "function": function}]},
        "responses": {"input": said, "tools": [function | {"type": "function"}], "store": False},
        "messages": {
            "messages": said,
            "tools": [tool | {"input_schema": _SCHEMA}],
            "max_tokens": 4096,
        },
    }
    return {"model": model, "stream": True} | fields[api]


def judge_refusal(error: RequestError, arm: Arm, upstream: Upstream) -> Finding:
    status = error.status
    section = f"upstreams.{arm.upstream}"
    if status in (401, 403):
        name = upstream.api_key_env
        remedy = f"check the key in {name}" if name else f"name its key in {section}.api_key_env"
    elif status in (404, 405) or status < 400:
        remedy = f"check the model's name, {section}.base_url (it includes /v1) and {section}.apis"
    elif status == 429:
        remedy = "check the account's quota, or try again later"
    elif status >= 500:
        remedy = f"check that the server of {section} is running and well"
    elif "tool" in str(error).lower():
        remedy = "turn on tool calls there (vLLM: --enable-auto-tool-choice --tool-call-parser)"
    else:
        remedy = "check the model's name, and the arm's set, drop and rename"
    return Finding("broken", f"the answer was {status} ({_quoted(str(error))}); {remedy}")


def judge_stream(api: Api, data: bytes, arm: Arm) -> list[Finding]:
    protocol = PROTOCOLS[api]
    assembler = protocol.assembler()
    assembler.feed(data)
    reply = protocol.read_reply(assembler.body())
    if reply.error:
        return [Finding("broken", f"the stream ended in an error ({_quoted(reply.error)})")]
    if not assembler.finished:
        fault = "the stream was cut off" if b"data:" in data else "the answer was not a stream"
        remedy = f"check upstreams.{arm.upstream}.base_url, and any gateway in between"
        return [Finding("broken", f"{fault}; {remedy}")]
    findings = [_judge_call(reply)]
    if reply.usage.input_tokens is None or reply.usage.output_tokens is None:
        findings.append(Finding("warning", "the stream has no usage, so cost will be unknown"))
    return findings


def _judge_call(reply: Reply) -> Finding:
    calls = [call for call in reply.message.calls if call.name == _TOOL]
    remedy = "check the server's tool-call parser (vLLM: --tool-call-parser)"
    if not calls:
        said = _quoted(reply.message.text) or "nothing"
        return Finding("broken", f"the model made no tool call (it said: {said}); {remedy}")
    if wire.decode_object(calls[0].arguments) is None:
        return Finding("broken", f"the tool call's arguments are not valid JSON; {remedy}")
    return Finding("ok", "streams a tool call")


def _quoted(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}…"
