"""Whether each arm got the same from the plumbing: its cache, and all that the client sent."""

from collections import Counter
from collections.abc import Sequence

from analysis.report.estimates import tidy
from analysis.report.model import ArmReport, Check
from analysis.trial import SessionOutcome
from proxy.fitting.losses import loss_kind

CACHE_GAP = 25  # points; sessions of different lengths give smaller gaps
LOSS_GAP = 0.02  # of an arm's sessions
LEAST_REQUESTS = 10
_CURE = "`netlift check --client NAME` shows the cure."


def cache_hit_rate(sessions: Sequence[SessionOutcome]) -> float | None:
    """Some servers state the cached tokens only when there are any."""
    reads = [session.cached_tokens for session in sessions if session.cached_tokens is not None]
    prompts = sum(session.prompt_tokens for session in sessions)
    return tidy(100 * sum(reads) / prompts) if reads and prompts else None


def losses_by_kind(sessions: Sequence[SessionOutcome]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for names, times in Counter(session.translation_losses for session in sessions).items():
        counts.update({kind: times for name in names if (kind := loss_kind(name))})
    return dict(counts.most_common())


def delivery_checks(arms: Sequence[ArmReport]) -> list[Check]:
    used = [arm for arm in arms if arm.sessions]
    return [*_caching(used), *_losses(used), *_repaired(used)]


def _caching(arms: Sequence[ArmReport]) -> list[Check]:
    rates = {
        arm.name: arm.delivery.cache_hit_rate
        for arm in arms
        if arm.sessions * (arm.behaviour.mean_turns or 0) >= LEAST_REQUESTS
    }
    if all(rate is None for rate in rates.values()):
        return []
    listed = ", ".join(
        f"{name} not reported" if rate is None else f"{name} {rate:.0f}%"
        for name, rate in rates.items()
    )
    known = [rate or 0 for rate in rates.values()]
    uneven = max(known) - min(known) > CACHE_GAP
    message = f"Input tokens read from the prompt cache: {listed}."
    check = Check(code="cache_hit_rate", label="Prompt cache", status="ok", message=message)
    if uneven:
        check.status = "warning"
        check.message += f" Cost and latency then compare caching as well as models. {_CURE}"
    return [check]


def _losses(arms: Sequence[ArmReport]) -> list[Check]:
    uneven = []
    for kind in dict.fromkeys(kind for arm in arms for kind in arm.delivery.losses):
        counts = {arm.name: arm.delivery.losses.get(kind, 0) for arm in arms}
        shares = [counts[arm.name] / arm.sessions for arm in arms]
        # Where every arm bears it, the share also follows how often the client sends such a thing.
        if max(shares) - min(shares) > max(LOSS_GAP, min(shares)):
            uneven.append(f"{kind} ({', '.join(f'{a} {n:,}' for a, n in counts.items())})")
    if not uneven:
        return []
    message = (
        "The arms did not all get what the client sent. Sessions that went without "
        f"{'; '.join(uneven)}. That may count against those arms. {_CURE}"
    )
    return [
        Check(code="unequal_losses", label="Lost on the way", status="warning", message=message)
    ]


def _repaired(arms: Sequence[ArmReport]) -> list[Check]:
    if not any(arm.delivery.repaired_refusals for arm in arms):
        return []
    counts = ", ".join(f"{arm.name} {arm.delivery.repaired_refusals:,}" for arm in arms)
    message = f"Refusals that the client repaired unseen, which count against no arm: {counts}."
    return [
        Check(code="repaired_refusals", label="Repaired refusals", status="ok", message=message)
    ]
