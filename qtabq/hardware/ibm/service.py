"""Ask IBM's service about journalled jobs, and wait for it. Connections are never copied."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

from qiskit.exceptions import QiskitError

from qtabq.errors import JobError
from qtabq.hardware.ibm.journal import FINAL, Journal, JournalEntry, Ledger, is_held
from qtabq.hardware.pricing import Bill

_LONGEST_PAUSE = 15.0  # seconds; a queue takes hours, so more frequent news gains nothing
_MOST_TWINS = 20  # one page of jobs; the client repeats a submission five times at the most
_PREFERENCE = ("DONE", "RUNNING", "QUEUED", "INITIALIZING", "ERROR", "CANCELLED")


def deadline_in(seconds: float | None) -> float:
    return time.monotonic() + (math.inf if seconds is None else seconds)


# Pauses start short, for a job that ends at once, and grow by a tenth of the time waited, so
# news is at most that late.
def attempts(deadline: float, least_pause: float = 0.2) -> Iterator[None]:
    """Yield at once, and again after each pause until the deadline. Pauses grow with the wait."""
    began = time.monotonic()
    yield
    while (now := time.monotonic()) < deadline:
        time.sleep(min(least_pause + (now - began) / 10, _LONGEST_PAUSE, deadline - now))
        yield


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


def has_status(error: BaseException | None, status: int) -> bool:
    """Say whether IBM gave this HTTP status. The client keeps it only on an earlier error."""
    while error is not None and getattr(error, "status_code", None) != status:
        error = error.__context__
    return error is not None


def instances_named(connection: Any, instance: str) -> list[dict[str, Any]]:
    return [each for each in connection.instances() if instance in (each["name"], each["crn"])]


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
                self.adopt(connection, account, instance)
        return self.connections[account, instance]

    def adopt(self, connection: Any, account: str | None, instance: str) -> None:
        """Use a connection for `instance`, and for its CRN, which is what the journal keeps."""
        self.connections[account, instance] = connection
        if len(found := instances_named(connection, instance)) == 1:
            self.connections[account, found[0]["crn"]] = connection

    def jobs(self, entry: JournalEntry) -> list[Any]:
        """Find an entry's jobs by tag, as the id may never have arrived, and there may be twins.

        Older journals have the instance's name, which several instances can share.
        """
        connection = self.connect(entry.account, entry.instance)
        with reaching(f"look up job {entry.job_id or entry.tag}"):
            return [
                job
                for each in instances_named(connection, entry.instance)
                for job in _tagged(connection, each["crn"], entry.tag)
            ]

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

    def refresh(self, journal: Journal, entry: JournalEntry, *, as_sender: bool = False) -> None:
        """Update an entry's id, status and usage. The caller holds the ledger's lock."""
        on_its_way = entry.kind == "job" and entry.status == "SENDING" and not as_sender
        if on_its_way and is_held(journal.sending_lock(entry.request)):
            return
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

        jobs = self.jobs(entry)
        if entry.job_id and entry.job_id not in [job.job_id() for job in jobs]:
            with suppress(RuntimeJobNotFound):
                jobs.append(self.job(entry))
        if not jobs and entry.job_id:
            entry.status, entry.usage = "ERROR", entry.usage or entry.limit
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
        entry.job_id, entry.status = kept.job_id(), status[kept]
        entry.usage = entry.resource_units = None
        if entry.status in FINAL:
            entry.message = (kept.error_message() or "").strip()
            entry.usage, entry.resource_units = Bill.total(map(job_bill, jobs))

    def _refresh_session(self, journal: Journal, entry: JournalEntry) -> None:
        if entry.job_id is None:  # no job can have joined it, so it never started
            entry.status, entry.usage = "NOT_SENT", 0.0
            return
        session = self.session(entry)
        if not is_held(journal.lock(entry.tag)) and session.details()["accepting_jobs"]:
            session.close()  # its owner has died
        details = session.details()
        if details["state"] == "closed":
            entry.status = "DONE"
            entry.usage, entry.resource_units = session_bill(details)


@dataclass(eq=False)
class Backend:
    """One of IBM's backends, as one instance reaches it. It is loaded when first needed."""

    name: str
    instance: str
    account: str | None
    fractional: bool
    service: Service = field(default_factory=Service)

    def __reduce__(self) -> tuple:
        return Backend, (self.name, self.instance, self.account, self.fractional)

    @cached_property
    def instance_details(self) -> dict[str, Any]:
        """The instance's "crn" and "plan"."""
        found = instances_named(self.service.connect(self.account, self.instance), self.instance)
        if len(found) != 1:
            raise ValueError(
                f"{len(found)} instances are named {self.instance!r}, so it is not clear who pays. "
                f"Pass one of their CRNs as instance=: {', '.join(each['crn'] for each in found)}."
            )
        return found[0]

    @cached_property
    def live(self) -> Any:
        """The client's `IBMBackend`."""
        crn = self.instance_details["crn"]
        with reaching(f"load {self.name}"):
            return self.service.connect(self.account, crn).backend(self.name, crn, self.fractional)

    def describe_limit(self) -> str:
        """Return what IBM says of the instance's own usage limit."""
        connection = self.service.connect(self.account, self.instance_details["crn"])
        with reaching("look up the instance's usage"):
            usage = connection.usage()
        used, limit = usage.get("usage_consumed_ru"), usage.get("usage_limit_ru")
        parts = [f"It has used {used:g} of {limit:g} resource units."] if used and limit else []
        if renewal := usage.get("time_available_at"):
            parts.append(f"More becomes available at {renewal}.")
        return " ".join(parts)

    def refreshed(self) -> Any:
        """Return `live` with the present calibration; the client keeps the first that it saw."""
        with reaching(f"load the calibration of {self.name}"):
            if "live" in vars(self):
                self.live.refresh()
            _ = self.live.target
        return self.live


def job_bill(job: Any) -> Bill:
    """Return a job's usage, which is unknown for as long as IBM may still change it."""
    usage = job.metrics().get("usage") or {}
    if usage.get("status", "pending") == "pending":
        return Bill(None, None)
    return _bill(usage, usage.get("qpu_charge_time_seconds"))


def session_bill(details: dict[str, Any]) -> Bill:
    """Return what a Session has used so far."""
    if not details["started_at"]:
        return Bill(0.0, 0.0)
    return _bill(details.get("usage") or {}, details.get("usage_time"))


def _bill(usage: dict[str, Any], seconds: float | None) -> Bill:
    """`seconds` is from a field that IBM will remove. The bill's metrics have them too."""
    if seconds is None and usage.get("details"):
        seconds = sum(detail["metric"]["value"] for detail in usage["details"])
    return Bill.total([Bill(seconds, usage.get("value"))])


def _tagged(connection: Any, crn: str, tag: str) -> list[Any]:
    if not version("qiskit-ibm-runtime").startswith("0.52."):
        return connection.jobs(_MOST_TWINS, instance=crn, job_tags=[tag], descending=False)
    # In those releases `jobs` never ends if the service counts a job that it does not list.
    connection._get_or_create_cloud_client(crn)
    page = connection._get_api_client(crn).jobs_get(_MOST_TWINS, job_tags=[tag], descending=False)
    return [connection._decode_job(job) for job in page["jobs"]]


def _cancel(job: Any) -> None:
    from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError

    with suppress(RuntimeInvalidStateError):  # it finished first
        job.cancel()
