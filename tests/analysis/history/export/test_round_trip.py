import json
import shutil
import time

import duckdb
import pytest
from sqlalchemy import text

from analysis.language.classifier import Classifier
from proxy.store.log import Log
from tests.support.proxy import Chat, Proxy, two_arms
from tests.support.signals import Agent, ScriptedClassifier, settle
from tests.support.transcripts import Desk, chat
from tests.support.upstream import Raw, Upstream

LINES = {
    "server": 'default_upstream = "scripted"',
    "a": "price = { input = 1000, output = 2000 }",
    "extra": """
[experiments.coder.factors.tone]
control = "plain"
levels = { plain = {}, terse = { system_prompt = "Be brief." } }
[experiments.writer]
models = ["writer"]
control = "only"
arms.only = { upstream = "scripted", model = "model-w" }
""",
}
ODD = "Line\u2028break, NUL \0, 日本語 and \U0001f600"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The folder of a log that holds one of everything."""
    folder = tmp_path_factory.mktemp("served")
    with (
        pytest.MonkeyPatch.context() as patch,
        Upstream() as upstream,
        Proxy(folder, two_arms(upstream.url, **LINES)) as proxy,
    ):
        patch.setattr(Classifier, "load", ScriptedClassifier().load)
        tools = [{"type": "function", "function": {"name": "bash", "parameters": {}}}]
        for number in range(90):
            if number in (40, 45):
                proxy.run("pause" if number == 40 else "resume", "b", "--experiment", "coder")
            agent = Agent(
                proxy, upstream, headers={"x-netlift-user": f"u{number % 7}"}, tools=tools
            )
            agent.work(f"Task {number}", ("rm -rf $DIR" if number % 9 else "ls", number % 3))
            agent.say(("praise", "complaint correction", "confirmation", ODD)[number % 4])
            if number % 5 == 0:
                given = {"session": agent.session, "name": "merged", "value": number % 2}
                proxy.http.post(
                    "/v1/feedback", json=given, headers=agent.headers
                ).raise_for_status()
        for model in ("writer", "unclaimed"):
            agent.fields["model"] = model
            agent.say("And one more")
        Chat(proxy, "unclaimed").say("No experiment claims this")
        Chat(proxy, history=chat("Earlier", "An answer from elsewhere.")["messages"]).say("Go on")
        upstream.queue(Raw(b"down", status=500))
        Chat(proxy).say("This one fails")
        settle(proxy)
        lost = Chat(proxy)
        lost.say("The log loses this one")
        settle(proxy)
        # An epoch in which no session began.
        proxy.run("pause", "b", "--experiment", "coder")
    with Log(f"sqlite:///{folder / 'netlift.db'}") as log, log.transaction() as connection:
        connection.execute(text("DELETE FROM turns WHERE session_id = :s"), {"s": lost.session})
        connection.execute(text("INSERT INTO gaps VALUES (:t, :t + 1, 1)"), {"t": time.time() - 2})
    return folder


@pytest.fixture
def origin(served, tmp_path):
    shutil.copytree(served, tmp_path / "origin")
    return Desk(tmp_path / "origin", **LINES)


def report(desk, experiment="coder"):
    options = ("--include-open", "--format", "json", "--experiment", experiment)
    found = json.loads(desk.run("report", *options).stdout)
    assert found.pop("generated_at")
    return found


def exported(desk, name="log.jsonl"):
    desk.run("export", "--output", desk.folder / name)
    return desk.folder / name


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_export_then_import_gives_the_same_report(origin, tmp_path, database_url, name):
    copy = Desk(tmp_path / "copy", storage=f'url = "{database_url}"', **LINES)
    path, lines = exported(origin, name), origin.sessions()
    assert copy.take(path)["damaged"] == 0
    assert copy.take(path) == {"sessions": 0, "turns": 0, "damaged": 0, "profile": None}
    assert copy.sessions() == lines
    for experiment in ("coder", "writer"):
        assert report(copy, experiment) == report(origin, experiment)
    rows = lines[0]["rows"]
    assert (len(rows["epochs"]), len(rows["gaps"]), len(rows["feedback"])) == (5, 1, 1)
    assert [len(line["turns"]) for line in lines].count(0) == 1


def test_a_pruned_log_gives_the_same_report_too(origin, tmp_path, classifier):
    settings = LINES | {"experiment": 'follow_up = "1s"', "storage": 'retention = "1ms"'}
    time.sleep(1)
    origin, copy = Desk(origin.folder, **settings), Desk(tmp_path / "copy", **settings)
    origin.run("prune")
    path = exported(origin)
    assert "Task 7" not in path.read_text()
    classifier.available = False
    copy.take(path)
    assert report(copy) == report(origin)
    assert report(copy)["arms"][0]["metrics"]["praise"]["mean"] > 0


def test_both_formats_open_in_duckdb(origin):
    query = """SELECT count(DISTINCT id), count(*),
        sum(len(list_filter(t.tool_results, lambda r: r.failed)))
        FROM (SELECT id, unnest(turns) AS t FROM '{}' WHERE enrolled AND experiment = 'coder')"""
    for name in ("log.jsonl", "log.parquet"):
        assert duckdb.sql(query.format(exported(origin, name))).fetchall() == [(91, 272, 60)]


def test_a_later_export_adds_to_an_earlier_one(origin, tmp_path):
    copy, lines = Desk(tmp_path / "copy", **LINES), origin.sessions()
    earlier = json.loads(json.dumps(lines[0]))
    earlier["turns"] = earlier["turns"][:1]
    earlier["rows"]["feedback"][0] |= {"value": 9.0, "created_at": 5.0}
    copy.take(copy.write("earlier.jsonl", [earlier]))
    copy.take(exported(origin))
    assert copy.sessions() == lines


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda line: line.pop("epoch"), "missing required field `epoch`"),
        (lambda line: line.update(arm="c"), "could not draw"),
        (lambda line: line.update(enrolled=False), "contradicts"),
        (lambda line: line.update(probability=7), "$.probability"),
        (lambda line: line["turns"][0].update(id="9" * 19), "too large"),
        (lambda line: line.update(probability=1e-9), "not the one that its `epoch` gave"),
        (lambda line: line["epoch"]["arms"]["probabilities"].update(a=1e-9), "add up to 1"),
        (lambda line: line["turns"][0]["usage"].update(input_tokens=-5), "negative token"),
        (lambda line: line["turns"][0].update(latency_ms=-1), "negative token count or time"),
        (lambda line: line["turns"].pop(0), "lacks"),
        (lambda line: line["rows"].update(gaps=[{"started_at": "soon"}]), "started_at"),
    ],
)
def test_a_damaged_record_is_left_out_whole(origin, tmp_path, change, cause):
    copy, lines = Desk(tmp_path / "copy", **LINES), origin.sessions()[:3]
    change(lines[1])
    errors = copy.run("import", copy.write("log.jsonl", lines)).stderr
    assert "log.jsonl:2: " in errors
    assert cause in errors
    assert [line["id"] for line in copy.sessions()] == [lines[0]["id"], lines[2]["id"]]


def test_a_log_with_other_weights_refuses_the_export(origin, tmp_path):
    copy, lines = Desk(tmp_path / "copy", **LINES), origin.sessions()
    copy.take(copy.write("first.jsonl", lines[:1]))
    lines[1]["epoch"]["arms"]["probabilities"] = {"a": 0.9, "b": 0.1}
    refused = copy.run("import", copy.write("other.jsonl", lines[1:]), status=2)
    assert "other arms or weights in epoch 1" in refused.stderr
    assert len(copy.sessions()) == 1
