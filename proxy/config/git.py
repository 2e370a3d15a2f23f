"""The repositories in which sessions' work is looked for."""

from datetime import timedelta
from pathlib import Path

from pydantic import Field

from proxy.config.base import Section, Timeout


class Git(Section):
    repositories: tuple[Path, ...] = Field((), description="The clones that the monitor reads.")
    main_branch: str | None = Field(None, description="By default, each clone's own.")
    interval: Timeout = Field(timedelta(minutes=10), description="The time between readings.")
