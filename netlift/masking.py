"""The masker for commands that store or write out text."""

import os

from proxy.config import Config
from proxy.masking import Masker


def config_masker(config: Config, *, guess: bool = True) -> Masker:
    """It hides those of the upstreams' keys that are set. These commands work without them."""
    names = (upstream.api_key_env for upstream in config.upstreams.values())
    return Masker((os.environ.get(name, "").strip() for name in names if name), guess=guess)
