"""The repositories in which sessions' work is looked for."""

from datetime import timedelta
from pathlib import Path

from proxy.config.base import Section, Timeout


class Git(Section):
    repositories: tuple[Path, ...] = ()  # clones, which the monitor reads
    main_branch: str | None = None  # by default, each clone's own
    interval: Timeout = timedelta(minutes=10)
