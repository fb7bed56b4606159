"""A request on IBM's hardware, collected through the journal."""

from dataclasses import dataclass, field

import numpy as np

from qtabq.hardware.errors import JobError
from qtabq.hardware.ibm.journal import FAILED, FINAL, Journal, JournalEntry
from qtabq.hardware.ibm.modes import GroupEndedError
from qtabq.hardware.ibm.service import Service, reaching
from qtabq.hardware.ibm.waiting import attempts, deadline_in
from qtabq.hardware.pricing import Piece
from qtabq.hardware.samplers import read_bits
from qtabq.hardware.shots import Shots

_GROUP_CLOSED = 1217  # IBM's error code for "Session has been closed"


@dataclass(frozen=True)
class RemoteJob:
    """The jobs of one request. `holder` is the Device that asked."""

    journal: Journal = field(repr=False)
    service: Service = field(repr=False)
    request: str = field(repr=False)
    pieces: list[Piece] = field(repr=False)
    holder: str = field(repr=False)

    def __repr__(self) -> str:
        return f"<Job {', '.join(self.job_ids)} of run {self.journal.run!r}>"

    @property
    def job_ids(self) -> tuple[str, ...]:
        return tuple(entry.job_id or entry.tag for entry in self._entries())

    def done(self) -> bool:
        return all(self._look(entry).status in FINAL for entry in self._entries())

    def result(self, *, timeout: float | None = None) -> Shots:
        try:
            return self.collect(timeout)
        except BaseException:
            # The shots never arrived, so asking again is the same request, not a new one.
            with self.journal.edit() as ledger:
                if self.request in ledger.taken.get(self.holder, []):
                    ledger.taken[self.holder].remove(self.request)
            raise

    def collect(self, timeout: float | None = None) -> Shots:
        deadline = deadline_in(timeout)
        entries = [self._wait(entry, deadline) for entry in self._entries()]
        if failed := [entry for entry in entries if entry.status != "DONE"]:
            with self.journal.edit() as ledger:
                for entry in failed:
                    ledger.find(entry.tag).reported = True
            raise (GroupEndedError if all(map(_never_ran, failed)) else JobError)(
                f"{' '.join(map(_what_happened, failed))} Make the same call again to send "
                f"only what is missing; run {self.journal.run!r} keeps the rest."
            )
        by_rows: dict[int, list[np.ndarray]] = {}
        for piece, entry in zip(self.pieces, entries, strict=True):
            by_rows.setdefault(piece.start, []).append(self.journal.load_bits(entry))
        bits = np.concatenate([np.concatenate(parts, axis=1) for parts in by_rows.values()])
        usages = [entry.usage for entry in entries if entry.usage is not None]
        billed = sum(usages) if len(usages) == len(entries) else None
        return Shots(bits, entries[0].backend, tuple(str(e.job_id) for e in entries), billed)

    def _entries(self) -> list[JournalEntry]:
        latest = self.journal.read().pieces(self.request)
        if len(latest) != len(self.pieces):
            raise JobError(f"The journal in {self.journal.folder} has lost this job. Restore it.")
        return [latest[index] for index in range(len(self.pieces))]

    def _look(self, entry: JournalEntry) -> JournalEntry:
        if entry.status in FAILED or (entry.status == "DONE" and self.journal.has_bits(entry)):
            return entry
        with self.journal.edit() as ledger:
            entry = ledger.find(entry.tag)
            self.service.refresh(self.journal, entry)
        return entry

    def _wait(self, entry: JournalEntry, deadline: float) -> JournalEntry:
        for _ in attempts(deadline):
            if (entry := self._look(entry)).status in FINAL:
                break
        else:
            raise JobError(
                f"Timed out waiting for job {entry.job_id}, which is {entry.status} and goes "
                "on. Call result() again, or repeat the call later with the same run name, "
                f"{self.journal.run!r}; `qtabq jobs` lists and cancels."
            )
        if entry.status == "DONE" and not self.journal.has_bits(entry):
            with reaching(f"fetch the result of job {entry.job_id}"):
                result = self.service.job(entry).result()
            if result is None:
                raise JobError(
                    f"Job {entry.job_id} is done, but the service has no result for it. Try "
                    "again later, or change random_state to pay for new shots."
                )
            self.journal.save_bits(entry, read_bits(result, entry.rows, entry.shots))
        return entry


def _never_ran(entry: JournalEntry) -> bool:
    """Say whether a job failed in the queue because its Batch or Session had ended."""
    return entry.status == "ERROR" and f"code {_GROUP_CLOSED}" in entry.message


def _what_happened(entry: JournalEntry) -> str:
    if entry.status != "ERROR":
        return f"Job {entry.job_id or entry.tag} was {entry.status.lower().replace('_', ' ')}."
    if "maximum execution time" in entry.message:
        return (
            f"Job {entry.job_id} ran past its limit of {entry.limit} QPU seconds. The next "
            "attempt may take twice as long, if max_qpu_seconds leaves room."
        )
    return f"Job {entry.job_id} failed ({entry.message})."
