"""Roo Code, a fork of Cline."""

from dataclasses import replace

from proxy.clients.client import starts
from proxy.clients.known import cline

CLIENT = replace(
    cline.CLIENT,
    name="roo-code",
    settings=lambda to: cline.form("Roo Code", to),
    user_agents=("roocode", "roo-code"),
    own_prompts=starts("You are Roo,"),
    lends=(),
)
