"""The two TLS set-ups of docs/deployment.md, with the certificate verified."""

import re
import threading
from pathlib import Path

import httpx

from tests.support.nginx import nginx
from tests.support.upstream import Raw, sse
from tests.support.wire_replies import chat_chunk

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"
BODY = {"model": "coder", "messages": [{"role": "user", "content": "x " * 2**20}], "stream": True}


def assert_streams(http, upstream, headers):
    """The upstream sends the rest only once the client has the first chunk."""
    received = threading.Event()
    first, last = sse(chat_chunk(content="First")), sse(chat_chunk("stop")) + sse("[DONE]")
    upstream.queue(Raw([first, received, last]))
    with http.stream("POST", "/v1/chat/completions", json=BODY, headers=headers) as reply:
        lines = filter(None, reply.iter_lines())
        assert "First" in next(lines)
        received.set()
        assert list(lines)[-1] == "data: [DONE]"


def test_behind_nginx(proxy, upstream, trust, tmp_path):
    block = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)[1]
    block = block.replace("listen 443", "listen 127.0.0.1:PORT")
    block = block.replace("/etc/netlift", str(tmp_path)).replace("http://127.0.0.1:8400", proxy.url)
    options = {"verify": trust, "trust_env": False, "timeout": 30}
    with (
        nginx(tmp_path, block) as port,
        httpx.Client(base_url=f"https://127.0.0.1:{port}", **options) as http,
    ):
        http.headers["host"] = "netlift.example.com"
        assert http.get("/v1/models").status_code == 403
        key = proxy.run("keys", "add", "ann").stdout.strip()
        assert_streams(http, upstream, {"authorization": f"Bearer {key}"})
        assert http.get("/v1/models").status_code == 401
        assert http.get("/metrics").status_code == 404


def test_served_directly(serve, upstream, trust):
    proxy = serve(server='tls_certificate = "certificate.pem"\ntls_key = "key.pem"')
    assert proxy.url.startswith("https://")
    with httpx.Client(base_url=proxy.url, verify=trust, trust_env=False, timeout=30) as http:
        assert_streams(http, upstream, {})
