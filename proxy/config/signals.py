"""How signals are read from the log."""

from pathlib import Path

from proxy.config.base import Section


class Signals(Section):
    encoder_dir: Path | None = None
