"""How a running experiment is watched."""

from proxy.config.base import Section


class Monitor(Section):
    enabled: bool = False


class Guardrails(Section):
    """The keys of an experiment that let the monitor change its allocation."""
