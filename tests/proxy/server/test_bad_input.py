"""Each bad request and each bad start gets a message that names the cause."""

import gzip
import json
import os
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.support.proxy import Chat, Proxy, two_arms
from tests.support.upstream import Upstream

CONFIG = two_arms("http://127.0.0.1:9/v1")
GZIP = {"content-encoding": "gzip"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Upstream() as upstream:
        config = two_arms(upstream.url, server="max_body_mb = 1")
        with Proxy(tmp_path_factory.mktemp("proxy"), config) as proxy:
            yield proxy


@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"model": ', {}, 400, "not valid JSON"),
        (b"", {}, 400, "not valid JSON"),
        (b'{"model": "\xe9"}', {}, 400, "not UTF-8"),
        (b"[]", {}, 400, "must be a JSON object"),
        (b'{"messages": []}', {}, 400, '"model"'),
        (b'{"model": 4}', {}, 400, '"model"'),
        (b'{"model": "coder", "x": ' + b"[" * 300 + b"]" * 300 + b"}", {}, 400, "200 levels"),
        (b'{"x": ' + b"[" * 500_000, {}, 400, "200 levels"),
        (b" " * 2**21, {}, 413, "1 MB"),
        (gzip.compress(b" " * 2**26), GZIP, 413, "1 MB"),
        (b"not gzip", GZIP, 400, "Content-Encoding"),
        (b'{"model": "coder"}', {"x-netlift-session": "s" * 999}, 400, "256 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_and_the_proxy_goes_on(
    shared, route, body, headers, status, cause
):
    response = shared.http.post(f"/v1/{route}", content=body, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert (response.json().get("type") == "error") == (route == "messages")
    assert Chat(shared).say("Hello").status_code == 200
    assert "Traceback" not in shared.stderr


@pytest.mark.parametrize("messages", [None, "hi", [None, 3], [{"role": 1, "content": {"a": []}}]])
def test_whether_a_request_is_valid_is_for_the_upstream_to_say(shared, messages):
    body = {"model": "coder", "messages": messages, "tools": 7}
    assert shared.http.post("/v1/chat/completions", json=body).status_code == 200
    assert shared.sessions()[-1]["turns"][0]["request"] == body


def test_a_compressed_body_is_read(shared):
    body = gzip.compress(json.dumps({"model": "coder", "messages": []}).encode())
    assert shared.http.post("/v1/chat/completions", content=body, headers=GZIP).status_code == 200


def refusal(folder, config, command="serve", **env):
    (folder / "netlift.toml").write_text(config)
    done = subprocess.run(
        [sys.executable, "-m", "netlift", command],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        message = refusal(tmp_path, CONFIG, NETLIFT_SERVER__PORT=port)
    assert f"port {port}: address already in use" in message


def test_a_missing_key_variable(tmp_path):
    config = two_arms("http://127.0.0.1:9/v1", upstream='api_key_env = "UNSET_KEY"')
    assert "UNSET_KEY is not set" in refusal(tmp_path, config)


def test_a_missing_or_empty_database(tmp_path):
    assert "no database" in refusal(tmp_path, CONFIG, "export")
    (tmp_path / "netlift.db").touch()
    assert "is empty" in refusal(tmp_path, CONFIG, "export")


def test_another_programs_database_is_left_untouched(tmp_path):
    with sqlite3.connect(path := tmp_path / "netlift.db") as other:
        other.execute("CREATE TABLE recipes (name)")
    before = path.read_bytes()
    assert "not a netlift log" in refusal(tmp_path, CONFIG)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_left_untouched(tmp_path):
    (path := tmp_path / "netlift.db").write_text("My notes\n" * 99)
    assert "not a database" in refusal(tmp_path, CONFIG)
    assert path.read_text() == "My notes\n" * 99
