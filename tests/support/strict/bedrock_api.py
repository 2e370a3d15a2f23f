"""Bedrock's Converse, held to botocore's description of the service."""

import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import unquote

from tests.support.strict.anthropic_api import read_claude_parameters
from tests.support.strict.models import BEDROCK
from tests.support.strict.prompt import Prompt, require, seal, served
from tests.support.strict.sdk_types import conform
from tests.support.upstream import Raw, unique

_DEFAULT_OUTPUT_LIMIT = 4096  # BerriAI/litellm#41529


@cache
def _request_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("ConverseStream").input_shape


def _check_limits(value, shape):
    """botocore's validator leaves enumerations, patterns and upper limits to the server."""
    rules = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, inner in value.items():
            _check_limits(inner, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_limits(item, shape.member)
    elif shape.type_name == "string":
        fits = re.fullmatch(rules.get("pattern", "(?s).*"), value)
        fits = fits and len(value) <= rules.get("max", len(value))
        require(fits and value in rules.get("enum", [value]), f"Invalid {shape.name}: {value[:80]}")
    elif "max" in rules:
        require(value <= rules["max"], f"Invalid {shape.name}: {value}")


def read(vendor, seen):
    from botocore.validate import ParamValidator

    name, method = re.search(r"/model/(.+)/([\w-]+)$", unquote(seen.path)).groups()
    require(method.startswith("converse"), "Only Converse is served", status=404)
    body = seen.body
    report = ParamValidator().validate(body | {"modelId": name}, _request_shape())
    require(not report.has_errors(), report.generate_report())
    _check_limits(body, _request_shape())
    prompt = Prompt(vendor, "converse", name, served(BEDROCK, name), method.endswith("stream"))
    prompt.needs_markers = True
    _read_settings(prompt, body)
    for tool in body.get("toolConfig", {}).get("tools", ()):
        if spec := tool.get("toolSpec"):
            prompt.add_tool(spec["name"], spec.get("description"), spec["inputSchema"]["json"])
        prompt.mark(tool.get("cachePoint"))
    for block in body.get("system", ()):
        _read_block(prompt, "system", block)
    _read_messages(prompt, body["messages"])
    used = prompt.texts("call", "result")
    require(prompt.tools or not used, "The toolConfig field must be defined when using toolUse")
    require(prompt.tokens <= prompt.model.window, "Input is too long for requested model.")
    return prompt


def _read_settings(prompt, body):
    from anthropic.types.beta.message_create_params import MessageCreateParamsBase

    settings = body.get("inferenceConfig", {})
    prompt.output_limit = limit = settings.get("maxTokens", _DEFAULT_OUTPUT_LIMIT)
    most = prompt.model.most_output
    require(limit <= most, f"The maximum tokens you requested exceeds the model limit of {most}.")
    own = dict(body.get("additionalModelRequestFields", {}))
    if "claude" not in prompt.model_name:
        foreign = own.keys() - {"inferenceConfig"}
        require(not foreign, f"Malformed input request: extraneous key {foreign} is not permitted")
        return
    own.pop("anthropic_beta", None)
    own["max_tokens"] = limit
    conform(own | {"model": "", "messages": []}, MessageCreateParamsBase)
    forced = body.get("toolConfig", {}).get("toolChoice", {}).keys() & {"any", "tool"}
    read_claude_parameters(prompt, own | {"temperature": settings.get("temperature")}, forced)


def _read_messages(prompt, messages):
    require(messages[0]["role"] == "user", "A conversation must start with a user message.")
    awaited, documents = set(), []
    for message in messages:
        blocks = message["content"]
        require(blocks, "The content field in a Message object is empty.")
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        answered = {result["toolUseId"] for result in results}
        require(answered == awaited, f"Expected toolResult blocks for the ids {awaited}")
        awaited = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        inner = [block for result in results for block in result["content"]]
        documents += [block["document"]["name"] for block in blocks + inner if "document" in block]
        kinds = {kind for block in blocks for kind in block}
        require("document" not in kinds or "text" in kinds, "A text block must go with documents.")
        for block in blocks:
            _read_block(prompt, message["role"], block)
    require(len(set(documents)) == len(documents), "Messages can't have duplicate document names.")


def _read_block(prompt, role, block):
    ((kind, value),) = block.items()
    match kind:
        case "text":
            require(value.strip() or role == "result", "The text field in a ContentBlock is blank.")
            prompt.add(role, value)
        case "reasoningContent":
            given = value.get("reasoningText", {}).get("signature")
            prompt.add_seal(given, "Invalid `signature` in `thinking` block")
        case "toolUse":
            prompt.add_call(value["name"], value["input"])
        case "toolResult":
            for inner in value["content"]:
                _read_block(prompt, "result", inner)
        case "image":
            prompt.add_file("image", f"image/{value['format']}", value["source"]["bytes"])
        case "document":
            prompt.add_file("pdf", f"application/{value['format']}", value["source"]["bytes"])
        case "cachePoint":
            prompt.mark(value)


def error(refusal):
    return {"message": str(refusal)}


def write(answer):
    bill, blocks = answer.bill, list(_blocks(answer))
    usage = {
        "inputTokens": bill.fresh,
        "cacheReadInputTokens": bill.read,
        "cacheWriteInputTokens": bill.written,
        "outputTokens": bill.output,
        "totalTokens": bill.input + bill.output,
    }
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    end = {"stopReason": "tool_use" if answer.calls else "end_turn"}
    if not answer.prompt.stream:
        output = {"output": {"message": {"role": "assistant", "content": blocks}}}
        return Raw(json.dumps(output | end | metadata).encode())
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        events += [(kind, {"contentBlockIndex": index} | f) for kind, f in _streamed(block)]
    frames = [_frame(*event) for event in (*events, ("messageStop", end), ("metadata", metadata))]
    return Raw(frames, headers={"content-type": "application/vnd.amazon.eventstream"})


def _blocks(answer):
    if answer.thought:
        text = {"text": answer.thought, "signature": seal(answer.prompt.vendor)}
        yield {"reasoningContent": {"reasoningText": text}}
    if answer.text:
        yield {"text": answer.text}
    for call in answer.calls:
        use = {"toolUseId": unique("tooluse"), "name": call.name}
        yield {"toolUse": use | {"input": json.loads(call.arguments)}}


def _streamed(block):
    deltas = [block]
    if use := dict(block.get("toolUse", {})):
        deltas = [{"toolUse": {"input": json.dumps(use.pop("input"))}}]
        yield "contentBlockStart", {"start": {"toolUse": use}}
    elif reasoning := block.get("reasoningContent"):
        deltas = [{"reasoningContent": {k: v}} for k, v in reasoning["reasoningText"].items()]
    yield from (("contentBlockDelta", {"delta": delta}) for delta in deltas)
    yield "contentBlockStop", {}


def _frame(kind, body):
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
