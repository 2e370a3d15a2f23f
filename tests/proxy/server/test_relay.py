"""The client gets what the upstream sent, and the upstream what the client sent."""

import json
import threading

import httpx
import openai
import pytest

from tests.support.postgres import free_port
from tests.support.proxy import Chat, Proxy, eventually, two_arms
from tests.support.upstream import RESET, Raw, Say, bash, sse
from tests.support.wire_replies import chat_chunk

ASK = {"model": "coder", "messages": [{"role": "user", "content": "Fix the build"}]}
STREAM = ASK | {"stream": True}
ROUTE = "/v1/chat/completions"
FIRST, LAST = sse(chat_chunk(content="One")), sse(chat_chunk("stop")) + sse("[DONE]")


def only_turn(proxy):
    (session,) = proxy.sessions(turns=1)
    (turn,) = session["turns"]
    return turn


def test_the_openai_sdk_runs_tools_streamed_and_not(proxy, upstream):
    upstream.queue(Say(calls=[bash("make")]), Say(calls=[bash("cat log")]), Say("Done."))
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0)
    history = list(ASK["messages"])
    outputs = [
        '{"exit_code": 2, "output": "no rule"}',
        '{"exit_code": 0, "output": "Exit code: 1"}',
    ]
    for output in outputs:
        with client.chat.completions.stream(model="coder", messages=history) as stream:
            message = stream.get_final_completion().choices[0].message
        history.append(message.model_dump(exclude_none=True))
        history.append(
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": output}
        )
    reply = client.chat.completions.create(model="coder", messages=history)
    assert (reply.model, reply.choices[0].message.content) == ("coder", "Done.")
    assert [model.id for model in client.models.list()] == ["coder"]
    (session,) = proxy.sessions()
    assert upstream.models == [f"model-{session['arm']}"] * 3
    results = [result for turn in session["turns"] for result in turn["tool_results"]]
    assert [(r["command"], r["exit_code"], r["failed"]) for r in results] == [
        ("make", 2, True),
        ("cat log", 0, False),
    ]
    assert [turn["usage"]["input_tokens"] for turn in session["turns"]] == [9, 9, 9]


def test_unknown_fields_images_and_odd_json_pass_byte_for_byte(proxy, upstream):
    image = b'{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}'
    rest = b'"messages":[{"role":"user","content":[' + image + b"]}],"
    rest += b'"seed":123456789012345678901234567890,"x":{"a": 1.10, "b":"\\u00e9"}}'
    reply = b'{ "model" : "%s", "z":1.50, "choices":[], "meta":{"n": 1e3}}'
    upstream.queue(Raw(reply % b"served", headers={"x-request-id": "7"}))
    response = proxy.http.post(ROUTE, content=b'{"model":"coder",' + rest, headers={"x-mine": "1"})
    assert upstream.seen[0].raw.endswith(rest)
    assert upstream.seen[0].headers["x-mine"] == "1"
    assert (response.content, response.headers["x-request-id"]) == (reply % b"coder", "7")
    assert only_turn(proxy)["served_model"] == "served"


def test_half_an_emoji_reaches_the_upstream_and_the_log(proxy, upstream):
    body = b'{"model":"coder","messages":[{"role":"user","content":"cut \\ud83d \\u0000"}]}'
    assert proxy.http.post(ROUTE, content=body).status_code == 200
    assert upstream.seen[0].body["messages"][0]["content"] == "cut \ud83d \0"
    assert only_turn(proxy)["human_text"].startswith("cut \ufffd")


def test_each_chunk_arrives_before_the_next_is_sent(proxy, upstream):
    events = [b": ping\n\n", FIRST, sse(chat_chunk(content='the "model":"m" field')), LAST]
    gates = [threading.Event() for _ in events]
    upstream.queue(Raw([piece for pair in zip(events, gates, strict=True) for piece in pair]))
    with proxy.http.stream("POST", ROUTE, json=STREAM) as response:
        chunks = response.iter_raw()
        for event, gate in zip(events, gates, strict=True):
            assert next(chunks) == event.replace(b'"model": "m"', b'"model": "coder"')
            gate.set()


def test_usage_is_logged_but_shown_only_to_a_client_that_asked(proxy):
    assert "usage" not in proxy.http.post(ROUTE, json=STREAM).text
    asking = STREAM | {"stream_options": {"include_usage": True}}
    assert "usage" in proxy.http.post(ROUTE, json=asking).text
    assert [s["turns"][0]["usage"]["output_tokens"] for s in proxy.sessions()] == [1, 1]


def test_blinding_can_be_turned_off(serve):
    assert serve(experiment="blind = false").http.post(ROUTE, json=ASK).json()["model"] != "coder"


@pytest.mark.parametrize("body", [ASK, STREAM])
def test_an_upstream_error_keeps_its_status_body_and_retry_headers(proxy, upstream, body):
    error = b'{"error": {"message": "Slow down", "code": "rate_limit"}}'
    upstream.queue(Raw(error, 429, {"retry-after": "7", "x-ratelimit-remaining-tokens": "0"}))
    response = proxy.http.post(ROUTE, json=body)
    assert (response.status_code, response.content) == (429, error)
    assert response.headers["retry-after"] == "7"
    assert response.headers["x-ratelimit-remaining-tokens"] == "0"
    turn = only_turn(proxy)
    assert (turn["status"], turn["ending"], turn["error"]) == (429, "error", "Slow down")


def test_hanging_up_cancels_the_upstream_and_logs_the_partial_turn(proxy, upstream):
    upstream.queue(Raw([FIRST, 600]))
    with proxy.http.stream("POST", ROUTE, json=STREAM) as response:
        next(response.iter_raw())
    eventually(upstream.seen[0].hung_up.is_set)
    turn = only_turn(proxy)
    assert (turn["ending"], turn["reply"]["choices"][0]["message"]["content"]) == ("aborted", "One")


@pytest.mark.parametrize(
    ("pieces", "ending", "cause"),
    [
        ([FIRST, RESET], "cut_off", "broke off"),
        ([FIRST], "cut_off", "before the reply's end"),
        ([FIRST, b"data: {broken"], "cut_off", "before the reply's end"),
        ([FIRST, 600], "timeout", "server.idle_timeout"),
        ([FIRST, *[0.1, b": ping\n\n"] * 999], "timeout", "server.turn_timeout"),
        ([FIRST] * 99_999, "cut_off", "server.max_reply_mb"),
        ([FIRST, b"data: ", *[b"x" * 9999] * 9999], "cut_off", "server.max_reply_mb"),
    ],
    ids=["reset", "early end", "broken", "stall", "pings", "endless", "endless line"],
)
def test_a_broken_stream_raises_in_the_sdk_and_is_logged_truly(
    serve, upstream, pieces, ending, cause
):
    # Only the limit under test is set, so that a slow machine cannot reach another first.
    limits = {"idle_timeout": '"3s"', "turn_timeout": '"3s"', "max_reply_mb": 0.1}
    proxy = serve(server="".join(f"{key} = {v}" for key, v in limits.items() if key in cause))
    upstream.queue(Raw([pieces[0], received := threading.Event(), *pieces[1:]]))
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0)
    with pytest.raises(openai.APIError, match=cause):
        for _ in client.chat.completions.create(**STREAM):
            received.set()
    turn = only_turn(proxy)
    assert turn["ending"] == ending
    assert turn["reply"]["choices"][0]["message"]["content"].startswith("One")


def test_a_client_that_stops_reading_is_dropped_and_not_held_against_the_arm(serve, upstream):
    proxy = serve(server='idle_timeout = "2s"\nmax_reply_mb = 999')
    upstream.queue(Raw([sse(chat_chunk(content="x" * 100_000))] * 3000))
    with proxy.http.stream("POST", ROUTE, json=STREAM):
        eventually(lambda: upstream.seen and upstream.seen[0].hung_up.is_set())
    turn = only_turn(proxy)
    assert (turn["ending"], turn["error"]) == ("aborted", "The client stopped reading")
    assert len(turn["reply"]["choices"][0]["message"]["content"]) < 50_000_000


def test_an_unreachable_upstream_is_a_502_that_counts(tmp_path):
    with Proxy(tmp_path, two_arms(f"http://127.0.0.1:{free_port()}/v1")) as proxy:
        response = proxy.http.post(ROUTE, json=ASK)
        assert (response.status_code, response.json()["error"]["code"]) == (
            502,
            "upstream_unreachable",
        )
        assert only_turn(proxy)["ending"] == "unreachable"


def test_an_arm_sets_drops_and_renames_parameters(serve, upstream):
    rules = 'set = { top_k = 5, extra.on = true }\ndrop = ["seed"]\nrename = { max_tokens = "n" }'
    proxy = serve(a=rules, b="weight = 0")
    proxy.http.post(ROUTE, json=ASK | {"seed": 1, "max_tokens": 9, "extra": {"mine": 1}})
    expected = {"model": "model-a", "top_k": 5, "n": 9, "extra": {"mine": 1, "on": True}}
    assert upstream.seen[0].body == ASK | expected


def test_other_routes_go_to_the_default_upstream_with_its_key(serve, upstream):
    proxy = serve(
        server='default_upstream = "scripted"',
        upstream='api_key_env = "KEY"',
        env={"KEY": "the-upstream-key"},
    )
    upstream.queue(Raw(b'{"data": [1.0]}'))
    response = proxy.http.post(
        "/v1/embeddings?v=1", content=b'{"model": "e"}', headers={"authorization": "Bearer mine"}
    )
    (seen,) = upstream.seen
    assert (seen.path, seen.raw) == ("/v1/embeddings?v=1", b'{"model": "e"}')
    assert seen.headers["authorization"] == "Bearer the-upstream-key"
    assert response.content == b'{"data": [1.0]}'


def test_a_key_that_the_upstream_quotes_reaches_no_one(serve, upstream):
    proxy = serve(upstream='api_key_env = "KEY"', env={"KEY": "the-upstream-key"})
    upstream.queue(Raw(b'{"error": {"message": "Bad key the-upstream-key"}}', 401))
    shown = proxy.http.post(ROUTE, json=ASK).text + json.dumps(proxy.sessions()) + proxy.stderr
    assert "Bad key" in shown
    assert "the-upstream-key" not in shown


def test_a_company_proxy_carries_calls_to_other_hosts(tmp_path, upstream):
    env = {"http_proxy": upstream.url.removesuffix("/v1"), "no_proxy": ""}
    with Proxy(tmp_path, two_arms("http://models.invalid/v1"), env=env) as proxy:
        assert proxy.http.post(ROUTE, json=ASK).status_code == 200
    assert upstream.seen[0].headers["host"] == "models.invalid"


def test_a_fallback_keeps_the_session_alive_and_the_failure_stays_with_its_arm(serve, upstream):
    proxy = serve(a="weight = 0", b='fallback = "a"')
    upstream.queue(Raw(b"{}", 503))
    chat = Chat(proxy)
    assert [chat.say(text).status_code for text in ("Fix the build", "Go on")] == [200, 200]
    (session,) = proxy.sessions()
    assert session["arm"] == "b"
    assert [(t["arm"], t["status"]) for t in session["turns"]] == [
        ("b", 503),
        ("a", 200),
        ("b", 200),
    ]
    assert [t["fallback"] for t in session["turns"]] == [session["turns"][1]["id"], None, None]


def test_a_reload_and_a_refused_config_drop_no_stream(proxy, upstream):
    upstream.queue(Raw([FIRST, gate := threading.Event(), LAST]))
    with httpx.stream("POST", proxy.url + ROUTE, json=STREAM, timeout=60) as response:
        proxy.reload(two_arms(upstream.url, b="weight = 3"))
        proxy.reload("[server")
        gate.set()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert "is not valid TOML" in proxy.stderr
    Chat(proxy).say("Fix the tests")
    proxy.config.write_text(two_arms(upstream.url))
    assert proxy.sessions()[-1]["probabilities"] == {"a": 0.25, "b": 0.75}
