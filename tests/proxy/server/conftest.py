import pytest

from tests.support.proxy import Proxy, two_arms


@pytest.fixture(scope="module")
def relay(shared_upstream, tmp_path_factory):
    """One proxy for a module, in front of `scripted`."""
    config = two_arms(shared_upstream.url, server='default_upstream = "scripted"')
    with Proxy(tmp_path_factory.mktemp("relay"), config) as proxy:
        yield proxy
