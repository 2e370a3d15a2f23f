"""A proxy with no keys is for programs on its own machine."""

import pytest
from click.testing import CliRunner

from netlift.cli import main
from proxy.config import load_config
from proxy.errors import NetliftError
from proxy.server.run import prepare
from tests.support.proxy import Proxy, two_arms
from tests.support.upstream import Upstream

BODY = b'{"model": "coder", "messages": [{"role": "user", "content": "Hello"}]}'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Upstream() as upstream:
        server = 'default_upstream = "scripted"\nallowed_hosts = ["netlift.test"]'
        with Proxy(tmp_path_factory.mktemp("open"), two_arms(upstream.url, server=server)) as proxy:
            yield proxy.http, upstream


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.test", "content-type": "text/plain"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.test:8400", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.rebound.test"},
    ],
    ids=str,
)
def test_a_web_page_can_neither_spend_nor_read(site, headers):
    http, upstream = site
    before = len(upstream.seen)
    replies = [http.post("/v1/chat/completions", content=BODY, headers=headers)]
    replies.append(http.options("/v1/chat/completions", headers=headers))
    paths = ("/v1/models", "/v1/responses/resp_1", "/v1/files", "/metrics", "/healthz")
    replies += [http.get(path, headers=headers) for path in paths]
    assert {reply.status_code for reply in replies} == {403}
    assert not any("access-control-allow-origin" in reply.headers for reply in replies)
    assert len(upstream.seen) == before


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "LocalHost:8400"},
        {"host": "[::1]:8400"},
        {"host": "netlift.test"},
        {"sec-fetch-mode": "cors"},  # Node's fetch
        {"origin": "vscode-file://vscode-app", "sec-fetch-site": "cross-site"},
    ],
    ids=str,
)
def test_programs_on_this_machine_are_served(site, headers):
    assert site[0].post("/v1/chat/completions", content=BODY, headers=headers).status_code == 200


def test_serving_beyond_loopback_needs_keys_or_plain_consent(tmp_path, upstream):
    path = tmp_path / "netlift.toml"

    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--config", str(path)])

    path.write_text(two_arms(upstream.url, server='host = "0.0.0.0"\nallow_unauthenticated = true'))
    prepare(load_config(path)).close()
    path.write_text(two_arms(upstream.url, server='host = "0.0.0.0"'))
    with pytest.raises(NetliftError, match=r"netlift keys add.*allow_unauthenticated"):
        prepare(load_config(path))
    assert run("keys", "add", "ann").exit_code == 0
    prepare(load_config(path)).close()
