"""Faults seen in other gateways, each through real sockets, relayed and translated."""

import json
import random
import signal
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import openai
import pytest

from proxy.protocols import PROTOCOLS
from proxy.protocols.turn import Usage
from tests.support.pairs import (
    APIS,
    KEY,
    PAIRS,
    QUESTION,
    TURNS,
    config,
    logged_turn,
    post,
    request,
    streamed,
)
from tests.support.proxy import SEEDED, Chat, eventually, two_arms
from tests.support.upstream import Raw, Say
from tests.support.vendors import two_vendors
from tests.support.wire_replies import (
    ARGUMENTS,
    CHAT_USAGE,
    REPLIES,
    chat_call,
    chat_chunk,
    played,
    usual,
)

NEVER = threading.Event()
TRANSLATED_TO_CHAT = [("responses", "chat"), ("messages", "chat")]


def report(proxy):
    proxy.sessions()
    return json.loads(proxy.run("report", "--include-open", "--format", "json").stdout)


def arms(found):
    return {arm["name"]: arm for arm in found["arms"]}


def billing(checksum):
    texts = [f"x-anthropic-billing-header: cc_version=2; cch={checksum};", "Be brief"]
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(("client", "api"), PAIRS)
def test_a_stream_with_no_end_gives_an_error_and_is_logged_as_cut_off(
    gateway, scripted, client, api
):
    scripted.queue(played(REPLIES[api](stream=True)[:-3]))
    response = post(gateway, client, api, stream=True)
    assert streamed(client, response).error
    assert logged_turn(gateway, response)["ending"] == "cut_off"


@pytest.mark.parametrize("client", APIS)
def test_two_calls_with_index_0_stay_two(gateway, scripted, client):
    calls = [chat_chunk(tool_calls=[chat_call(p, "read", ARGUMENTS[p])]) for p in "ab"]
    scripted.queue(played([*calls, chat_chunk("stop"), "[DONE]"]))
    response = post(gateway, client, "chat", stream=True)
    sent = streamed(client, response).message.calls
    assert [json.loads(call.arguments)["path"] for call in sent] == ["a", "b"]
    assert [call["call_id"] for call in logged_turn(gateway, response)["tool_calls"]] == ["a", "b"]


@pytest.mark.parametrize("client", ["responses", "messages"])
def test_usage_in_a_last_empty_chunk_reaches_the_terminal_event(gateway, scripted, client):
    ending = [{"choices": [], "usage": CHAT_USAGE}, "[DONE]"]
    scripted.queue(played([chat_chunk("stop", content="Hi"), *ending]))
    assert streamed(client, post(gateway, client, "chat", stream=True)).usage == Usage(
        40, 60, None, 7
    )


def test_encrypted_reasoning_returns_to_its_upstream_and_key_after_a_crash(tmp_path):
    with two_vendors(tmp_path) as vendors:
        vendors.upstreams["b"].script = usual

        def begin():
            return post(vendors.proxy, "responses", "coder", store=False).json()["output"]

        output = vendors.start_on("b", begin)
        vendors.proxy.restart(signal.SIGKILL)
        post(vendors.proxy, "responses", "coder", [QUESTION, *output], store=False)
        (second,) = vendors.requests("b")
    assert second.body["input"][1] == REPLIES["responses"](stream=False)["output"][0]


def test_fifty_requests_with_one_new_id_are_one_assignment(proxy, upstream):
    def ask(number):
        return Chat(proxy, headers={"x-claude-code-session-id": "new"}).say(f"Task {number}")

    with ThreadPoolExecutor(10) as pool:
        assert {response.status_code for response in pool.map(ask, range(50))} == {200}
    (session,) = proxy.sessions(turns=50)
    assert upstream.models == [f"model-{session['arm']}"] * 50


@pytest.mark.parametrize("api", APIS)
def test_a_changing_billing_line_is_one_session_and_reaches_only_messages(gateway, scripted, api):
    scripted.queue(Say(f"Both files are read by {api}."), Say("They match."))
    first = post(gateway, "messages", api, system=billing("1a2b"))
    history = [QUESTION, {"role": "assistant", "content": first.json()["content"]}, QUESTION]
    second = post(gateway, "messages", api, history, system=billing("3c4d"))
    assert first.headers["x-netlift-session"] == second.headers["x-netlift-session"]
    texts = [block["text"] for block in billing("3c4d")]
    assert list(scripted.seen[-1].request.messages[0].parts) == texts[api != "messages" :]


def test_another_vendors_messages_api_can_be_spared_the_billing_line(serve, upstream):
    post(serve(upstream="strip_billing_header = true"), "messages", "coder", system=billing("1a2b"))
    assert upstream.seen[0].body["system"] == billing("1a2b")[1:]


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("client", APIS)
def test_a_tool_turns_reasoning_survives_both_ways(gateway, scripted, client, name):
    thought = chat_chunk(role="assistant", **{name: "Let me see"})
    call = chat_chunk("tool_calls", tool_calls=[chat_call("a", "read", "{}")])
    scripted.queue(played([thought, call, "[DONE]"]))
    history = [QUESTION]
    for _ in range(2):
        TURNS[client](gateway, "chat", True, history)
    answer = scripted.seen[-1].body["messages"][1]
    assert (answer[name], answer["tool_calls"][0]["id"]) == ("Let me see", "a")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("client", "api"), [*zip(APIS, APIS, strict=True), *TRANSLATED_TO_CHAT])
def test_hanging_up_closes_the_upstream_and_logs_one_aborted_turn(
    gateway, scripted, client, api, stream
):
    user = f"{client} {api} {stream}"
    post(gateway, client, api)  # the translator is now running
    scripted.queue(played([*REPLIES[api](stream=True)[: 3 * stream], NEVER]))
    body = request(client, api, stream=stream)
    with gateway.asking(f"/v1{PROTOCOLS[client].path}", body, {"x-netlift-user": user}) as asking:
        (seen,) = eventually(lambda: scripted.seen[1:])
        if stream:
            assert asking.getresponse().readline()
    eventually(seen.hung_up.is_set)
    (turn,) = eventually(
        lambda: [t for s in gateway.sessions() if s["user"] == user for t in s["turns"]]
    )
    assert turn["ending"] == "aborted"
    assert turn["usage"]["input_tokens"] == (40 if stream and api == "messages" else None)


def test_large_bodies_pass_up_to_the_limit(proxy, upstream):
    for megabytes in (2, 40):
        assert Chat(proxy).say("x" * (megabytes << 20)).status_code == 200
        assert len(upstream.seen.pop().body["messages"][0]["content"]) == megabytes << 20
    refused = Chat(proxy).say("x" * (64 << 20))
    assert (refused.status_code, upstream.seen) == (413, [])
    assert "server.max_body_mb" in refused.json()["error"]["message"]


def test_the_upstream_sees_only_its_own_key_and_no_key_is_logged(serve, upstream):
    lines = 'apis = ["chat", "messages"]\napi_key_env = "UPSTREAM_KEY"'
    proxy = serve(upstream=lines, env={"UPSTREAM_KEY": KEY})
    ours = proxy.run("keys", "add", "ada").stdout.strip()
    headers = {"authorization": f"Bearer {ours}", "x-api-key": ours}
    for api in APIS:
        body = request(api, "coder")
        assert proxy.http.post(f"/v1{PROTOCOLS[api].path}", json=body, headers=headers).is_success
        sent = upstream.seen[-1].headers
        assert sent["authorization"] == f"Bearer {KEY}"
        assert not any(ours in value for value in sent.values())
    exported = json.dumps(proxy.sessions(turns=3)).encode()
    proxy.stop()
    written = exported + b"".join(path.read_bytes() for path in proxy.folder.iterdir())
    assert ours.encode() not in written
    assert KEY.encode() not in written


@pytest.mark.parametrize(("client", "api"), PAIRS)
def test_a_rate_limit_keeps_its_status_and_headers(gateway, scripted, client, api):
    error = PROTOCOLS[api].error_body(429, "rate_limit_exceeded", f"Slow down, {KEY}")
    scripted.queue(played(error, 429, retry_after="7", x_ratelimit_remaining_tokens="0"))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)) as caught:
        TURNS[client](gateway, api, True, [QUESTION])
    response = caught.value.response
    assert response.json()["error"]["message"].startswith("Slow down")
    assert KEY not in response.text
    assert ("type" in response.json()) == (client == "messages")
    assert response.headers["retry-after"] == "7"
    assert response.headers["x-ratelimit-remaining-tokens"] == "0"
    assert len(scripted.seen) == 1


def test_a_long_session_stores_its_prefix_once_and_pruning_leaves_no_orphans(proxy, upstream):
    prefix = random.Random(0).randbytes(25_000).hex()
    chat = Chat(proxy, history=[{"role": "system", "content": prefix}])
    for number in range(200):
        chat.say(f"Step {number}")
    proxy.sessions(turns=200)
    proxy.stop()
    database = proxy.folder / "netlift.db"
    assert database.stat().st_size < 200 * len(prefix) / 10

    shortened = {"storage": 'retention = "1s"', "experiment": 'follow_up = "1s"'}
    proxy.config.write_text(two_arms(upstream.url, **shortened))

    def text_rows():
        proxy.run("prune", "--force")
        with closing(sqlite3.connect(database)) as log:
            return log.execute("SELECT 1 FROM contents UNION SELECT 1 FROM content_uses").fetchall()

    eventually(lambda: not text_rows())
    assert len(proxy.sessions()[0]["turns"]) == 200


def test_a_slow_stream_completes_and_a_silent_one_times_out(gateway, scripted):
    def script(seen):
        *opening, ending = REPLIES[seen.request.api](stream=True)
        drip = {
            "chat": chat_chunk(content="."),
            "responses": {"type": "response.in_progress", "response": {}},
            "messages": {"type": "ping"},
        }[seen.request.api]
        wait = [NEVER] if seen.request.messages[0].text == "silent" else [drip, 0.1] * 45
        return played([*opening[:2], *wait, *opening[2:], ending])

    def ask(case):
        client, api, pace = case
        return post(gateway, client, api, [{"role": "user", "content": pace}], stream=True)

    cases = [(*pair, pace) for pair in PAIRS for pace in ("slow", "silent")]
    post(gateway, "messages", "chat")  # the translator is now running
    gateway.reload(config(scripted.url, 'idle_timeout = "4s"\n'))
    scripted.script = script
    try:
        with ThreadPoolExecutor(len(cases)) as pool:
            responses = list(pool.map(ask, cases))
    finally:
        gateway.reload(config(scripted.url))
    for (client, _, pace), response in zip(cases, responses, strict=True):
        error, ending = streamed(client, response).error, logged_turn(gateway, response)["ending"]
        assert ending == ("timeout" if pace == "silent" else "complete")
        assert "server.idle_timeout" in error if pace == "silent" else error is None


def test_cached_tokens_are_priced_by_each_vendors_convention(serve, upstream):
    price = "price = { input = 3, output = 15, cache_write = 3.75 }"
    proxy = serve(a=price, b="weight = 0")
    written = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
    whole, events = REPLIES["messages"](stream=False), REPLIES["messages"](stream=True)
    events[0]["message"]["usage"], events[-2]["usage"] = written, {"output_tokens": 550}
    upstream.queue(played(whole | {"usage": written}), played(events))
    for stream in (False, True):
        post(proxy, "messages", "coder", stream=stream)
    cost = arms(report(proxy))["a"]["cost"]
    assert (cost["priced_sessions"], cost["per_session_usd"]) == (2, pytest.approx(0.054399))

    read = {"prompt_tokens": 17_903, "prompt_tokens_details": {"cached_tokens": 17_817}}
    usage = {"usage": read | {"completion_tokens": 1}}
    events = [chat_chunk("stop", content="Hi"), {"choices": []} | usage, "[DONE]"]
    upstream.queue(played(REPLIES["chat"](stream=False) | usage), played(events))
    for stream in (False, True):
        turn = logged_turn(proxy, post(proxy, "chat", "coder", stream=stream))
        assert Usage(**turn["usage"]) == Usage(86, 17_817, None, 1)


def test_a_websocket_upgrade_gets_426_and_no_session(proxy, upstream):
    headers = {"connection": "upgrade", "upgrade": "websocket", "session-id": "new"}
    assert proxy.http.get("/v1/responses", headers=headers).status_code == 426
    assert (proxy.sessions(), upstream.seen) == ([], [])


def test_an_arm_renames_max_tokens_and_a_remaining_400_stays_one(serve, upstream):
    proxy = serve(a='rename = { max_tokens = "max_completion_tokens" }', b="weight = 0")
    refusal = b'{"error": {"message": "Unsupported parameter"}}'
    upstream.script = lambda seen: (
        Raw(refusal, status=400) if seen.body.keys() & {"max_tokens", "stop"} else Say("Hi")
    )
    assert Chat(proxy, max_tokens=9).say("Hello").status_code == 200
    assert upstream.seen[0].body["max_completion_tokens"] == 9
    refused = Chat(proxy, max_tokens=9, stop=".").say("Hello")
    assert (refused.status_code, refused.content, len(upstream.seen)) == (400, refusal, 2)


def test_sessions_that_fall_back_count_for_the_arm_that_they_drew(serve, upstream):
    def script(seen):
        drawn[seen.body["model"]] += 1
        if seen.body["model"] == "model-b" and drawn["model-b"] % 2:
            return Raw(b'{"error": {"message": "overloaded"}}', status=503)
        return Say(f"This is reply {drawn.total()}.")

    proxy, drawn, upstream.script = serve(b='fallback = "a"'), Counter(), script
    sessions = 0
    while drawn["model-b"] < 20:
        assert Chat(proxy).say("Fix the build").status_code == 200
        sessions += 1
    found = report(proxy)
    a, b = arms(found)["a"], arms(found)["b"]
    assert (a["sessions"], b["sessions"]) == (sessions - 20, 20)
    assert (a["delivery"]["crossed_over"], b["delivery"]["crossed_over"]) == (0, 10)
    assert "crossover" in {warning["code"] for warning in found["warnings"]}


def test_a_change_of_weights_moves_no_session_and_fakes_no_effect(serve, upstream):
    """Both arms fail every request of the second period, when b has far more of the sessions."""
    proxy = serve(a="weight = 9", patches=SEEDED)
    chats = [Chat(proxy) for _ in range(1000)]
    for chat in chats:
        chat.say("Fix the build")
    proxy.reload(two_arms(upstream.url))
    for chat in chats[:100]:
        chat.say("Go on")
    assert upstream.models[1000:] == upstream.models[:100]
    upstream.script = lambda _: Raw(b'{"error": {"message": "overloaded"}}', status=503)
    for number in range(400):
        Chat(proxy).say(f"Task {number}")

    found = report(proxy)
    periods = [(epoch["sessions"], epoch["probabilities"]["b"]) for epoch in found["epochs"]]
    assert periods == [(1000, pytest.approx(0.1)), (400, 0.5)]
    # Pooled, the counts fit neither split (14 standard errors), and b trails by 48 points.
    (ratio,) = (check for check in found["health"] if check["code"] == "sample_ratio")
    assert ratio["p_value"] > 1e-7
    assert abs(arms(found)["b"]["metrics"]["request_success"]["net_improvement"]) < 10
