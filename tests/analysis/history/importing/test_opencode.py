import json
import sqlite3
from contextlib import closing

import pytest

INFO = {"id": "ses_1", "directory": "/app", "time": {"created": 1772442000000}}
TOKENS = {"input": 7, "output": 3, "reasoning": 0, "cache": {"read": 20, "write": 0}}
FINISH = {"type": "step-finish", "tokens": TOKENS}
FAILED = {"status": "completed", "input": {"command": "make"}, "metadata": {"exit": 2}}


def message(number, role, *parts):
    info = {"id": f"msg_{number}", "role": role, "time": {"created": 1772442000000 + 1000 * number}}
    if role == "assistant":
        info |= {"modelID": "big-model", "tokens": TOKENS}
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"info": info, "parts": [p | {"id": f"prt_{number}{n}"} for n, p in enumerate(parts)]}


MESSAGES = [
    message(1, "user", "Fix the build", {"type": "text", "text": "Read a.c", "synthetic": True}),
    message(
        2, "assistant", {"type": "tool", "tool": "bash", "callID": "c", "state": FAILED}, FINISH
    ),
    message(3, "assistant", "It fails.", FINISH),
    message(4, "user", "Use ninja"),
    message(5, "assistant", "Using ninja.", FINISH),
]


def export(desk):
    return desk.write("export.json", [{"info": INFO, "messages": MESSAGES}])


def storage(desk):
    desk.write("storage/session/project/ses_1.json", [INFO])
    for each in MESSAGES:
        name = each["info"]["id"]
        desk.write(f"storage/message/ses_1/{name}.json", [each["info"]])
        for part in each["parts"]:
            desk.write(f"storage/part/{name}/{part['id']}.json", [part])
    return desk.folder / "storage"


def database(desk):
    with closing(sqlite3.connect(path := desk.folder / "opencode.db")) as db, db:
        db.executescript(
            "CREATE TABLE session (id, parent_id, directory, time_created);"
            "CREATE TABLE message (id, session_id, time_created, data);"
            "CREATE TABLE part (id, message_id, session_id, data);"
            "INSERT INTO session VALUES ('ses_1', NULL, '/app', 1772442000000);"
        )
        for each in MESSAGES:
            name, time = each["info"]["id"], each["info"]["time"]["created"]
            row = name, time, json.dumps(each["info"])
            db.execute("INSERT INTO message VALUES (?, 'ses_1', ?, ?)", row)
            rows = [(part["id"], name, json.dumps(part)) for part in each["parts"]]
            db.executemany("INSERT INTO part VALUES (?, ?, 'ses_1', ?)", rows)
    return path


@pytest.mark.parametrize("saved", [export, storage, database])
def test_each_store_gives_the_same_session(desk, saved):
    assert desk.take(saved(desk))["damaged"] == 0
    assert desk.turns() == [["main > Fix the build", "main failed:2", "main > Use ninja"]]
    (session,) = desk.sessions()
    assert (session["client"], session["label"]) == ("opencode", "ses_1")
    assert [turn["usage"]["output_tokens"] for turn in session["turns"]] == [3, 3, 3]
    assert desk.take(export(desk))["turns"] == 0


def test_a_session_without_its_messages_is_refused(desk):
    alone = desk.write("storage/session/project/ses_1.json", [INFO])
    assert "whole storage folder" in desk.run("import", alone, status=2).stderr
