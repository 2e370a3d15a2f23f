"""The upstream's side: a chat request in its words, and its reply as chat deltas."""

import proxy.translate.offline  # noqa: F401
