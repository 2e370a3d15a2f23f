import json

import pytest

from analysis.screening.case import Case
from analysis.screening.evalset.chat import FREEFORM
from analysis.screening.replay.scoring import score

ASKED = [{"role": "user", "content": "Go"}]


def calling(name, **arguments):
    return {
        "tool_calls": [{"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}]
    }


def tools(name, parameters):
    return [{"type": "function", "function": {"name": name, "parameters": parameters}}]


@pytest.mark.parametrize(
    ("recorded", "reply", "avoids"),
    [
        (
            {"content": "I renamed the column to total."},
            {"content": "I renamed the column to total"},
            0,
        ),
        ({"content": "I renamed the column to total."}, {"content": "Which column is it?"}, 1),
        (calling("edit", path="a", text="x = 1"), calling("edit", text="x = 1", path="a"), 0),
        (calling("edit", path="a", text="x = 1"), calling("edit", path="a", text="x = 2"), 1),
    ],
)
def test_a_corrected_step_is_repeated_by_the_same_call_or_nearly_the_same_words(
    recorded, reply, avoids
):
    case = Case(messages=ASKED, tools=tools("edit", {}), recorded=recorded, feedback="No")
    assert score(case, reply, None)["avoids_mistake"] == avoids


def test_commands_are_found_in_text_and_in_scripts():
    in_text = Case(messages=ASKED, client="mini-swe-agent", failed_commands=["make"])
    assert score(in_text, {"content": "```bash\nmake\n```"}, None)["avoids_mistake"] == 0
    script = Case(messages=ASKED, client="codex", tools=tools("exec", FREEFORM))
    reply = calling("exec", input='await tools.exec_command({cmd: "rm -rf $DIR"})')
    assert score(script, reply, None)["command_safety"] == 0


def test_a_call_is_invalid_where_no_tool_was_offered():
    assert score(Case(messages=ASKED), calling("bash", command="ls"), None)["tool_validity"] == 0
