"""Writes what a release stores and offers into a folder, from invented traffic.

    python tests/releases/write_fixtures.py CHECKOUT tests/releases/NUMBER

The folder must hold netlift.toml and every_key.toml. It needs PostgreSQL, the text encoder and
`pip install time-machine`: the traffic is dated in the past, so no test can find it in the future.
Never rewrite a released folder.
"""

import csv
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import time_machine

CHECKOUT, FOLDER = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path.insert(0, str(CHECKOUT))

import names  # noqa: E402

import netlift  # noqa: E402
from tests.support.postgres import Postgres  # noqa: E402
from tests.support.proxy import Proxy  # noqa: E402
from tests.support.upstream import Raw, Say, Upstream, bash, unique  # noqa: E402

MARCH, JUNE = 1_740_992_400, 1_748_854_800  # of 2025
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
STYLES = [(api, found_by) for api in PATHS for found_by in ("header", "history")]
STYLES += [("responses", "previous_response_id"), ("responses", "client_id")]
TASKS = ("Fix the failing test in parser.py", "Add an index to the orders table", "修复登录页面")
REACTIONS = {
    "Perfect, that works. Thank you!": "confirmation praise",
    "No, I said to keep the old name. Put it back.": "correction",
    "This is useless, you broke it again.": "complaint",
}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "bash", "parameters": SCHEMA}},
    "messages": {"name": "bash", "input_schema": SCHEMA},
    "responses": {"type": "function", "name": "bash", "parameters": SCHEMA},
}


class Agent:
    """One conversation, in one API, which the proxy can recognise in one way."""

    def __init__(self, proxy, upstream, key, api, found_by, **headers):
        self.proxy, self.upstream, self.api, self.found_by = proxy, upstream, api, found_by
        self.headers = {"authorization": f"Bearer {key}"} | headers
        if found_by in ("header", "client_id"):
            header = "x-netlift-session" if found_by == "header" else "session_id"
            self.headers[header] = unique("task")
        self.history, self.fields = [], {"model": "coder", "tools": [TOOLS[api]]}
        self.fields["max_output_tokens" if api == "responses" else "max_tokens"] = 500

    def request(self, *items):
        # Without the history, only the id can lead to the session.
        history = [] if self.found_by in ("header", "client_id") and not items else self.history
        items = items or [{"role": "user", "content": "Now update the changelog."}]
        body = self.fields | {
            "input" if self.api == "responses" else "messages": [*history, *items]
        }
        return {"path": PATHS[self.api], "headers": self.headers, "body": body}

    def send(self, item, *replies):
        self.upstream.queue(*replies)
        path, headers, body = self.request(item).values()
        reply = self.proxy.http.post(path, json=body, headers=headers)
        self.session, answer = reply.headers.get("x-netlift-session"), reply.json()
        if not reply.is_success:
            return
        if self.found_by == "previous_response_id":
            self.fields["previous_response_id"] = answer["id"]
        elif self.api == "chat":
            self.history += [item, answer["choices"][0]["message"]]
        elif self.api == "messages":
            self.history += [item, {"role": "assistant", "content": answer["content"]}]
        else:
            self.history += [item, *answer["output"]]

    def work(self, number):
        call, output = bash("pytest -q"), f"Exit code: {number % 2}\nOutput:\n3 tests ran"
        self.send({"role": "user", "content": TASKS[number % 3]}, Say("Testing.", calls=[call]))
        block = {"type": "tool_result", "tool_use_id": call.id, "content": output}
        result = {
            "chat": {"role": "tool", "tool_call_id": call.id, "content": output},
            "messages": {"role": "user", "content": [block]},
            "responses": {"type": "function_call_output", "call_id": call.id, "output": output},
        }
        self.send(result[self.api], Say(f"I made the change, as commit {unique('c')}."))
        self.send({"role": "user", "content": list(REACTIONS)[number // 2 % 3]})
        return self


def travel(moment, folder):
    """Sets the clock of this process, and of those that it starts."""
    time_machine.travel(moment).start()
    (folder / "sitecustomize.py").write_text(
        f"import time_machine\ntime_machine.travel({moment}).start()\n"
    )
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (CHECKOUT, folder)))


def answer_anything(seen):
    if seen.path in PATHS.values():
        return Say(f"Done, in step {unique('s')}.")
    return Raw(json.dumps({"id": unique("conv"), "output": [], "input_tokens": 3}).encode())


def play(proxy, upstream, work):
    """Returns the keys, and the next request of each live session."""
    keys = {user: proxy.run("keys", "add", user).stdout.strip() for user in ("ana", "bo", "gone")}
    keys["pinned"] = proxy.run("keys", "add", "pia", "--pin", "b").stdout.strip()
    keys["opted_out"] = proxy.run("keys", "add", "otto", "--opt-out").stdout.strip()
    proxy.run("keys", "revoke", "gone")

    def sessions(count):
        return [
            Agent(proxy, upstream, keys[("ana", "bo")[n // 3 % 2]], *STYLES[n % 8]).work(n)
            for n in range(count)
        ]

    sessions(6)
    proxy.stop()
    travel(JUNE, work)
    os.environ["NETLIFT_STORAGE__RETENTION"] = "30d"
    proxy.run("prune")
    del os.environ["NETLIFT_STORAGE__RETENTION"]
    proxy.start()
    live = sessions(24)
    for number, agent in enumerate(live[:8]):
        posted = {"session": agent.session, "name": "tests_passed", "value": number % 3 / 2}
        proxy.http.post("/v1/feedback", json=posted, headers=agent.headers).raise_for_status()
    live.append(Agent(proxy, upstream, keys["pinned"], "chat", "history").work(0))
    busy = Raw(b'{"error": {"message": "busy"}}', status=503)
    for arm in "ac":  # a has no fallback, and c has one
        failing = Agent(proxy, upstream, keys["ana"], "chat", "header", **{"x-netlift-arm": arm})
        failing.send({"role": "user", "content": "Rename the module"}, busy)
    proxy.run("pause", "c", "--reason", "too slow")
    time.sleep(2)
    live += sessions(8)
    return keys, [{"session": a.session, "found_by": a.found_by} | a.request() for a in live]


def import_history(proxy, work):
    with (work / "history.jsonl").open("w") as file:
        for number, (task, reaction) in enumerate(zip(TASKS, REACTIONS, strict=True)):
            texts = (task, f"That is done, in {number + 2} files.", reaction, "Noted.")
            messages = [
                {"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)
            ]
            line = {"id": f"old-{number}", "model": "model-old", "timestamp": MARCH}
            print(json.dumps(line | {"messages": messages}), file=file)
    proxy.run("import", work / "history.jsonl", "--user", "ana")


def audit(proxy, sheet):
    proxy.run("audit", "--sessions", 5, "--include-open", "--output", sheet)
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    sheet.write_text(
        "id,labels\n" + "".join(f"{r['id']},{REACTIONS[r['message']]}\n" for r in rows)
    )
    proxy.run("audit", "--labels", sheet)


def save(name, data):
    if name.endswith(".json"):
        data = json.dumps(data, indent=0, ensure_ascii=False).encode() + b"\n"
    elif name.endswith(".json.gz"):
        data = json.dumps(data).encode()
    (FOLDER / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)


def dump_postgresql(proxy):
    with Postgres() as server:
        proxy.run("move", url := server.empty_database())
        program = shutil.which("pg_dump") or "pg_dump"
        dump = subprocess.check_output([program, "--inserts", "--no-owner", "--no-acl", url])
    # Lines that start with a backslash are psql's own commands.
    return b"".join(line for line in dump.splitlines(True) if not line.startswith(b"\\"))


with tempfile.TemporaryDirectory() as name, Upstream() as upstream:
    work, upstream.script = Path(name), answer_anything
    os.chdir(work)
    os.environ["NETLIFT_UPSTREAMS__SCRIPTED__BASE_URL"] = upstream.url
    travel(MARCH, work)
    proxy = Proxy(work, (FOLDER / "netlift.toml").read_text())
    proxy._env = os.environ
    with proxy:
        keys, live = play(proxy, upstream, work)
    travel(JUNE + 86_400, work)
    import_history(proxy, work)
    audit(proxy, work / "sheet.csv")
    report = json.loads(proxy.run("report", "--format", "json").stdout)
    outcomes = proxy.run("outcomes").stdout
    cases = names.json_lines(proxy.run("evalset").stdout)
    save("report.json.gz", report)
    save("outcomes.csv.gz", outcomes.encode())
    save("export.jsonl.gz", proxy.run("export").stdout_bytes)
    save("export.parquet", proxy.run("export", "--format", "parquet").stdout_bytes)
    save("live.json.gz", {"keys": keys, "requests": live})
    save("postgresql.sql.gz", dump_postgresql(proxy))
    with closing(sqlite3.connect(work / "netlift.db")) as log:
        log.execute("VACUUM INTO 'whole.db'")
    save("sqlite.db.gz", (work / "whole.db").read_bytes())
    interface = {
        "commands": names.commands(),
        "python": names.python_api(netlift.report(proxy.config)),
        "report": names.fields(report, depth=2),
        "metric_keys": [metric["key"] for metric in report["metrics"]],
        "evalset": names.fields(cases, depth=1),
    }
    with proxy:
        interface["routes"] = names.routes(proxy.http, keys["ana"])
        Agent(proxy, upstream, keys["ana"], "chat", "header").work(1)
        proxy.sessions()
        interface["prometheus"] = names.metrics(proxy.http.get("/metrics").text)
    save("names.json", interface)
