"""Turns findings into the next epoch, and into the alerts that tell of it. No I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import structs

from analysis.monitor.findings import Alert, Findings, pause_reason, paused_by
from proxy.store.epochs import Epoch, overridden_epoch


def decide(latest: Epoch, findings: Findings, *, may_pause: bool) -> tuple[Epoch, list[Alert]]:
    """The next epoch, or `latest` itself, and the alerts about all but its pauses."""
    live = {arm for arm, share in latest.arms.probabilities.items() if share}
    alerts, paused = list(findings.alerts), {}
    for alert, spared in findings.breaches:
        if alert.arm not in live:
            continue
        if len(live) == 1:
            spared = "it is the only arm that takes new sessions"
        elif not may_pause:
            spared = "guardrails are off"
        if spared:
            alerts.append(alert._replace(text=f"{alert.text}. It is not paused: {spared}"))
        else:
            live.remove(alert.arm)
            paused[alert.arm] = pause_reason(alert)
    overrides, reason = latest.overrides, "; ".join(paused.values())
    if paused:
        overrides = structs.replace(overrides, paused=overrides.paused | paused)
    elif findings.weights is not None:
        overrides = structs.replace(overrides, weights=findings.weights)
        reason = "adaptive allocation" if findings.weights else "adaptive allocation ended"
    return overridden_epoch(latest, overrides, reason), alerts


def pause_alerts(epochs: Sequence[Epoch]) -> Iterator[Alert]:
    """Read from the epochs, so that a crash between a pause and its alert loses nothing."""
    for before, after in pairwise(epochs):
        for arm, reason in after.overrides.paused.items():
            if arm not in before.overrides.paused and paused_by(reason):
                cause = reason.partition(": ")[2]
                text = f"{cause}. It is paused: it gets no new sessions until `netlift resume`"
                yield Alert("paused", arm, after.number, text)
