"""Prometheus metrics, by experiment and by the arm that served."""

import os
from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from proxy.recording.extraction import Extract
from proxy.store.records import Assignment, Turn

_BY_ARM = ("experiment", "arm")
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TOKEN_TYPES = ("input", "cache_read", "cache_write", "output")


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._requests = self._counter("requests", "Model requests, by how they ended.", "ending")
        self._errors = self._counter("errors", "Model requests that the upstream failed.")
        self._tokens = self._counter("tokens", "Tokens, in four disjoint types.", "type")
        self._sessions = self._counter("sessions", "Sessions enrolled.")
        self._commands = self._counter("commands", "Commands with a known result.")
        self._failures = self._counter("command_failures", "Commands that failed.")
        self._latency = self._histogram("latency_seconds", "Time to the end of a reply.")
        self._first_byte = self._histogram("first_byte_seconds", "Time to the start of a reply.")
        self.backlog = self._gauge("log_backlog", "Turns that wait to be written.")
        self.lost_turns = self._gauge("log_lost_turns", "Turns that could not be logged.")
        self.degraded = self._gauge("log_degraded", "Workers that cannot use the database.")

    def count_session(self, assignment: Assignment) -> None:
        _series(self._sessions, assignment.experiment, assignment.arm).inc()

    def observe(self, turn: Turn, found: Extract) -> None:
        arm = (turn.experiment or "", turn.arm or "")
        _series(self._requests, *arm, turn.ending).inc()
        errors = _series(self._errors, *arm)
        if turn.failed:
            errors.inc()
        if turn.ending == "complete":
            _series(self._latency, *arm).observe((turn.latency_ms or 0) / 1000)
            _series(self._first_byte, *arm).observe((turn.first_byte_ms or 0) / 1000)
        for kind in _TOKEN_TYPES:
            if (count := getattr(turn, f"{kind}_tokens") or 0) > 0:
                _series(self._tokens, *arm, kind).inc(count)
        for result, _ in found.results.values():
            if result.is_command and result.failed is not None:
                _series(self._commands, *arm).inc()
                _series(self._failures, *arm).inc(result.failed)

    def exposition(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        all_workers = CollectorRegistry()
        MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
        return generate_latest(all_workers)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"netlift_{name}", meaning, (*_BY_ARM, *labels), registry=self._registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(
            f"netlift_{name}", meaning, _BY_ARM, registry=self._registry, buckets=_SECONDS
        )

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(
            f"netlift_{name}", meaning, registry=self._registry, multiprocess_mode="livesum"
        )


@lru_cache(maxsize=4096)
def _series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)
