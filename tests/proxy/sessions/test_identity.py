"""Seeded random conversations, rewritten as clients do: none is split and no two are joined."""

import json
import random

import pytest

from tests.support.proxy import Chat
from tests.support.upstream import Say, bash


def reserialised(message):
    calls = [
        call | {"function": call["function"] | {"arguments": json.dumps(arguments, indent=1)}}
        for call in message.get("tool_calls", ())
        for arguments in [json.loads(call["function"]["arguments"])]
    ]
    content = message["content"]
    parts = [{"type": "text", "text": f"{content}\n"}] if isinstance(content, str) else content
    return message | {"content": parts} | ({"tool_calls": calls} if calls else {})


def rewritten(history, rng):
    history = [message for message in history if message["role"] != "system"]
    if rng.random() < 0.3:
        history = history[rng.randrange(len(history) - 1) :]
    if rng.random() < 0.3:
        history = list(map(reserialised, history))
    return [{"role": "system", "content": f"The time is {rng.random()}"}, *history]


@pytest.mark.parametrize("seed", range(2))
def test_sessions_are_exactly_the_conversations(proxy, upstream, seed):
    rng = random.Random(seed)
    upstream.script = lambda seen: rng.choice(
        [Say(calls=[bash("ls")]), Say("Looking.", [bash("make")]), Say(f"Note {rng.random()}.")]
    )
    chats = [Chat(proxy, headers={"x-netlift-user": rng.choice("uv")}) for _ in range(25)]
    visits = [[] for _ in chats]
    for number in [*range(len(chats)), *rng.choices(range(len(chats)), k=250)]:
        chat = chats[number]
        if chat.history:
            chat.history = rewritten(chat.history, rng)
        if chat.history and chat.history[-1].get("tool_calls"):
            chat.result("Exit code: 0")
        else:
            chat.say(rng.choice(["Go on", "Fix the build"]))
        visits[number].append((chat.session, upstream.seen[-1].body["model"]))
    assert [len(set(visit)) for visit in visits] == [1] * len(chats)
    logged = {session["id"]: len(session["turns"]) for session in proxy.sessions()}
    assert logged == {visit[0][0]: len(visit) for visit in visits}
