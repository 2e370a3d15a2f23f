"""What each arm has cost: every request that it served, in any session, at today's prices."""

import time
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, func, select

from analysis.cost import has_off_peak, turn_cost
from analysis.monitor.findings import Alert, Breach, Findings
from proxy.config import Config
from proxy.errors import NetliftError
from proxy.protocols.turn import Usage
from proxy.store.log import Log
from proxy.store.records import first_turn_id_at
from proxy.store.schema import TABLES

MOST_UNPRICED = 0.1  # of an arm's replies, before its cap is called unreliable
_WRITE_BEHIND = 3600  # seconds that a finished turn may wait for the log

_QUARTER_HOUR = 900
_COUNTS = [name for name in Usage.__struct_fields__ if name != "service_tier"]
_turns = TABLES["turns"].c


class Spent(NamedTuple):
    dollars: float = 0
    priced: int = 0  # requests
    unpriced: int = 0  # whole replies whose usage or price is unknown

    def plus(self, other: "Spent") -> "Spent":
        return Spent(
            self.dollars + other.dollars, self.priced + other.priced, self.unpriced + other.unpriced
        )


class Ledger:
    """Remembers the sum over old turns, so that a round reads only the last few hours."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._settled: dict[object, tuple[int, Spent]] = {}

    def spent(self, config: Config, experiment: str, name: str, now: float) -> Spent:
        arm = config.experiments[experiment].arms[name]
        vendor = config.upstreams[arm.upstream].vendor_name()

        def total(*conditions: ColumnElement[bool]) -> Spent:
            query = _alike_requests(hourly=arm.price is None and has_off_peak(arm.model, vendor))
            query = query.where(_turns.experiment == experiment, _turns.arm == name, *conditions)
            dollars, priced, unpriced = 0.0, 0, 0
            with self._log.transaction() as connection:
                groups: Sequence[Any] = connection.execute(query).all()
                for count, complete, at, tier, *sums in groups:
                    means: Any = (None if total is None else int(total) / count for total in sums)
                    usage = Usage(**dict(zip(_COUNTS, means, strict=True)), service_tier=tier)
                    cost = turn_cost(usage, arm.model, vendor, arm.price, at)
                    dollars += count * (cost or 0)
                    priced += count * (cost is not None)
                    unpriced += complete * (cost is None)
            return Spent(dollars, priced, unpriced)

        key = (experiment, name, vendor, arm.price)
        start, settled = self._settled.get(key, (0, Spent()))
        # A turn's id is from its start, and it is written only at its end.
        in_flight = config.server.turn_timeout.total_seconds() + _WRITE_BEHIND
        end = max(start, first_turn_id_at(now - in_flight))
        settled = settled.plus(total(_turns.id >= start, _turns.id < end))
        self._settled[key] = end, settled
        return settled.plus(total(_turns.id >= end))


def _alike_requests(*, hourly: bool) -> Select[Any]:
    """Groups within which every token has one rate, so that their mean request prices them all."""
    kinds = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    prompt = reduce(add, (func.coalesce(_turns[kind], 0) for kind in kinds))
    known = _turns.input_tokens.is_not(None) & _turns.output_tokens.is_not(None)
    # Rates change at round lengths. Vendors differ on the length itself, so that stands apart.
    on_edge = (prompt % 1000 == 0) | (prompt % 1024 == 0)
    alike = [known, _turns.service_tier, prompt // 1000, prompt // 1024, case((on_edge, prompt))]
    alike += [_turns.id // first_turn_id_at(_QUARTER_HOUR)] * hourly
    return select(
        func.count(),
        func.count(case((_turns.ending == "complete", 1))),
        func.max(_turns.started_at),
        _turns.service_tier,
        *(func.sum(_turns[name]) for name in _COUNTS),
    ).group_by(*alike)


def check_spending(arm: str, spent: Spent, cap: float) -> Findings:
    if spent.dollars >= cap:
        text = f"arm {arm} has spent {dollars(spent.dollars)}, past its cap of {dollars(cap)}"
        return Findings(breaches=[Breach(Alert("spending_cap", arm, cap, text))])
    replies = spent.priced + spent.unpriced
    if spent.unpriced > MOST_UNPRICED * max(replies, 10):
        text = (
            f"the spending cap of arm {arm} cannot be kept: the cost of {spent.unpriced:,} of its "
            f"{replies:,} replies is unknown. Give the arm a price, and check that its upstream "
            "reports usage"
        )
        return Findings(alerts=[Alert("unpriced", arm, 0, text)])
    return Findings()


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.2g}"


def refuse_if_overspent(config: Config, experiment: str, name: str) -> None:
    """The monitor would pause the arm again at once."""
    arm = config.experiments[experiment].arms.get(name)
    if arm is None or arm.spending_cap is None or not config.experiments[experiment].guardrails:
        return
    with Log(config.storage.url) as log:
        spent = Ledger(log).spent(config, experiment, name, time.time())
    if spent.dollars >= arm.spending_cap:
        raise NetliftError(
            f"{name!r} has spent {dollars(spent.dollars)}, past its cap of "
            f"{dollars(arm.spending_cap)}; raise or remove its spending_cap first"
        )
