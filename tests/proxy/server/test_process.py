"""Signals at awkward moments, and what the process needs of its machine."""

import json
import resource
import socket
import subprocess
import sys
from functools import partial

import pytest

from tests.support.proxy import Chat, Proxy, eventually, two_arms


@pytest.mark.parametrize("workers", ["1", "4"])
def test_a_stop_during_start_up_is_a_clean_exit(tmp_path, upstream, workers):
    (tmp_path / "netlift.toml").write_text(two_arms(upstream.url))
    command = [sys.executable, "-m", "netlift", "serve", "--workers", workers]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually((tmp_path / "netlift.db").exists, 120)
            process.terminate()
            assert process.wait(60) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_a_stop_lets_a_request_finish_arriving(proxy):
    body = json.dumps({"model": "coder", "messages": []}).encode()
    head = (
        "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", proxy.http.base_url.port), timeout=30) as client:
        client.sendall(head.encode())
        assert b"100 Continue" in client.recv(1000)
        proxy.process.terminate()
        eventually(lambda: "stopping" in proxy.stderr)
        client.sendall(body)
        assert b"200 OK" in client.recv(1000)
    assert proxy.process.wait(30) == 0
    assert len(proxy.sessions()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
def test_the_open_file_limit_is_raised_and_a_deleted_log_is_noticed(tmp_path, upstream):
    lower = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 1000))
    with Proxy(tmp_path, two_arms(upstream.url), preexec_fn=lower) as proxy:
        assert resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
        for file in tmp_path.glob("netlift.db*"):
            file.unlink()
        eventually(lambda: proxy.http.get("/healthz").json()["problems"] == ["log"])
        assert "deleted, moved or replaced" in proxy.stderr
        assert Chat(proxy).say("Fix the build").status_code == 200
