"""Plays four sessions with one real client: a fix, a failure, an interruption and a defection.

Started by test_four_sessions.py, in an empty HOME and a new network namespace.
"""

import json
import os
import pty
import shlex
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

from tests.agents.drive import LAUNCH, OFFLINE, Script, apply_settings, raise_loopback
from tests.support.proxy import Proxy, eventually, two_arms
from tests.support.upstream import Upstream

FIXED = "Fix the sum in cart.py"
RED = "Make the cart test pass"
INTERRUPTED = "Repair the total of the cart"
LEFT = "The cart adds up wrongly, sort it out"
ANOTHER_REQUEST = "What does the cart module export?"

_TEST = f"{shlex.quote(sys.executable)} -B -m unittest 2>&1 | tail -3"
_FIX, _BOTCH = "sed -i 's/a . b/a + b/' cart.py", "sed -i 's/a . b/a * b/' cart.py"
_CART_TEST = """
import unittest, cart
class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(cart.total(2, 3), 5)
"""
_INTERACTIVE = {
    "claude-code": "claude --permission-mode default --allowedTools=Bash",
    "codex": "codex -s danger-full-access -a never",
}
_WHERE_IS_THE_CURSOR, _AT_THE_TOP = b"\x1b[6n", b"\x1b[1;1R"


class Person:
    def __init__(self, client, upstream, project, env):
        self.client, self.upstream, self.project = client, upstream, project
        self.options = {"cwd": project, "env": env}

    def begin(self, *commands):
        (self.project / "cart.py").write_text("def total(a, b):\n    return a - b\n")
        self.upstream.script = Script(commands, in_text=False)

    def ask(self, text, *, resume=False, model=None):
        start, again = map(shlex.split, LAUNCH[self.client])
        command = [*start, *["--model", model] * bool(model), *again * resume, text]
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=240, check=True, **self.options)

    def interrupt(self, text, then):
        """In a terminal: presses Esc once the slow command has begun, and types `then`."""
        keyboard, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (40, 120))
        command = [*shlex.split(_INTERACTIVE[self.client]), text]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(command, start_new_session=True, **streams, **self.options) as agent:
            threading.Thread(target=_watch_screen, args=[keyboard], daemon=True).start()
            try:
                eventually((self.project / "begun").exists)
                for keys in (b"\x1b", then.encode(), b"\r"):
                    os.write(keyboard, keys)
                    time.sleep(2)  # keys that come together are taken for a paste
                eventually(
                    lambda: any(then.encode() in s.raw for s in self.upstream.seen), seconds=60
                )
                time.sleep(2)
            finally:
                agent.terminate()


def _watch_screen(keyboard):
    with Path.home().joinpath("screen").open("wb", buffering=0) as screen:
        while shown := os.read(keyboard, 65536):
            screen.write(shown)
            os.write(keyboard, _AT_THE_TOP * shown.count(_WHERE_IS_THE_CURSOR))


def skip_welcome(home, project):
    trusted = {str(project): {"hasTrustDialogAccepted": True}}
    (home / ".claude.json").write_text(
        json.dumps({"hasCompletedOnboarding": True, "projects": trusted})
    )
    (home / ".codex").mkdir(exist_ok=True)
    with (home / ".codex/config.toml").open("a") as config:
        config.write(f'\n[projects."{project}"]\ntrust_level = "trusted"\n')


def main(client):
    home = Path.home()
    project = home / "project"
    project.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / "test_cart.py").write_text(_CART_TEST)
    with Upstream() as upstream:
        config = two_arms(
            upstream.url, server='default_upstream = "scripted"', experiment="score = 2"
        )
        with Proxy(home, config) as proxy:
            key = proxy.run("keys", "add", "ada").stdout.strip()
            printed = proxy.run("connect", client, "--url", proxy.url, "--model", "coder").stdout
            variables = apply_settings(printed.replace("YOUR_NETLIFT_KEY", key))
            skip_welcome(home, project)
            env = os.environ | OFFLINE | {"PWD": str(project), "TERM": "xterm"} | variables
            person = Person(client, upstream, project, env)

            person.begin(_FIX, _TEST)
            person.ask(FIXED)

            person.begin(_BOTCH, _TEST, "git status")
            person.ask(RED)

            person.begin(_BOTCH, None, _FIX, _TEST)
            person.ask(LEFT)
            person.ask("You have a go at it", resume=True, model="elsewhere")
            person.ask("Perfect, that works. Great job!", resume=True, model="elsewhere")

            person.begin("touch begun && sleep 60")
            person.interrupt(INTERRUPTED, ANOTHER_REQUEST)
            (home / "report.json").write_text(json.dumps({"sessions": proxy.sessions()}))


if __name__ == "__main__":
    raise_loopback()
    main(*sys.argv[1:])
