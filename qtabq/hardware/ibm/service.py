"""Ask IBM's service about journalled jobs. Connections live here and are never copied."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import Timeout
from qiskit.exceptions import QiskitError

from qtabq.hardware.errors import JobError
from qtabq.hardware.ibm.journal import FINAL, Journal, JournalEntry, Ledger

_PREFERENCE = ("DONE", "RUNNING", "QUEUED", "INITIALIZING", "ERROR", "CANCELLED")


@contextmanager
def reaching(what: str) -> Iterator[None]:
    """Turn the client's many errors into one that says what to do next."""
    try:
        yield
    except (QiskitError, OSError) as error:
        raise JobError(
            f"Could not {what}: {error}\nCheck your connection and saved IBM account, then make "
            "the same call again with the same run name. Nothing is paid for twice."
        ) from error


def crn_of(connection: Any, instance: str) -> str | None:
    known = connection.instances()
    return next((each["crn"] for each in known if instance in (each["name"], each["crn"])), None)


class Service:
    """Connections by saved account and instance, opened when first needed."""

    def __init__(self) -> None:
        self.connections: dict[tuple[str | None, str], Any] = {}

    def __reduce__(self) -> tuple:
        return Service, ()

    def connect(self, account: str | None, instance: str) -> Any:
        if (account, instance) not in self.connections:
            from qiskit_ibm_runtime import QiskitRuntimeService

            with reaching("connect to IBM Quantum"):
                connection = QiskitRuntimeService(name=account, instance=instance)
            self.connections[account, instance] = connection
        return self.connections[account, instance]

    def job(self, entry: JournalEntry) -> Any:
        return self.connect(entry.account, entry.instance).job(entry.job_id)

    def session(self, entry: JournalEntry) -> Any:
        from qiskit_ibm_runtime import Session

        return Session.from_id(entry.job_id, self.connect(entry.account, entry.instance))

    def settle(self, journal: Journal, ledger: Ledger) -> None:
        """Bring every entry whose cost is still open up to date."""
        for entry in ledger.entries:
            if entry.usage is None:
                self.refresh(journal, entry)

    def refresh(self, journal: Journal, entry: JournalEntry) -> None:
        """Update an entry's id, status and usage. The caller holds the ledger's lock."""
        with reaching(f"look up {entry.kind} {entry.job_id or entry.tag}"):
            if entry.kind == "session":
                self._refresh_session(journal, entry)
            else:
                self._refresh_job(entry)

    def cancel(self, entry: JournalEntry) -> None:
        with reaching(f"cancel {entry.kind} {entry.job_id}"):
            _cancel(self.session(entry) if entry.kind == "session" else self.job(entry))

    def _refresh_job(self, entry: JournalEntry) -> None:
        from qiskit_ibm_runtime.exceptions import RuntimeJobNotFound

        # By tag, since the id may never have arrived, and the client re-sends after a 5xx.
        connection = self.connect(entry.account, entry.instance)
        crn = crn_of(connection, entry.instance)
        jobs = connection.jobs(job_tags=[entry.tag], instance=crn, limit=None, descending=False)
        if entry.job_id and entry.job_id not in [job.job_id() for job in jobs]:
            with suppress(RuntimeJobNotFound):
                jobs.append(self.job(entry))
        if not jobs and entry.job_id:
            entry.status, entry.usage = "ERROR", entry.usage or entry.price
            entry.message = "the service no longer has it"
            return
        if not jobs:
            entry.status, entry.usage = "NOT_SENT", 0.0
            return
        status = {job: job.status() for job in jobs}
        rank = {name: index for index, name in enumerate(_PREFERENCE)}
        kept = min(jobs, key=lambda job: rank.get(status[job], rank["INITIALIZING"]))
        for twin in jobs:
            if twin is not kept and status[twin] not in FINAL:
                _cancel(twin)
        entry.job_id, entry.status, entry.usage = kept.job_id(), status[kept], None
        if entry.status in FINAL:
            entry.message = (kept.error_message() or "").strip()
            usages = [job.metrics().get("usage", {}) for job in jobs]
            if all(usage.get("status", "pending") != "pending" for usage in usages):
                entry.usage = float(sum(u.get("qpu_charge_time_seconds") or 0 for u in usages))

    def _refresh_session(self, journal: Journal, entry: JournalEntry) -> None:
        if entry.job_id is None:  # no job can have joined it, so it never started
            entry.status, entry.usage = "NOT_SENT", 0.0
            return
        session = self.session(entry)
        with suppress(Timeout), journal.lock(entry.tag).acquire(timeout=0):
            if session.details()["accepting_jobs"]:  # its owner has died
                session.close()
        details = session.details()
        if details["state"] == "closed":
            entry.status, entry.usage = "DONE", float(details["usage_time"] or 0)


def _cancel(job: Any) -> None:
    from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError

    with suppress(RuntimeInvalidStateError):  # it finished first
        job.cancel()
