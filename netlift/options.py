"""Options and output handling that several commands share."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from proxy.errors import NetliftError

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="netlift.toml",
    show_default=True,
    metavar="FILE",
    help="The config file.",
)
experiment_option = click.option(
    "--experiment", metavar="NAME", help="Needed when the config has several."
)
output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write to this file instead of standard output.",
)


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces `path` only once it is whole."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    replaceable = path.is_file() or not path.exists()  # not /dev/stdout or a pipe
    draft = path.with_name(f".{path.name}.partial") if replaceable else path
    try:
        if path.is_file():
            with path.open("rb") as existing:
                if existing.read(15) == b"SQLite format 3":
                    raise NetliftError(f"{path} is a database; give --output another file")
        with draft.open("wb") as file:
            yield file
        if replaceable:
            draft.replace(path)
    except OSError as error:
        raise NetliftError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if replaceable and draft.exists():
            draft.unlink()


def _exit_with_stdin(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if wanted:
        threading.Thread(target=watch, daemon=True).start()


# For a command that another one starts, and that must not outlive it.
child_option = click.option(
    "--until-stdin-closes", is_flag=True, hidden=True, expose_value=False, callback=_exit_with_stdin
)
