"""Find out which model really works better for your agents, from real use."""

from netlift.api import report
from proxy.errors import NetliftError

__all__ = ["NetliftError", "report"]
