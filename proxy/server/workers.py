"""Runs several serving processes on one socket. They share nothing but the log."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from proxy.config import Config
from proxy.errors import NetliftError
from proxy.server import run

logger = logging.getLogger(__name__)

LOG_FORMAT = "netlift: %(message)s"


def supervise(config: Config, path: Path, listener: socket.socket, count: int) -> None:
    """Keep `count` workers alive until a signal, which is passed on to them."""
    # A signal is only noted when it comes, since that may be halfway through starting a worker.
    noted, note = socket.socketpair()

    def start() -> BaseProcess:
        context = multiprocessing.get_context("spawn")
        worker = context.Process(target=_work, args=(config, path, listener))
        worker.start()
        return worker

    with tempfile.TemporaryDirectory(prefix="netlift-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: note.send(bytes([received])))
        stopping = run.stopped_early.is_set()
        workers = [] if stopping else [start() for _ in range(count)]
        while workers:
            if noted in wait([noted, *(worker.sentinel for worker in workers)]):
                (received,) = noted.recv(1)
                if received != signal.SIGHUP:
                    stopping = True
                    listener.close()
                for worker in workers:
                    if worker.pid and worker.is_alive():
                        os.kill(worker.pid, received)
            for worker in [worker for worker in workers if not worker.is_alive()]:
                workers.remove(worker)
                # Or its last word on the backlog and the database would stand for ever.
                mark_process_dead(worker.pid, folder)  # type: ignore[no-untyped-call]
                if not stopping:
                    time.sleep(1)
                    logger.error("a worker ended with status %s; starting another", worker.exitcode)
                    workers.append(start())


def _work(config: Config, path: Path, listener: socket.socket) -> None:
    # In a group of its own, it gets the terminal's Ctrl-C once, from the supervisor, not twice.
    os.setpgrp()
    run.hold_signals()
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run.serve(config, path, listener, lambda: None)
    except NetliftError as error:
        sys.exit(f"netlift: {error}")


def _stop_with_parent() -> None:
    """Also if the supervisor died while this worker was still starting."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
