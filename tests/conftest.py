from contextlib import ExitStack

import pytest

from tests.support.postgres import database_url, postgres  # noqa: F401
from tests.support.proxy import Proxy, two_arms
from tests.support.upstream import Upstream


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def serve(tmp_path, upstream):
    """Starts a proxy with two arms on `upstream`. Takes the keywords of `two_arms`, and `env`."""
    with ExitStack() as running:

        def start(*arguments, env=None, **lines):
            config = two_arms(upstream.url, **lines)
            return running.enter_context(Proxy(tmp_path, config, *arguments, env=env))

        yield start


@pytest.fixture
def proxy(serve):
    return serve()
