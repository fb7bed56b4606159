"""Batch and Session modes. A Session is billed by the clock, so it has its own ledger entry."""

from typing import Any

from filelock import FileLock

from qtabq.hardware.ibm.journal import Journal, JournalEntry, Ledger
from qtabq.hardware.ibm.service import reaching

MODES = ("job", "batch", "session")


class Grouping:
    """The Batch or Session that a run's next job joins. It is opened by the first new job."""

    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.held = False
        self.group: Any = None
        self._alive: FileLock | None = None
        self._limit = 0

    def __reduce__(self) -> tuple:
        return Grouping, (self.mode,)

    def seconds_left(self) -> float | None:
        """Return what is left of an open Session's time, or None if there is none."""
        if self._alive is None:
            return None
        with reaching(f"look up session {self.group.session_id}"):
            return self._limit - (self.group.usage() or 0)

    def join(self, backend: Any, journal: Journal, ledger: Ledger, entry: JournalEntry) -> Any:
        """Return the Sampler's `mode`; `entry` describes the Session, if one must be opened."""
        from qiskit_ibm_runtime import Batch, Session

        if self.group is None and self.mode == "batch":
            self.group = Batch(backend)
        elif self.group is None and self.mode == "session":
            ledger.entries.append(entry)
            journal.write(ledger)
            self.group = Session(backend, max_time=entry.limit)
            entry.job_id, entry.status, self._limit = self.group.session_id, "RUNNING", entry.limit
            self._alive = journal.lock(entry.tag)  # tells other processes that it is in use
            self._alive.acquire()
        return self.group or backend

    def close(self) -> None:
        """Accept no more jobs. Those already sent still run."""
        group, alive, self.group, self._alive = self.group, self._alive, None, None
        if alive:
            alive.release()
        if group:
            with reaching(f"close {self.mode} {group.session_id}"):
                group.close()
