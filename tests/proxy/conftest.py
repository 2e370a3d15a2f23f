import pytest

from proxy.store.log import Log
from tests.support.pairs import three_upstreams
from tests.support.proxy import Proxy, two_arms
from tests.support.upstream import Upstream


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(shared_upstream, tmp_path_factory):
    """One for a module, since its translator is slow to start."""
    with three_upstreams(tmp_path_factory.mktemp("gateway"), shared_upstream) as proxy:
        yield proxy


@pytest.fixture
def scripted(shared_upstream):
    """The upstream behind `gateway`, with nothing left over from another test."""
    script = shared_upstream.script
    shared_upstream.forget()
    yield shared_upstream
    shared_upstream.forget()
    shared_upstream.script = script


@pytest.fixture(scope="module")
def relay(shared_upstream, tmp_path_factory):
    """One proxy for a module, in front of `scripted`."""
    config = two_arms(shared_upstream.url, server='default_upstream = "scripted"')
    with Proxy(tmp_path_factory.mktemp("relay"), config) as proxy:
        yield proxy


@pytest.fixture
def log(database_url):
    with Log(database_url, create=True) as opened:
        yield opened
