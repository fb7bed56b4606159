"""What a run may still spend, and how long each job may take."""

import math
from dataclasses import dataclass, field

from qtabq.errors import BudgetError
from qtabq.hardware.ibm.journal import FAILED, Journal, JournalEntry, Ledger
from qtabq.hardware.ibm.service import Backend

_LONGEST_JOB = 3 * 3600  # IBM's own limit, in QPU seconds


@dataclass(eq=False)
class Budget:
    """The most that a run may spend, in QPU `seconds`, in resource `units` or in both.

    IBM stops a job by its seconds and publishes no rate, so units are kept as seconds at the
    dearest rate in the bills for `backend`: the run's own, and those in `earlier` ledgers.
    `planned` has the price of each circuit's coming calls.
    """

    seconds: float | None
    units: float | None
    journal: Journal
    backend: Backend
    earlier: list[Ledger]
    planned: dict[str, float] = field(default_factory=dict)

    def left(self, ledger: Ledger, wanted: float) -> float:
        """Return the seconds that no entry claims. IBM is asked only if that could matter."""
        if self.units is not None or self._unclaimed(ledger, ledger.entries) < wanted:
            self.backend.service.settle(self.journal, ledger)
        return self._unclaimed(ledger, ledger.entries)

    def afford(self, price: float, left: float, why: str = "") -> None:
        if price > left:
            named = {"max_qpu_seconds": self.seconds, "max_resource_units": self.units}
            limits = " and ".join(f"{k}={v:g}" for k, v in named.items() if v is not None)
            scope = f"of its {self.seconds:g} left" if self.units is None else f"left by {limits}"
            cure = " and ".join(name for name, limit in named.items() if limit is not None)
            if self.seconds is not None and self.units is None:
                cure += f" to at least {math.ceil(self.seconds + price - left)}"
            raise BudgetError(
                f"This needs about {price:g} QPU seconds, and run {self.journal.run!r} has "
                f"{max(left, 0):g} {scope}; unfinished jobs count at their limit. {why}"
                f"Raise {cure}, or ask for fewer shots or steps."
            )

    def plan(self, prices: dict[str, float], in_session: float) -> None:
        """Refuse a plan that cannot finish. `in_session` is what an open Session has not used.

        Whether journalled jobs are part of the plan shows only as its requests arrive. So they
        are credited here, and the rest of the plan is priced before the first new job is sent.
        """
        price = sum(prices.values())
        with self.journal.edit() as ledger:
            sent = [e for e in ledger.entries if e.status not in (*FAILED, "NOT_SENT")]
            credit = sum(
                min(own, sum(entry.price for entry in sent if entry.template == template))
                for template, own in prices.items()
            )
            if price > credit:
                left = self.left(ledger, price - credit) + in_session
                if credit:  # unfinished jobs may be the plan's own
                    left = self._unclaimed(ledger, [e for e in ledger.entries if e.usage])
                self.afford(price - credit, left)
        for template, own in prices.items():
            self.planned.pop(template, None)
            if credit:
                self.planned[template] = price  # its own calls, and all that follow them
            price -= own

    def _unclaimed(self, ledger: Ledger, entries: list[JournalEntry]) -> float:
        """Return the seconds that the tighter of the two limits leaves after `entries`."""
        left = math.inf if self.seconds is None else self.seconds - sum(e.charge for e in entries)
        if self.units is None:
            return left
        where = self.backend.instance_details["crn"], self.backend.name
        if rates := [rate for each in (ledger, *self.earlier) for rate in each.rates(*where)]:
            rate = max(rates)
            spent = sum(e.resource_units or e.charge * rate for e in entries if not e.in_session)
            return min(left, (self.units - spent) / rate)
        if self.seconds is None:
            raise BudgetError(
                f"IBM publishes no rate between resource units and QPU seconds, and no journal "
                f"has a bill for {self.backend.name} to take it from, so nothing was sent. Call "
                "device.dry_run(...) first, which is free. If your plan has no dry runs, give "
                "max_qpu_seconds too: it alone bounds the run until its first bill."
            )
        return left


def wanted_limit(price: int, earlier: JournalEntry | None) -> int:
    """Allow a job twice its price, or twice as long as an earlier attempt that was paid for."""
    limit = 2 * price
    if earlier is not None:
        limit = max(limit, earlier.limit * (1 if earlier.usage == 0 else 2))
    return min(limit, _LONGEST_JOB)


def share_out(entries: list[JournalEntry], seconds: float) -> None:
    """Lower the entries' limits, in proportion to their prices, until they fit in `seconds`."""
    price = sum(entry.price for entry in entries)
    for entry in entries:
        entry.limit = max(entry.price, min(entry.limit, int(seconds * entry.price / price)))
