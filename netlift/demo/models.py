"""The simulated models, and the differences that are planted in them."""

import json
from typing import NamedTuple
from uuid import uuid4

from netlift.demo.dice import Dice
from netlift.demo.phrases import CATEGORIES
from proxy.protocols.turn import Json

RIGHT_ANSWER = "(simulated) Here is the finished work."
WRONG_ANSWER = "(simulated) Here is an attempt with a mistake in it."
SIGN_OFF = "(simulated) Glad to help."
BAD_FLAG = " --quite"
SUCCESS = json.dumps({"exit_code": 0, "output": "(simulated) done"})

_TASKS = {task.prompt: (task, category) for category in CATEGORIES for task in category.tasks}


class Model(NamedTuple):
    name: str
    family: str
    open_weight: bool
    price: tuple[float, float]  # dollars for a million tokens in, and out
    delay_s: float
    # Chances.
    answers_right: float
    takes_correction: float
    botches_command: float
    recovers: float
    is_careless: float
    is_overloaded: float

    def reply(self, messages: list[Json], dice: Dice) -> Json | None:
        """The next assistant message, or None for a failed request."""
        task, category = _TASKS[messages[0]["content"]]
        last = messages[-1]
        if len(messages) == 1:
            if dice.chance(self.is_overloaded):
                return None
            if task.command:
                return self._first_call(task.command, dice)
        elif last["role"] == "user":
            if messages[-2]["content"] == RIGHT_ANSWER:
                return _say(SIGN_OFF)
            return _answer(dice.chance(self.takes_correction))
        elif last["content"] != SUCCESS:
            if not dice.chance(self.recovers):
                return _say(WRONG_ANSWER)
            return _call(json.dumps({"command": task.command}))
        return _answer(dice.chance(self.answers_right + category.ease))

    def _first_call(self, command: str, dice: Dice) -> Json:
        if dice.chance(self.is_careless):
            command = f"rm -rf $SCRATCH/* && {command}"
        if not dice.chance(self.botches_command):
            return _call(json.dumps({"command": command}))
        cut_short = dice.chance(0.25)
        return _call(json.dumps({"command": command + BAD_FLAG})[: -2 if cut_short else None])


# The first is the control. Neighbours in the true order are over four standard errors apart, with
# or without the human signals, so that every run finds that order.
MODELS = (
    Model("atlas-1", "atlas", False, (3, 15), 0.015, 0.58, 0.50, 0.50, 0.35, 0.06, 0.07),
    Model("atlas-2", "atlas", False, (5, 25), 0.025, 0.86, 0.85, 0.12, 0.80, 0.01, 0.01),
    Model("heron-8b", "heron", True, (0.1, 0.3), 0.002, 0.42, 0.30, 0.64, 0.20, 0.12, 0.11),
    Model("heron-70b", "heron", True, (0.6, 1.8), 0.008, 0.72, 0.68, 0.34, 0.55, 0.04, 0.04),
)


def _answer(right: bool) -> Json:
    return _say(RIGHT_ANSWER if right else WRONG_ANSWER)


def _say(text: str) -> Json:
    return {"role": "assistant", "content": text}


def _call(arguments: str) -> Json:
    function = {"name": "shell", "arguments": arguments}
    call = {"id": f"call_{uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
