"""What each arm has cost: every request that it served, in any session, at today's prices."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from analysis.cost import turn_cost
from analysis.monitor.findings import Alert, Breach, Findings
from proxy.config import Config
from proxy.errors import NetliftError
from proxy.protocols.turn import Usage
from proxy.store.log import Log
from proxy.store.records import first_turn_id_at
from proxy.store.schema import TABLES

MOST_UNPRICED = 0.1  # of an arm's replies, before its cap is called unreliable
_WRITE_BEHIND = 3600  # seconds that a finished turn may wait for the log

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
            usage = (_turns[field] for field in Usage.__struct_fields__)
            query = select(_turns.ending, _turns.started_at, *usage)
            query = query.execution_options(yield_per=10_000)
            query = query.where(_turns.experiment == experiment, _turns.arm == name, *conditions)
            dollars, priced, unpriced = 0.0, 0, 0
            with self._log.transaction() as connection:
                for ending, at, *counts in connection.execute(query):
                    cost = turn_cost(Usage(*counts), arm.model, vendor, arm.price, at)
                    dollars += cost or 0
                    priced += cost is not None
                    unpriced += cost is None and ending == "complete"
            return Spent(dollars, priced, unpriced)

        key = (experiment, name, vendor, arm.price)
        start, settled = self._settled.get(key, (0, Spent()))
        # A turn's id is from its start, and it is written only at its end.
        in_flight = config.server.turn_timeout.total_seconds() + _WRITE_BEHIND
        end = max(start, first_turn_id_at(now - in_flight))
        settled = settled.plus(total(_turns.id >= start, _turns.id < end))
        self._settled[key] = end, settled
        return settled.plus(total(_turns.id >= end))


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
