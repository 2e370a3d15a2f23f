"""The simulated users. They react to the replies, and never know which model gave them."""

import json
import random
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

from netlift.demo import phrases
from netlift.demo.dice import Dice
from netlift.demo.models import BAD_FLAG, RIGHT_ANSWER, SUCCESS
from netlift.demo.phrases import CATEGORIES, Category
from proxy.protocols.turn import Json

USERS = 30
MOST_FOLLOW_UPS = 2
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "shell",
            "parameters": {
                "type": "object",
                "properties": {"command": {"type": "string"}},
                "required": ["command"],
            },
        },
    }
]


class Temperament(NamedTuple):
    speaks_up: float
    praises: float


TEMPERAMENTS = (Temperament(0.85, 0.3), Temperament(0.65, 0.1), Temperament(0.95, 0.55))


class Visit(NamedTuple):
    """A session as it stands before the proxy draws its arm."""

    user: str
    temperament: Temperament
    category: Category


@dataclass
class Experience:
    """What really happened in a session, and what its user meant."""

    served: bool = True
    failed_request: bool = False
    clean_tools: bool = True
    confirmed: bool = False
    praised: bool = False
    complained: bool = False
    corrected: bool = False


# Yields each request's messages, and is sent the reply, or None if the request failed.
Conversation = Generator[list[Json], Json | None, None]


def visits(count: int) -> list[Visit]:
    """A few heavy users start most sessions, as in a real team."""
    ranks = range(1, USERS + 1)
    users = random.choices(ranks, [1 / rank for rank in ranks], k=count)
    categories = random.choices(CATEGORIES, [category.share for category in CATEGORIES], k=count)
    return [
        Visit(f"simulated-user-{rank:02}", TEMPERAMENTS[rank % len(TEMPERAMENTS)], category)
        for rank, category in zip(users, categories, strict=True)
    ]


def converse(visit: Visit, dice: Dice, experience: Experience) -> Conversation:
    messages: list[Json] = [{"role": "user", "content": dice.wording(visit.category.tasks).prompt}]
    reply = yield messages
    if reply is None:
        experience.failed_request = True
        reply = yield messages
    follow_ups, malformed, exit_code = 0, False, 0
    while reply is not None:
        messages.append(reply)
        if calls := reply.get("tool_calls"):
            code, output = _run(calls[0]["function"]["arguments"])
            malformed, exit_code = malformed or code is None, code or 0
            experience.clean_tools = not malformed and exit_code == 0
            messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": output})
        else:
            finished = experience.confirmed or follow_ups == MOST_FOLLOW_UPS
            if finished or not dice.chance(visit.temperament.speaks_up):
                return
            text = _react(reply["content"], visit.temperament, dice, experience)
            messages.append({"role": "user", "content": text})
            follow_ups += 1
        reply = yield messages
    experience.served = False


def _run(arguments: str) -> tuple[int | None, str]:
    """The exit code and result that the call would have. Nothing is really run."""
    try:
        command = json.loads(arguments)["command"]
    except ValueError:
        return None, "Error: the arguments are not valid JSON"
    if command.endswith(BAD_FLAG):
        return 2, json.dumps({"exit_code": 2, "output": f"(simulated) unknown option{BAD_FLAG}"})
    return 0, SUCCESS


def _react(answer: str, temperament: Temperament, dice: Dice, experience: Experience) -> str:
    if answer == RIGHT_ANSWER:
        experience.confirmed = True
        experience.praised = dice.chance(temperament.praises)
        return dice.wording(phrases.PRAISE if experience.praised else phrases.CONFIRMATIONS)
    if dice.chance(0.5):
        experience.complained = True
        return dice.wording(phrases.COMPLAINTS)
    experience.corrected = True
    return dice.wording(phrases.CORRECTIONS)
