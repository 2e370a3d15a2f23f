import pytest

from analysis.language.classifier import Classifier
from tests.support.proxy import Proxy, two_arms
from tests.support.signals import ScriptedClassifier
from tests.support.upstream import Upstream


@pytest.fixture
def classifier(monkeypatch):
    """These tests are about what is made of the labels, so each message states its own."""
    scripted = ScriptedClassifier()
    monkeypatch.setattr(Classifier, "load", scripted.load)
    return scripted


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One proxy for all the tests that look only at a session of their own."""
    price = "price = { input = 1000, output = 2000 }"
    with Upstream() as upstream:
        config = two_arms(upstream.url, a=price, b=price, server='default_upstream = "scripted"')
        with Proxy(tmp_path_factory.mktemp("signals"), config) as proxy:
            proxy.upstream = upstream
            yield proxy
