import json
import subprocess
from dataclasses import asdict

import pytest
from click.testing import CliRunner

from training.real.__main__ import main
from training.real.clones import Clone, parse
from training.real.messages import TypedMessage
from training.real.reserved import is_reserved

EXCHANGE = [
    TypedMessage("add a title", "", True, "", ""),
    TypedMessage("bigger", "I added it.", False, "add a title", "add a title"),
]
SPECSTORY = """# A title

_**User (2026-01-01 10:00Z)**_

add a title

---

_**Agent (model x)**_

<think><details>Which file?</details></think>

I added
it.

<tool-use data-tool-type="write"><details>index.html</details></tool-use>

---

_**User**_

bigger

---
"""
AIDER = (
    "# aider chat started at 2026-01-01\n> Aider v1  \n\n#### /add a.py  \n> Added a.py  \n\n"
    "#### add a title  \n\nI added it.\n\na.py\n```\ntitle = 1\n```\n> Applied edit  \n\n"
    "#### /ask bigger  \n"
)


def said(role, content, **fields):
    session = "00000000-0000-0000-0000-000000000000"
    record = {"type": role, "sessionId": session, "message": {"content": content}, **fields}
    return json.dumps(record) + "\n"


def event(kind, message):
    return json.dumps({"type": "event_msg", "payload": {"type": kind, "message": message}}) + "\n"


OPENING = said("user", "add a title") + said(
    "assistant", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "I added it."}]
)
CLAUDE_CODE = OPENING + said("user", "<system-reminder>Be brief.</system-reminder>bigger")
REFUSAL = "The user doesn't want to proceed. To tell you how, the user said:\nbigger"
CODEX = (
    event("user_message", "add a title")
    + event("agent_message", "I added it.")
    + event("user_message", "bigger")
)


def make_clone(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    git = ["git", "-C", path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "-f", "."], ["commit", "--no-gpg-sign", "-m", "Save"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return Clone("team/app", path)


def labels_of(clone):
    return [asdict(at) | {"hash": message.hash, "labels": []} for at, message in clone.messages()]


def run(clones, rows):
    lines = "\n".join(map(json.dumps, rows))
    return CliRunner().invoke(main, ["-", str(clones)], input=lines)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".specstory/history/a.md", SPECSTORY),
        (".aider.chat.history.md", AIDER),
        ("full.jsonl", CLAUDE_CODE + '{"type": "us'),
        ("full.jsonl", OPENING + said("user", [{"type": "tool_result", "content": REFUSAL}])),
        ("full.jsonl", CODEX),
    ],
    ids=["specstory", "aider", "claude-code", "refusal", "codex"],
)
def test_each_format_gives_the_typed_messages_and_the_prose_before(path, text):
    assert parse(path, text) == EXCHANGE


@pytest.mark.parametrize(
    "record",
    [
        said("user", "Review the diff.", isMeta=True),
        said("user", "Search the code.", isSidechain=True),
        said("user", "The build ended.", origin={"kind": "task-notification"}),
        said("user", "<command-name>/review</command-name> the diff"),
        said("user", "<task-notification>Done</task-notification> Read the output file."),
        said("user", "[Request interrupted by user]"),
        said("user", "Implement the following plan: add a title"),
        said("user", [{"type": "tool_result", "content": "error"}]),
    ],
)
def test_what_the_client_wrote_is_left_out(record):
    assert parse("full.jsonl", OPENING + record) == EXCHANGE[:1]


def test_only_the_end_of_a_long_reply_is_kept():
    text = said("assistant", "a" * 500 + " end") + said("user", "no")
    assert parse("full.jsonl", text) == [TypedMessage("no", "a" * 396 + " end", False, "", "")]


def test_a_session_in_several_checkpoints_is_read_once(tmp_path):
    clone = make_clone(tmp_path, {"aa/1/0/full.jsonl": OPENING, "bb/2/0/full.jsonl": CLAUDE_CODE})
    assert [message for _, message in clone.messages()] == EXCHANGE


@pytest.mark.parametrize("layout", ["team/app", "team+app", "team+app/repo"])
def test_the_command_joins_labels_with_their_text(tmp_path, layout):
    history = {".specstory/history/标题 a.md": SPECSTORY.replace("\n", "\r\n")}
    rows = labels_of(make_clone(tmp_path / layout, history))
    result = run(tmp_path, rows)
    assert result.exit_code == 0
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        row | asdict(message) for row, message in zip(rows, EXCHANGE, strict=True)
    ]


def test_the_command_names_what_is_missing(tmp_path):
    row = labels_of(make_clone(tmp_path / "team/app", {".aider.chat.history.md": AIDER}))[0]
    changes = [{"repo": "team/gone"}, {"hash": "0"}, {"commit": "1" * 40}, {"position": 9}]
    result = run(tmp_path, [row | change for change in changes])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "No clone of team/gone" in result.stderr
    assert "team/app lacks 3" in result.stderr


def test_the_command_refuses_a_reserved_owner(tmp_path):
    assert not is_reserved("entireio/cli")
    result = run(tmp_path, [{"repo": "PackmindHub/anything"}])
    assert result.exit_code == 1
    assert "reserved for scoring" in result.stderr
