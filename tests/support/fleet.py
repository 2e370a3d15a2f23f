"""Replicas on one PostgreSQL, each of which can be cut off from it by itself."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg

from tests.support.proxy import Proxy, eventually, two_arms
from tests.support.upstream import Say, Upstream, unique

# A replica notices sooner that its database is back.
_BRISK = {
    "proxy.server.gateway._POLL_SECONDS": "0.1",
    "proxy.recording.writer._BATCH_SECONDS": "0.05",
}


class Replica(Proxy):
    def __init__(self, folder, fleet, role):
        folder.mkdir()
        self.fleet, self.role, self.is_cut = fleet, role, False
        fleet.admin(f"DROP ROLE IF EXISTS {role}", f"CREATE ROLE {role} LOGIN SUPERUSER")
        super().__init__(folder, self.config_with(), patches=_BRISK)

    def config_with(self, **lines):
        url = self.fleet.url.replace("//netlift@", f"//{self.role}@")
        return two_arms(self.fleet.upstream.url, storage=f'url = "{url}"', **lines)

    @property
    def running(self):
        return self.process.poll() is None

    def cut(self):
        self.is_cut = True
        self.fleet.admin(
            f"ALTER ROLE {self.role} NOLOGIN",
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            f"WHERE usename = '{self.role}'",
        )

    def mend(self):
        self.is_cut = False
        self.fleet.admin(f"ALTER ROLE {self.role} LOGIN")

    def is_well(self):
        health = self.http.get("/healthz").json()
        return not (health["problems"] or health["log_backlog"])


class Fleet:
    def __init__(self, url, upstream, folder):
        self.url, self.upstream = url, upstream
        upstream.script = lambda seen: Say(f"{seen.body['model']} gives {unique('reply')}")
        self.replicas = [Replica(folder / name, self, unique(name)) for name in ("one", "two")]

    def admin(self, *statements):
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def recover(self):
        for replica in self.replicas:
            replica.mend()
            if not replica.running:
                replica.start()
        eventually(lambda: all(replica.is_well() for replica in self.replicas))

    def sessions(self):
        self.recover()
        return self.replicas[0].sessions()

    def report(self):
        return json.loads(self.replicas[0].run("report", "--include-open", "--format=json").stdout)


@contextmanager
def fleet(postgres, folder):
    with Upstream() as upstream:
        running = Fleet(postgres.empty_database("fleet"), upstream, folder)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Replica.start, running.replicas))
        try:
            yield running
        finally:
            for replica in running.replicas:
                replica.stop(signal.SIGKILL)


class Conversation:
    """One that may go to any replica. Its `form` is "history", "named" or "stateful"."""

    def __init__(self, form, headers=None):
        self.form, self.headers = form, dict(headers or {})
        if form == "named":
            self.headers["x-claude-code-session-id"] = unique("s")
        self.history, self.response_ids = [], []
        self.served = {}  # by prompt, the model that answered

    def say(self, replica, headers=None):
        prompt = unique("prompt")
        history = [*self.history, {"role": "user", "content": prompt}]
        path, body = "chat/completions", {"messages": history}
        if self.form == "stateful":
            previous = self.response_ids[-1] if self.response_ids else None
            path, body = "responses", {"input": prompt, "previous_response_id": previous}
        sent = self.headers | (headers or {})
        reply = replica.http.post(f"/v1/{path}", json={"model": "coder"} | body, headers=sent)
        if reply.is_success:
            if self.form == "stateful":
                self.response_ids.append(reply.json()["id"])
                text = reply.json()["output"][0]["content"][0]["text"]
            else:
                text = reply.json()["choices"][0]["message"]["content"]
            self.history = [*history, {"role": "assistant", "content": text}]
            self.served[prompt] = text.split()[0]
        return reply

    @property
    def replies(self):
        return [message["content"].split()[-1] for message in self.history[1::2]]

    @property
    def arms(self):
        return "".join(model[-1] for model in self.served.values())
