import pytest

from proxy.store.log import Log


@pytest.fixture
def log(database_url):
    with Log(database_url, create=True) as opened:
        yield opened
