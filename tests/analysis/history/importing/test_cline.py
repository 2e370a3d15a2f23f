import json

import pytest

from tests.support.transcripts import chat

DETAILS = "<environment_details>\n# Current Mode\nACT MODE\n</environment_details>"
STORY = ["main > Fix the build", "main failed:2", "main > Use ninja"]


def task(desk, extension="saoudrizwan.claude-dev", requests=3):
    folder = desk.folder / extension / "tasks" / "1772442000000"
    folder.mkdir(parents=True)
    messages = chat(
        "<task>\nFix the build\n</task>",
        "<execute_command><command>make</command></execute_command>",
        "[execute_command for 'make'] Result:\nCommand failed with exit code 2.\nOutput:\nError",
        "<attempt_completion><result>Fixed.</result></attempt_completion>",
        "[attempt_completion] Result:\nThe user has provided feedback on the results.\n"
        "<feedback>\nUse ninja\n</feedback>",
        "Using ninja.",
    )["messages"]
    for message in messages:
        texts = [message["content"], *[DETAILS] * (message["role"] == "user")]
        message["content"] = [{"type": "text", "text": text} for text in texts]
    used = json.dumps({"tokensIn": 7, "tokensOut": 3, "cacheReads": 20, "cost": 0.25})
    shown = [
        {"ts": 1772442000000 + 1000 * n, "say": "api_req_started", "text": used}
        for n in range(requests)
    ]
    (folder / "api_conversation_history.json").write_text(json.dumps(messages))
    (folder / "ui_messages.json").write_text(json.dumps(shown))
    return folder.parent


@pytest.mark.parametrize(
    ("extension", "client"),
    [
        ("saoudrizwan.claude-dev", "cline"),
        ("rooveterinaryinc.roo-cline", "roo-code"),
        ("kilocode.kilo-code", "kilo-code"),
    ],
)
def test_a_task_takes_its_tokens_from_the_file_beside_it(desk, extension, client):
    tasks = task(desk, extension)
    assert desk.take(tasks)["damaged"] == desk.take(tasks)["turns"] == 0
    (session,) = desk.sessions()
    assert (session["client"], desk.turns()) == (client, [STORY])
    assert [turn["usage"]["output_tokens"] for turn in session["turns"]] == [3, 3, 3]


def test_tokens_that_cannot_be_paired_with_replies_stay_unknown(desk):
    desk.take(task(desk, requests=2))
    assert desk.turns() == [STORY]
    assert not any((t["usage"] or {}).get("output_tokens") for t in desk.sessions()[0]["turns"])
