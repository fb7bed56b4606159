"""Batch and Session modes. A Session is billed by the clock, so it has its own ledger entry.

A Session's `max_time` ends its waiting, but jobs that are running then go on, and are billed. So
its entry claims `max_time` and a *reserve*, and its unfinished jobs' limits stay within that.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from qtabq.errors import JobError
from qtabq.hardware.ibm.budget import Budget
from qtabq.hardware.ibm.journal import FINAL, JournalEntry, Ledger
from qtabq.hardware.ibm.service import attempts, deadline_in, reaching, session_bill

MODES = ("job", "batch", "session")

_LONGEST_SESSION = 8 * 3600  # IBM's own limit
_JOB_GAP = 60  # seconds allowed for a job to be sent and compiled, and for a bill to be reported
_RESERVE_SHARE = 0.25  # of a held Session's seconds, so that later, larger calls fit it too


class GroupEndedError(JobError):
    """A Batch or Session ended before a job could run. The job cost nothing."""


class ExecutionMode:
    """The Batch or Session that a run's next job joins. It is opened by the first new job."""

    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.group: Any = None
        self._holds: list[bool] = []  # for each block that is open, whether it spans many calls
        self._alive: FileLock | None = None
        self._limit = self._reserve = 0
        self._tags: set[str] = set()

    def __reduce__(self) -> tuple:
        return ExecutionMode, (self.mode,)

    @contextmanager
    def held_open(self, *, for_many_calls: bool) -> Iterator[None]:
        self._holds.append(for_many_calls)
        try:
            yield
        finally:
            self._holds.remove(for_many_calls)
            if not self._holds:
                self._close()

    def has_ended(self, group: Any) -> bool:
        """Say whether a Batch or Session takes no more jobs."""
        details = self._details(group)
        return not details["accepting_jobs"] or details["state"] == "closed"

    def unused_seconds(self) -> float:
        """Return what an open Session claims in the ledger and has not used."""
        if self._alive is None:
            return 0.0
        return max(self._limit - (session_bill(self._details(self.group)).qpu_seconds or 0), 0)

    def unfinished(self, ledger: Ledger) -> list[JournalEntry]:
        return [e for e in ledger.entries if e.tag in self._tags and e.status not in FINAL]

    def leave_unless_it_takes(self, price: int, ledger: Ledger) -> None:
        """Close a group that has expired, or a Session whose reserve is too small for `price`."""
        group, in_session = self.group, self._alive is not None
        if group and (self.has_ended(group) or (in_session and self._room(ledger) < price)):
            self._close()
            # Until its bill is known, a Session claims the seconds that the next one needs.
            for _ in attempts(deadline_in(self._reserve + _JOB_GAP)) if in_session else ():
                if self._details(group)["state"] == "closed":
                    break

    def join(
        self, backend: Any, jobs: list[JournalEntry], left: float, budget: Budget, ledger: Ledger
    ) -> float:
        """Open a group if need be, and return the seconds that the limits of `jobs` may take."""
        from qiskit_ibm_runtime import Batch

        if self.group is None and self.mode != "job":
            with reaching(f"open a {self.mode} on {backend.name}"):
                if self.mode == "batch":
                    self.group = Batch(backend)
                else:
                    self._open_session(backend, jobs, left, budget, ledger)
        if self.mode != "session":
            return left
        if (room := self._room(ledger)) < sum(job.price for job in jobs):
            raise GroupEndedError("Another thread filled the Session. Make the same call again.")
        self._tags.update(job.tag for job in jobs)
        return room

    def _open_session(
        self, backend: Any, jobs: list[JournalEntry], left: float, budget: Budget, ledger: Ledger
    ) -> None:
        from qiskit_ibm_runtime import Session

        price, wanted = sum(job.price for job in jobs), sum(job.limit for job in jobs)
        why = "A Session needs twice a call's price to be safe, and mode='batch' does not. "
        budget.afford(2 * price, left, why)
        held = any(self._holds)
        reserve = int(min(max(wanted, held * _RESERVE_SHARE * left), left / 2))
        needed = left if held else reserve + _JOB_GAP * len(jobs)
        max_time = int(min(needed, left - reserve, _LONGEST_SESSION))
        entry = JournalEntry(backend.name, jobs[0].instance, jobs[0].account, kind="session")
        entry.limit = max_time + reserve
        ledger.entries.append(entry)
        budget.journal.write(ledger)
        self.group = Session(backend, max_time=max_time)
        entry.job_id, entry.status = self.group.session_id, "RUNNING"
        self._limit, self._reserve, self._tags = entry.limit, reserve, set()
        self._alive = budget.journal.lock(entry.tag)  # tells other processes that it is in use
        self._alive.acquire()

    def _room(self, ledger: Ledger) -> int:
        return self._reserve - sum(entry.limit for entry in self.unfinished(ledger))

    def _details(self, group: Any) -> dict[str, Any]:
        with reaching(f"look up {self.mode} {group.session_id}"):
            return group.details()

    def _close(self) -> None:
        """Accept no more jobs. Those already sent still run."""
        group, alive, self.group, self._alive = self.group, self._alive, None, None
        if alive:
            alive.release()
        if group:
            with reaching(f"close {self.mode} {group.session_id}"):
                group.close()
