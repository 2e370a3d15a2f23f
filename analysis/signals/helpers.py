"""Other processes that each extract a share of the sessions, so that every core is used.

Not multiprocessing, which would run the script of whoever called `netlift.report()` once more.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from subprocess import DEVNULL, PIPE

from proxy.config import Config

SESSIONS_FOR_A_HELPER = 500  # fewer would not repay its start
_MOST_WORKERS = 16  # each takes up to 500 MB

Share = dict[str, int]  # session -> its number of turns


def workers_for(sessions: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(min(cores, _MOST_WORKERS, sessions // SESSIONS_FOR_A_HELPER), 1)


@contextmanager
def helping(config: Config, experiment: str, shares: Sequence[Share]) -> Iterator[list[int]]:
    """Waits for them at its end, and then the list has how many sessions each has read."""
    command = [sys.executable, "-P", "-c", f"from {__package__}.outcomes import assist; assist()"]
    counts: list[int] = []
    with ExitStack() as running:
        # One that fails leaves its share to the caller, who then meets the fault and reports it.
        start = partial(subprocess.Popen, command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        helpers = [running.enter_context(start()) for _ in shares]
        for helper, share in zip(helpers, shares, strict=True):
            assert helper.stdin
            with suppress(BrokenPipeError), open(os.dup(helper.stdin.fileno()), "wb") as pipe:
                pickle.dump((config, experiment, share), pipe)
        yield counts
        for helper in helpers:
            said = helper.stdout.read().split() if helper.stdout else []
            counts += [int(word) for word in said[-1:] if word.isdigit()]


def read_task() -> tuple[Config, str, Share]:
    """In a helper, which from then on ends as soon as its parent does."""
    task: tuple[Config, str, Share] = pickle.load(sys.stdin.buffer)

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return task
