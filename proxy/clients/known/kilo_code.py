"""Kilo Code, a fork of Roo Code."""

from dataclasses import replace

from proxy.clients.client import starts
from proxy.clients.known import cline

CLIENT = replace(
    cline.CLIENT,
    name="kilo-code",
    settings=lambda to: cline.form("Kilo Code", to),
    user_agents=("kilo-code", "kilocode"),
    own_prompts=starts("You are Kilo Code,"),
    lends=(),
)
