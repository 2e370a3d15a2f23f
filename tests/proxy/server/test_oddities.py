"""Replies and connections that are out of the ordinary."""

import gzip
import json

import pytest

from tests.support.proxy import Chat
from tests.support.upstream import RESET, Raw, Say, spoken, sse

ASKED = {"model": "coder", "messages": [{"role": "user", "content": "Hello"}], "input": "Hello"}
STREAMED = ASKED | {"stream": True}


def endings(relay, response):
    (session,) = (s for s in relay.sessions() if s["id"] == response.headers["x-netlift-session"])
    return [turn["ending"] for turn in session["turns"]]


def post(relay, route, body, name):
    return relay.http.post(f"/v1/{route}", json=body, headers={"x-netlift-session": name})


@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
def test_status_200_without_an_answer_is_passed_on_and_is_an_error(relay, scripted, route):
    bodies = [b'{"object": "error", "message": "busy"}', b'{"error": "busy"}', b"{}", b"<html>"]
    for body in bodies:
        scripted.queue(Raw(body))
        response = post(relay, route, ASKED, route)
        assert (response.status_code, response.content) == (200, body)
    assert endings(relay, response) == ["error"] * len(bodies)


def test_a_stream_is_whole_only_with_every_choice_answered(relay, scripted):
    first = {"choices": [{"index": 0, "delta": {"content": "One"}, "finish_reason": "stop"}]}
    second = {"choices": [{"index": 1, "delta": {"content": "Tw"}}]}
    for events in ([first, second], [{"object": "error", "message": "busy"}, "[DONE]"]):
        scripted.queue(Raw([sse(event) for event in events]))
        response = post(relay, "chat/completions", STREAMED | {"n": 2}, "choices")
    assert endings(relay, response) == ["cut_off", "error"]


def test_a_crlf_stream_cut_inside_its_line_ends_arrives_whole(relay, scripted):
    def events(asked):
        lines = spoken("chat", STREAMED | asked, Say("Hi")).pieces
        return [line.replace(b"\n", b"\r\n") for line in lines]

    sent = events({"stream_options": {"include_usage": True}})
    scripted.queue(Raw([piece for event in sent for piece in (event[:-1], 0.02, event[-1:])]))
    response = post(relay, "chat/completions", STREAMED, "crlf")
    assert response.content == b"".join([*sent[:2], sent[-1]])


def test_a_compressed_reply_is_read(relay, scripted):
    body = spoken("chat", {"model": "model-a"}, Say("Hi")).pieces
    scripted.queue(Raw(gzip.compress(body), headers={"content-encoding": "gzip"}))
    assert Chat(relay).say("Hello").json() == json.loads(body) | {"model": "coder"}


@pytest.mark.parametrize(
    ("failures", "status", "ending"),
    [([[RESET]], 200, "complete"), ([[RESET]] * 2, 502, "unreachable")],
    ids=["the idle connection", "a new one too"],
)
def test_a_request_on_a_closing_connection_is_sent_once_more(
    serve, upstream, failures, status, ending
):
    # However slow the machine, the connection is still open and its failure counts as prompt.
    limits = ("STALE_SECONDS", "KEEP_ALIVE_SECONDS")
    relay = serve(patches={f"proxy.transport.client.{limit}": "600" for limit in limits})
    Chat(relay).say("This leaves a connection open")
    upstream.queue(*map(Raw, failures))
    response = post(relay, "chat/completions", ASKED, ending)
    assert (response.status_code, len(upstream.seen)) == (status, 3)
    assert endings(relay, response) == [ending]


def test_a_crash_after_some_work_is_not_hidden(relay, scripted):
    Chat(relay).say("This leaves a connection open")
    scripted.queue(Raw([1.1, RESET]))
    assert post(relay, "chat/completions", ASKED, "crash").status_code == 502


def test_head_is_answered_like_get(relay, scripted):
    assert [relay.http.head(path).status_code for path in ("/healthz", "/v1/models")] == [200] * 2


def test_a_broken_body_closes_the_connection_and_says_so(relay):
    response = relay.http.post("/v1/messages", content=b"no", headers={"content-encoding": "gzip"})
    assert (response.status_code, response.headers.get("connection")) == (400, "close")
