"""How a session's requests were served, and what they cost."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct, structs

from analysis.cost import turn_cost
from analysis.signals.turns import CountedTurns
from analysis.trial import SessionOutcome
from proxy.config import Arm, Config, Price
from proxy.protocols.turn import Usage
from proxy.store.epochs import Epoch
from proxy.store.records import Turn


class BilledRequest(Struct, array_like=True, gc=False):
    """Kept for each request, since a rate depends on its length, its tier and its hour."""

    arm: str | None
    model: str  # what prices it where no arm does, as in imported history
    started_at: float
    usage: Usage
    stated_cost: float | None = None


class ArmPrice(NamedTuple):
    model: str
    vendor: str | None
    price: Price | None


def arm_prices(config: Config, experiment: str, latest: Epoch | None) -> dict[str, ArmPrice]:
    """By arm. The log remembers the arms that have left the config."""
    logged = latest.arms.definitions if latest else {}
    arms = {name: Arm.model_validate(definition) for name, definition in logged.items()}
    if experiment in config.experiments:
        arms |= config.experiments[experiment].arms
    vendors = {name: upstream.vendor_name() for name, upstream in config.upstreams.items()}
    return {
        name: ArmPrice(arm.model, vendors.get(arm.upstream), arm.price)
        for name, arm in sorted(arms.items())
    }


def count_requests(outcome: SessionOutcome, counted: CountedTurns) -> None:
    claimed = counted.claimed
    main = [turn for turn in claimed if turn.kind == "main" and turn.id not in counted.repaired]
    requests = _requests(main)
    complete = [turn for turn in main if turn.ending == "complete"]
    outcome.turns = len(requests)
    outcome.failed_requests = sum(attempts[0].failed for attempts in requests)
    outcome.ended_on_failure = bool(main) and main[-1].failed
    outcome.latency_ms = _mean([turn.latency_ms for turn in complete])
    outcome.first_token_ms = _mean([turn.first_byte_ms for turn in complete])

    anchors = {logged.turn.anchor_id for logged in counted.window}
    outcome.lost_turns = not main or not anchors <= counted.logged_ids
    outcome.ambiguous = any(turn.ambiguous for turn in claimed)
    outcome.translated = any(turn.translated for turn in claimed)
    # What a chore goes without, such as a title's effort, costs the person nothing; a search does.
    outcome.translation_losses = tuple(
        name
        for name in _names(turn.dropped for turn in claimed)
        if not name.startswith("effort:") or name in _names(turn.dropped for turn in main)
    )
    outcome.changes = _names(turn.changes for turn in claimed)
    outcome.repaired_refusals = sum(turn.id in counted.repaired for turn in claimed)
    outcome.prompt_tokens, outcome.cached_tokens = _cache_use(claimed)
    outcome.crossed_over = any(turn.arm not in (None, outcome.arm) for turn in claimed)
    outcome.served_models = tuple(sorted({t.served_model for t in complete if t.served_model}))


def _names(lists: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(
        sorted({name.strip() for names in set(lists) if names for name in names.split(",")})
    )


def _cache_use(turns: Sequence[Turn]) -> tuple[int, int | None]:
    reads = [turn.cache_read_tokens for turn in turns if turn.cache_read_tokens is not None]
    others = sum((turn.input_tokens or 0) + (turn.cache_write_tokens or 0) for turn in turns)
    return others + sum(reads), sum(reads) if reads else None


def _requests(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Each request's attempts: a fallback is logged as a second turn, on another arm."""
    requests: list[list[Turn]] = []
    for turn in turns:
        if requests and requests[-1][0].fallback_id == turn.id:
            requests[-1].append(turn)
        else:
            requests.append([turn])
    return requests


def billed_requests(counted: CountedTurns) -> list[BilledRequest]:
    return [
        BilledRequest(
            t.arm, t.served_model or t.requested_model, t.started_at, _usage(t), t.stated_cost
        )
        for t in counted.claimed
    ]


def _usage(turn: Turn) -> Usage:
    usage = turn.usage
    if turn.ending == "complete":
        return usage
    # A reply that broke off seldom reports usage. It must not make its session's cost unknown.
    return structs.replace(
        usage, input_tokens=usage.input_tokens or 0, output_tokens=usage.output_tokens or 0
    )


def session_cost(billed: Sequence[BilledRequest], prices: Mapping[str, ArmPrice]) -> float | None:
    costs = []
    for request in billed:
        model, vendor, price = prices.get(request.arm or "", (request.model, None, None))
        at = request.started_at
        costs.append(request.stated_cost or turn_cost(request.usage, model, vendor, price, at))
    return sum(filter(None, costs), 0.0) if costs and None not in costs else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
