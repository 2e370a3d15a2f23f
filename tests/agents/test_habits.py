"""Things that clients do which no recording holds."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.agents.notation import summary
from tests.support.pairs import post
from tests.support.proxy import Chat
from tests.support.upstream import Raw, Say, bash


def test_a_prompt_that_got_no_answer_counts_once_when_the_next_joins_it(proxy, upstream):
    def ask(*texts):
        typed = {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}
        return post(proxy, "messages", "coder", [*history, typed])

    history = []
    answer = ask("Check the notes file").json()["content"]
    history += [{"role": "user", "content": "Check the notes file"}]
    history += [{"role": "assistant", "content": answer}]
    upstream.queue(Raw(b'{"error": {"message": "overloaded"}}', status=529))
    ask("That is wrong")
    ask("That is wrong", "Go on")
    (session,) = proxy.sessions(turns=3)
    assert [turn["human_text"] for turn in session["turns"][1:]] == ["That is wrong", "Go on"]


def test_a_title_request_that_races_the_first_prompt_shares_its_draw(proxy):
    def ask(number):
        session, is_prompt = divmod(number, 2)
        system = "Help the user." if is_prompt else "You are a title generator."
        headers = {"user-agent": "opencode/1", "x-opencode-session-id": f"ses_{session}"}
        Chat(proxy, headers=headers, history=[{"role": "system", "content": system}]).say("Hello")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(80)))
    sessions = proxy.sessions(turns=80)
    assert [session["enrolled"] for session in sessions] == [True] * 40
    assert all(turn["arm"] == session["arm"] for session in sessions for turn in session["turns"])


def test_an_unknown_agent_with_an_exit_code_format_of_its_own(serve, upstream):
    pattern = json.dumps(r"\[status (\d+)\]")
    proxy = serve(extra=f"[tools]\nexit_code_patterns = [{pattern}]")
    upstream.queue(Say(calls=[bash("make"), bash("make test"), bash("grep x y"), bash("ls")]))
    chat = Chat(proxy, headers={"user-agent": "homemade/1"})
    chat.say("Fix the build")
    chat.result("built\n[status 0]", "2 failed\n[status 2]", "[status 1]", "notes.txt")
    (session,) = proxy.sessions(turns=2)
    assert session["client"] is None
    assert summary(session["turns"][1]) == "main ok:0 failed:2 benign:1 unreadable"
