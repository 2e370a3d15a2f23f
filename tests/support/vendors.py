"""An experiment whose two arms are on different upstreams, each with a key of its own."""

from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.proxy import Proxy
from tests.support.upstream import Upstream

KEYS = {"a": "dummy-key-of-vendor-a", "b": "dummy-key-of-vendor-b"}

_HEAD = '[server]\nport = 0\n[experiments.coder]\nmodels = ["coder"]\ncontrol = "a"\n'
_ARM = """
[upstreams.{arm}]
base_url = "{url}"
apis = ["chat", "responses", "messages"]
api_key_env = "KEY_{arm}"
[experiments.coder.arms.{arm}]
upstream = "{arm}"
model = "model-{arm}"
"""


@dataclass
class Vendors:
    proxy: Proxy
    upstreams: dict

    def start_on(self, arm, begin):
        """Calls `begin`, which starts a session, until one draws this arm. Returns its result."""
        for _ in range(60):
            before = len(self.upstreams[arm].seen)
            result = begin()
            if len(self.upstreams[arm].seen) > before:
                self.forget_requests()
                return result
        raise AssertionError(f"no session drew {arm}")

    def forget_requests(self):
        for upstream in self.upstreams.values():
            upstream.seen.clear()

    def requests(self, arm):
        """What the arm's upstream got, each with its key, while the other got nothing."""
        assert not any(other.seen for name, other in self.upstreams.items() if name != arm)
        seen = self.upstreams[arm].seen
        assert {request.headers["authorization"] for request in seen} == {f"Bearer {KEYS[arm]}"}
        return seen


@contextmanager
def two_vendors(folder):
    with Upstream() as a, Upstream() as b:
        upstreams = {"a": a, "b": b}
        config = _HEAD + "".join(_ARM.format(arm=arm, url=u.url) for arm, u in upstreams.items())
        with Proxy(folder, config, env={f"KEY_{arm}": key for arm, key in KEYS.items()}) as proxy:
            yield Vendors(proxy, upstreams)
