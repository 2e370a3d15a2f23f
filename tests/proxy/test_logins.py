"""An upstream that receives each client's own credential."""

import json

import pytest

from proxy.protocols import PROTOCOLS
from tests.support.pairs import request
from tests.support.proxy import Proxy, two_arms
from tests.support.upstream import Upstream

LOGIN = "made-up-login-token"
HEADERS = {"authorization": f"Bearer {LOGIN}", "chatgpt-account-id": "account"}
FORWARD = "forward_credentials = true"


def send(proxy, api, headers):
    path = f"/v1{PROTOCOLS[api].path}"
    return proxy.http.post(path, json=request(api, "coder"), headers=headers).raise_for_status()


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_the_login_arrives_without_our_key_and_is_not_logged(serve, upstream, api):
    proxy = serve(upstream=FORWARD)
    key = proxy.run("keys", "add", "ada").stdout.strip()
    send(proxy, api, HEADERS | {"x-netlift-key": key})
    send(proxy, api, {"authorization": f"Bearer {key}"})
    with_login, without = (seen.headers for seen in upstream.seen)
    assert {name: with_login[name] for name in HEADERS} == HEADERS
    assert not any(key in value for value in (*with_login.values(), *without.values()))
    sessions = proxy.sessions(turns=2)
    assert {session["user"] for session in sessions} == {"ada"}
    assert LOGIN not in json.dumps(sessions) + proxy.stderr


def test_a_login_reaches_no_arm_but_its_vendors(tmp_path, upstream):
    with Upstream() as rival:
        extra = (
            f'[upstreams.rival]\nbase_url = "{rival.url}"\napis = ["messages"]\n'
            '[experiments.coder.arms.c]\nupstream = "rival"\nmodel = "model-c"'
        )
        with Proxy(tmp_path, two_arms(upstream.url, upstream=FORWARD, extra=extra)) as proxy:
            while not (rival.seen and upstream.seen):
                send(proxy, "messages", HEADERS)
    assert upstream.seen[0].headers["authorization"] == HEADERS["authorization"]
    assert not any(name in rival.seen[0].headers for name in HEADERS)
