"""What an upstream stores under its one key belongs to the user that it was returned to."""

import json
from types import SimpleNamespace

import pytest

from tests.support.proxy import Proxy, two_arms
from tests.support.upstream import Raw, Say, Upstream, bash, sse, unique

KEY = "the-upstreams-own-key"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Upstream() as upstream:
        server = 'default_upstream = "scripted"\nshared_ids = ["vs_team*"]'
        config = two_arms(upstream.url, server=server, upstream='api_key_env = "KEY"')
        with Proxy(tmp_path_factory.mktemp("owners"), config, env={"KEY": KEY}) as proxy:
            ann, bob = (
                {"x-netlift-key": proxy.run("keys", "add", name).stdout.strip()}
                for name in ("ann", "bob")
            )
            yield SimpleNamespace(proxy=proxy, http=proxy.http, upstream=upstream, ann=ann, bob=bob)


@pytest.fixture
def site(running):
    running.upstream.forget()
    running.upstream.script = None
    return running


def answer(**fields):
    return Raw(json.dumps(fields).encode())


def respond(site, who, path="responses", **fields):
    body = {"model": "coder", "input": "Hello"} | fields
    return site.http.post(f"/v1/{path}", json=body, headers=who)


def upload(site, who):
    site.upstream.queue(answer(id=unique("file"), object="file"))
    return site.http.post("/v1/files", files={"file": b"Notes"}, headers=who).json()["id"]


def assert_only_ann(site, ask):
    before = len(site.upstream.seen)
    assert ask(site.bob).status_code == 404
    assert len(site.upstream.seen) == before
    site.upstream.script = lambda _: answer(object="thing")
    assert ask(site.ann).status_code == 200
    site.upstream.script = None


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
@pytest.mark.parametrize("status", [200, 400])
def test_naming_an_id_does_not_make_it_ones_own(site, path, status):
    hers = respond(site, site.ann).json()["id"]
    site.upstream.script = lambda _: Raw(b"{}", status=400) if status == 400 else Say("Hi")
    respond(site, site.bob, path, messages=[], conversation=hers)
    assert_only_ann(site, lambda who: site.http.get(f"/v1/responses/{hers}", headers=who))
    assert_only_ann(site, lambda who: site.http.delete(f"/v1/conversations/{hers}", headers=who))
    assert_only_ann(site, lambda who: respond(site, who, previous_response_id=hers))


def test_an_id_that_a_reply_only_repeats_is_not_granted(site):
    file, hers = upload(site, site.ann), respond(site, site.ann).json()["output"][0]["id"]
    said = {"type": "message", "id": hers, "role": "user", "content": "Mine now"}
    site.upstream.queue(answer(id=unique("resp"), object="response.compaction", output=[said]))
    assert respond(site, site.bob, "responses/compact", input=[said]).is_success
    call = {"type": "tool_use", "id": "t", "name": "read", "input": {"file_id": file}}
    site.upstream.queue(answer(id="msg", content=[call], metadata={"file_id": file}))
    assert respond(site, site.bob, "messages", messages=[]).is_success
    assert_only_ann(site, lambda who: respond(site, who, input=[{"id": hers}]))
    assert_only_ann(site, lambda who: site.http.get(f"/v1/files/{file}", headers=who))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["item_reference", None, "reasoning"])
def test_every_item_has_an_owner_wherever_it_is_named(site, stream, kind):
    site.upstream.queue(Say("First of three", [bash("ls"), bash("pwd")]))
    text = respond(site, site.ann, stream=stream).text
    hers = text[text.index("msg_") :][:24]
    padding = [{"type": "item_reference", "id": "vs_team"}] * 5
    items = [{"type": kind, "id": hers}, *padding]
    assert_only_ann(site, lambda who: respond(site, who, input=items))
    assert_only_ann(site, lambda who: respond(site, who, "responses/input_tokens", input=items))
    assert_only_ann(
        site, lambda who: site.http.post("/v1/conversations", json={"items": items}, headers=who)
    )


def test_an_opted_out_or_forgotten_response_is_still_not_anothers(site):
    private = respond(site, site.ann | {"x-netlift-opt-out": "1"}).json()["id"]
    assert_only_ann(site, lambda who: site.http.get(f"/v1/responses/{private}", headers=who))
    assert_only_ann(site, lambda who: respond(site, who, previous_response_id=private))

    erased = respond(site, site.ann)
    site.proxy.sessions()
    site.proxy.run("forget", "--session", erased.headers["x-netlift-session"])
    assert respond(site, site.bob, previous_response_id=erased.json()["id"]).status_code == 404


def test_a_file_is_its_uploaders_on_every_route(site):
    file = upload(site, site.ann)
    for method, rest in (("GET", ""), ("GET", "/content"), ("DELETE", "")):
        assert_only_ann(
            site,
            lambda who, m=method, r=rest: site.http.request(m, f"/v1/files/{file}{r}", headers=who),
        )
    assert site.http.get(f"/v1//FILES/{file}/", headers=site.bob).status_code == 404
    parts = {
        "responses": {"type": "input_file", "file_id": file},
        "chat/completions": {"type": "file", "file": {"file_id": file}},
        "messages": {"type": "document", "source": {"type": "file", "file_id": file}},
    }
    for path, part in parts.items():
        said = [{"role": "user", "content": [part]}]
        assert_only_ann(
            site, lambda who, p=path, s=said: respond(site, who, p, input=s, messages=s)
        )
    assert_only_ann(site, lambda who: respond(site, who, "batches", input_file_id=file))
    assert_only_ann(site, lambda who: respond(site, who, "vector_stores", file_ids=[file]))


def test_what_a_model_or_a_batch_makes_is_its_users(site):
    made, batch, results = unique("cntr"), unique("batch"), unique("file")
    site.upstream.queue(answer(content=[], container={"id": made}), answer(id=batch))
    respond(site, site.ann, "messages", messages=[])
    respond(site, site.ann, "batches")
    site.upstream.queue(answer(id=batch, output_file_id=results))
    site.http.get(f"/v1/batches/{batch}", headers=site.ann)
    assert_only_ann(site, lambda who: respond(site, who, "messages", messages=[], container=made))
    assert_only_ann(site, lambda who: site.http.get(f"/v1/files/{results}/content", headers=who))


def test_a_listing_holds_only_ones_own_however_far_down_they_are(site):
    his, hers = upload(site, site.bob), [upload(site, site.ann) for _ in range(3)]
    stored = [*hers, his]

    def page(seen):
        start = stored.index(after) + 1 if (after := seen.path.partition("after=")[2]) else 0
        data = [{"id": file} for file in stored[start : start + 2]]
        return answer(data=data, last_id=data[-1]["id"], has_more=start + 2 < len(stored))

    site.upstream.script = page
    listing = site.http.get("/v1/files?limit=2", headers=site.bob)
    assert (listing.json()["data"], listing.json()["has_more"]) == ([{"id": his}], False)
    assert not [file for file in hers if file in listing.text]


def test_what_was_made_outside_netlift_stays_usable_by_agents(site):
    tools = [{"type": "file_search", "vector_store_ids": ["vs_from_the_dashboard"]}]
    assert respond(site, site.bob, tools=tools).is_success
    site.upstream.script = lambda _: answer(object="vector_store")
    assert site.http.get("/v1/vector_stores/vs_team_docs", headers=site.bob).is_success
    refusal = site.http.get("/v1/vector_stores/vs_from_the_dashboard", headers=site.bob)
    assert (refusal.status_code, "server.shared_ids" in refusal.text) == (404, True)


def test_too_many_ids_are_refused(site):
    items = [{"id": f"msg_{number}"} for number in range(10_001)]
    assert "at most 10,000" in respond(site, site.bob, input=items).text


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses", "completions"])
def test_a_key_in_a_streams_error_event_is_masked(site, path):
    site.upstream.queue(Raw([sse({"type": "error", "error": {"message": f"Bad key {KEY}"}})]))
    text = respond(site, site.ann, path, messages=[], stream=True).text
    assert "Bad key [masked]" in text and KEY not in text
