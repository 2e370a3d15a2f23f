"""Transcripts in the shapes that each agent writes, and a log to import them into."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from analysis.language.classifier import Classifier
from netlift.cli import main
from tests.agents.notation import summary
from tests.support.proxy import two_arms
from tests.support.signals import ScriptedClassifier, exited

START = datetime(2026, 3, 2, 9, tzinfo=UTC)


class Desk:
    """A folder with a config, and no proxy."""

    def __init__(self, folder, url="http://127.0.0.1:1/v1", **lines):
        folder.mkdir(exist_ok=True)
        self.folder, self.config = folder, folder / "netlift.toml"
        self.config.write_text(two_arms(url, **lines))

    def run(self, *arguments, status=0):
        arguments = [*map(str, arguments), "--config", str(self.config)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def write(self, name, rows):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def take(self, *paths, status=0):
        """What `netlift import` says that it did."""
        return json.loads(self.run("import", *paths, "--format", "json", status=status).stdout)

    def sessions(self):
        return [json.loads(line) for line in self.run("export").stdout.splitlines()]

    def turns(self):
        return [[summary(turn) for turn in session["turns"]] for session in self.sessions()]


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(autouse=True)
def classifier(monkeypatch):
    """Each message states its own labels, and a request that begins "Chat" is in that category."""
    scripted = ScriptedClassifier()
    by_default = scripted.profile

    def profile(requests, categories=None):
        return [by_default([r], ["chat"] * r.text.startswith("Chat"))[0] for r in requests]

    scripted.profile = profile
    monkeypatch.setattr(Classifier, "load", scripted.load)
    return scripted


def chat(*steps, **fields):
    """A line of OpenAI messages. Texts take turns; (command, exit code) is a call and its end."""
    messages = []
    for number, step in enumerate(steps):
        if isinstance(step, str):
            person = not messages or messages[-1]["role"] == "assistant"
            messages.append({"role": "user" if person else "assistant", "content": step})
        else:
            function = {"name": "bash", "arguments": json.dumps({"command": step[0]})}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": exited(step[1])}
            )
    return {"messages": messages} | fields


class _Timed:
    def __init__(self):
        self.rows, self.id, self.now = [], str(uuid.uuid4()), START

    def tick(self):
        self.now += timedelta(seconds=1)
        return self.now.isoformat().replace("+00:00", "Z")


class ClaudeCode(_Timed):
    def __init__(self, **marks):
        super().__init__()
        self.marks, self.last = {"isSidechain": False} | marks, None
        self.rows.append({"type": "queue-operation", "operation": "dequeue"})

    def row(self, kind, **fields):
        own = {"uuid": str(uuid.uuid4()), "timestamp": self.tick(), "sessionId": self.id}
        self.rows.append({"type": kind, "parentUuid": self.last} | own | self.marks | fields)
        self.last = own["uuid"]
        return self

    def user(self, content, **fields):
        return self.row("user", message={"role": "user", "content": content}, **fields)

    def reply(self, block, reply_id=None, model="big-model", **fields):
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        message = {"id": reply_id or str(uuid.uuid4()), "role": "assistant", "model": model}
        message |= {"content": [block], "usage": {"input_tokens": 7, "output_tokens": 3}}
        return self.row("assistant", message=message, **fields)

    def call(self, call_id, command, reply_id=None, name="Bash"):
        use = {"type": "tool_use", "id": call_id, "name": name, "input": {"command": command}}
        return self.reply(use, reply_id)

    def result(self, call_id, code=0):
        text = f"Exit code {code}\nno such file" if code else "fine"
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return self.user([block | {"is_error": bool(code)}])

    def compact(self):
        self.last = None
        self.row("system", subtype="compact_boundary")
        return self.user("A summary of the work so far.", isCompactSummary=True)


class Codex(_Timed):
    def __init__(self, ordinal=0, **header):
        super().__init__()
        self.ordinal = ordinal
        self.row("session_meta", id=self.id, base_instructions={"text": "Be brief."}, **header)
        self.row("turn_context", model="big-model")
        self.user("<environment_context>\n  <shell>bash</shell>\n</environment_context>")

    @property
    def name(self):
        return f"sessions/2026/03/02/rollout-2026-03-02T09-00-00-{self.id}.jsonl"

    def row(self, kind, metadata=None, **payload):
        place = {"timestamp": self.tick(), "ordinal": self.ordinal, "metadata": metadata}
        self.rows.append(place | {"type": kind, "payload": payload})
        self.ordinal += 1
        return self

    def item(self, kind, **fields):
        return self.row("response_item", type=kind, **fields)

    def user(self, text):
        self.item("message", role="user", content=[{"type": "input_text", "text": text}])
        return self.row("event_msg", type="user_message", message=text)

    def reply(self, text):
        self.item("message", role="assistant", content=[{"type": "output_text", "text": text}])
        return self.row("event_msg", type="task_complete")

    def call(self, call_id, command, **fields):
        arguments = json.dumps({"cmd": command})
        named = {"name": "exec_command", "call_id": call_id}
        return self.item("function_call", arguments=arguments, **named, **fields)

    def result(self, call_id, code=0):
        output = f"Wall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n"
        return self.item("function_call_output", call_id=call_id, output=output)

    def count(self, total, **used):
        counts = {"total_token_usage": {"total_tokens": total}, "last_token_usage": used}
        return self.row("event_msg", type="token_count", info=counts)
