"""A proxy whose model names are the three APIs. Each leads to an upstream with only that one.

The model "provider" reaches the chat upstream as a litellm provider.
"""

from contextlib import contextmanager
from itertools import product

import anthropic
import openai

from proxy.protocols import PROTOCOLS
from tests.support.proxy import Proxy, eventually
from tests.support.wire_replies import usual

APIS = ("chat", "responses", "messages")
PAIRS = list(product(APIS, APIS))
CROSS_PAIRS = [(client, upstream) for client, upstream in PAIRS if client != upstream]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Read both"}
KEY = "dummy-upstream-key"

_ROUTE = """
[upstreams.{api}]
base_url = "{url}"
apis = ["{api}"]
api_key_env = "UPSTREAM_KEY"
[experiments.{api}]
models = ["{api}"]
control = "only"
arms.only = {{ upstream = "{api}", model = "real-{api}" }}
"""
_PROVIDER = """
[upstreams.provider]
provider = "hosted_vllm"
base_url = "{url}"
api_key_env = "UPSTREAM_KEY"
[experiments.provider]
models = ["provider"]
control = "only"
arms.only = {{ upstream = "provider", model = "real-provider" }}
"""


def config(url, server=""):
    routes = "".join(_ROUTE.format(api=api, url=url) for api in APIS)
    return f"[server]\nport = 0\n{server}{routes}{_PROVIDER.format(url=url)}"


@contextmanager
def three_upstreams(folder, upstream):
    upstream.script = usual
    with Proxy(folder, config(upstream.url), env={"UPSTREAM_KEY": KEY}) as proxy:
        yield proxy


def logged_turn(proxy, response):
    """The last turn of the session that this response belongs to."""
    wanted = response.headers["x-netlift-session"]
    found = eventually(
        lambda: [s["turns"] for s in proxy.sessions() if s["id"] == wanted and s["turns"]]
    )
    return found[0][-1]


def chat_turn(proxy, model, stream, history):
    tool = {"type": "function", "function": {"name": "read", "parameters": SCHEMA}}
    request = {"model": model, "messages": history, "tools": [tool]}
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0) as client:
        if stream:
            usage = {"include_usage": True}
            with client.chat.completions.stream(**request, stream_options=usage) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**request)
    (choice,) = reply.choices
    assert choice.finish_reason == "tool_calls"
    history.append(choice.message.model_dump(exclude_none=True))
    for call in choice.message.tool_calls:
        history.append({"role": "tool", "tool_call_id": call.id, "content": f"Text of {call.id}"})
    return reply


def responses_turn(proxy, model, stream, history):
    tool = {"type": "function", "name": "read", "parameters": SCHEMA}
    request = {"model": model, "input": history, "tools": [tool]}
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0) as client:
        if stream:
            with client.responses.stream(**request) as events:
                done = [e.item.id for e in events if e.type == "response.output_item.done"]
                reply = events.get_final_response()
            assert done == [item.id for item in reply.output]
        else:
            reply = client.responses.create(**request)
    assert reply.status == "completed"
    history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
    for call in (item for item in reply.output if item.type == "function_call"):
        result = {"call_id": call.call_id, "output": f"Text of {call.call_id}"}
        history.append({"type": "function_call_output"} | result)
    return reply


def messages_turn(proxy, model, stream, history):
    tool = {"name": "read", "input_schema": SCHEMA}
    request = {"model": model, "messages": history, "tools": [tool], "max_tokens": 2000}
    with anthropic.Anthropic(base_url=proxy.url, api_key="none", max_retries=0) as client:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
    assert reply.stop_reason == "tool_use"
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": f"Text of {block.id}"}
        for block in reply.content
        if block.type == "tool_use"
    ]
    blocks = [block.model_dump(exclude_none=True) for block in reply.content]
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return reply


TURNS = {"chat": chat_turn, "responses": responses_turn, "messages": messages_turn}


def request(client, model, history=(QUESTION,), **fields):
    limit = {"max_tokens": 2000} if client == "messages" else {}
    return {"model": model, PROTOCOLS[client].history_field: list(history)} | limit | fields


def post(proxy, client, model, history=(QUESTION,), **fields):
    body = request(client, model, history, **fields)
    return proxy.http.post(f"/v1{PROTOCOLS[client].path}", json=body)


def assembled(client, response):
    assert response.status_code == 200, response.text
    assembler = PROTOCOLS[client].assembler()
    assembler.feed(response.content)
    return assembler.body()


def streamed(client, response):
    return PROTOCOLS[client].read_reply(assembled(client, response))
