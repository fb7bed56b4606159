"""A run's QPU seconds: what is left, and how long each job may take."""

from dataclasses import dataclass, field

from qtabq.errors import BudgetError
from qtabq.hardware.ibm.journal import FAILED, Journal, JournalEntry, Ledger
from qtabq.hardware.ibm.service import Service

_LONGEST_JOB = 3 * 3600  # IBM's own limit, in QPU seconds


@dataclass(eq=False)
class Budget:
    """The most that a run may spend. `planned` has the price of each circuit's coming calls."""

    seconds: float
    journal: Journal
    planned: dict[str, float] = field(default_factory=dict)

    def left(self, ledger: Ledger, service: Service, wanted: float) -> float:
        """Return the seconds that no entry claims. IBM is asked only if that could matter."""
        if self.seconds - ledger.spent < wanted:
            service.settle(self.journal, ledger)
        return self.seconds - ledger.spent

    def afford(self, price: float, left: float, why: str = "") -> None:
        if price > left:
            raise BudgetError(
                f"This needs about {price:g} QPU seconds, and run {self.journal.run!r} has "
                f"{max(left, 0):g} of its {self.seconds:g} left; unfinished jobs count at their "
                f"limit. {why}Raise max_qpu_seconds, or ask for fewer shots or steps."
            )

    def plan(self, template: str, price: float, service: Service, in_session: float) -> None:
        """Refuse a plan that cannot finish. `in_session` is what an open Session has not used.

        Whether journalled jobs are part of the plan shows only as its requests arrive. So they
        are credited here, and the rest of the plan is priced before the first new job is sent.
        """
        self.planned.pop(template, None)
        with self.journal.edit() as ledger:
            own = [e for e in ledger.entries if e.template == template and e.status not in FAILED]
            credit = sum(entry.price for entry in own if entry.status != "NOT_SENT")
            if price > credit:
                left = self.left(ledger, service, price - credit) + in_session
                if credit:  # unfinished jobs may be the plan's own
                    left = self.seconds - sum(e.charge for e in ledger.entries if e.usage)
                self.afford(price - credit, left)
        if credit:
            self.planned[template] = price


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
