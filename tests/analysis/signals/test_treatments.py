"""An arm that is changed under its own name."""

import json

from tests.support.proxy import Chat, two_arms
from tests.support.upstream import Upstream


def test_another_parameter_or_address_is_not_pooled(serve, upstream):
    low, high = (f'set = {{ reasoning_effort = "{level}" }}' for level in ("low", "high"))
    proxy = serve(a="weight = 0", b=low)

    def after(sessions, config):
        proxy.reload(config)
        for _ in range(sessions):
            Chat(proxy).say("Hello")
        proxy.sessions()
        assert (
            "<html" in proxy.run("report", "--include-open", "--format=html", "--output=-").stdout
        )
        report = json.loads(proxy.run("report", "--include-open", "--format=json").stdout)
        notes = [w["message"] for w in report["warnings"] if w["code"] == "treatment_changed"]
        return {arm["name"]: arm["sessions"] for arm in report["arms"] if arm["sessions"]}, notes

    priced = f"{low}\nprice = {{ input = 1, output = 2 }}"
    assert after(2, two_arms(upstream.url, a="weight = 0", b=priced)) == ({"b": 2}, [])
    counts, (note,) = after(3, two_arms(upstream.url, a="weight = 0", b=high))
    assert counts == {"b (to epoch 2)": 2, "b": 3}
    assert "arm b had another set" in note
    counts, _ = after(1, two_arms(upstream.url, a="weight = 0", b=low))
    assert counts == {"b (to epoch 3)": 3, "b": 3}
    with Upstream() as elsewhere:
        counts, (note,) = after(4, two_arms(elsewhere.url, a="weight = 0", b=low))
    assert counts == {"b (to epoch 3)": 3, "b (to epoch 4)": 3, "b": 4}
    assert "another upstream's address" in note
