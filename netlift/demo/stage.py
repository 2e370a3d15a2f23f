"""Sets up the real proxy for the demo: its config, and its process."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from analysis.report.build import SIMULATED_MODEL
from netlift.children import child_command
from netlift.demo.models import MODELS
from netlift.demo.traffic import MODEL_ALIAS
from proxy.errors import NetliftError

FOLLOW_UP_S = 10

_HEAD = """\
# Written by `netlift demo`. The models, their prices and the users are all simulated.

[server]
port = 0  # any free one

[upstreams.simulated]
base_url = "http://127.0.0.1:{port}/v1"  # answers only while the demo runs

[experiments.simulated]
models = ["{alias}"]
control = "{control}"
follow_up = "{follow_up}s"  # a simulated session is over in a moment
"""
_ARM = """
[experiments.simulated.arms.{model.name}]
upstream = "simulated"
model = "{prefix}{model.name}"
family = "{model.family}"
open_weight = {open_weight}
price = {{ input = {model.price[0]}, output = {model.price[1]} }}
"""


def write_config(folder: Path, models_port: int) -> Path:
    head = _HEAD.format(
        port=models_port, alias=MODEL_ALIAS, control=MODELS[0].name, follow_up=FOLLOW_UP_S
    )
    arms = (
        _ARM.format(model=model, prefix=SIMULATED_MODEL, open_weight=str(model.open_weight).lower())
        for model in MODELS
    )
    path = folder / "netlift.toml"
    path.write_text(head + "".join(arms), encoding="utf-8")
    return path


@contextmanager
def serving(config: Path) -> Iterator[str]:
    """Run `netlift serve`, and yield its base URL. It has flushed its log when this ends."""
    output = config.with_name("serve.log")
    command = child_command("serve")
    with (
        output.open("wb") as file,
        # In a session of its own, so that Ctrl-C reaches it once, through us.
        subprocess.Popen(
            [*command, "--config", str(config)],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
        ) as process,
    ):
        try:
            while not (found := re.search(rb"listening on (\S+)", said := output.read_bytes())):
                if process.poll() is not None:
                    cause = said.decode(errors="replace").strip()
                    raise NetliftError(f"the demo's proxy did not start: {cause}")
                time.sleep(0.05)
            yield found[1].decode()
        finally:
            process.communicate()  # closes its input, which is its cue to stop
