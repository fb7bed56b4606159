"""A named run's folder: its ledger of jobs, the calibration it first saw, and its results."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_data_path

from qtabq.hardware.pricing import Bill
from qtabq.noise.chip import Chip
from qtabq.storage import StrPath, added, fingerprint, read_document, storable, write_document

# Raise this when a release plans other shots, circuits or layouts for the same call. Its requests
# then differ from those in older journals, which it would otherwise pay for again.
PLANNER = 3

FAILED = ("ERROR", "CANCELLED")
UNCONFIRMED = ("SENDING", "NOT_SENT")
FINAL = ("DONE", "NOT_SENT", *FAILED)


@storable
@dataclass
class JournalEntry:
    """A job or Session, written down before it is sent. See docs/internals/ibm.md."""

    backend: str
    instance: str
    account: str | None
    kind: str = "job"
    request: str = ""
    piece: int = 0
    template: str = ""
    rows: int = 0
    shots: int = 0
    price: int = 0
    limit: int = 0
    in_session: bool = False
    tag: str = field(default_factory=lambda: f"qtabq-{uuid4().hex}")
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    job_id: str | None = None
    status: str = "SENDING"
    usage: float | None = None
    message: str = ""
    reported: bool = False
    planner: int = added(1)
    resource_units: float | None = added(None)
    calibration_date: str | None = added(None)
    circuit: str | None = added(None)  # what ran, with its angles: see `circuit_key`

    @property
    def bill(self) -> Bill:
        return Bill(self.usage, self.resource_units)

    @property
    def charge(self) -> float:
        """Seconds used or, until the service has said, the most that can be."""
        if self.in_session:  # the Session's own entry pays
            return 0.0
        return self.limit if self.usage is None else self.usage


@dataclass
class Ledger:
    """`taken` lists the unseeded requests that each Device has had answered.

    `budget` and `unit_budget` are as last named, in QPU seconds and in resource units.
    """

    entries: list[JournalEntry] = field(default_factory=list)
    taken: dict[str, list[str]] = field(default_factory=dict)
    budget: float | None = None
    unit_budget: float | None = None
    dry_runs: list[JournalEntry] = field(default_factory=list)

    def rates(self, instance: str, backend: str) -> list[float]:
        """Return the resource units a second of each bill that this instance has had there."""
        return [
            entry.resource_units / entry.usage
            for entry in (*self.entries, *self.dry_runs)
            if (entry.instance, entry.backend) == (instance, backend)
            and entry.resource_units
            and entry.usage
        ]

    def pieces(self, request: str) -> dict[int, JournalEntry]:
        """Return the latest attempt at each piece of a request."""
        return {entry.piece: entry for entry in self.entries if entry.request == request}

    def find(self, tag: str) -> JournalEntry:
        return next(entry for entry in self.entries if entry.tag == tag)


def is_held(lock: FileLock) -> bool:
    """Say whether a lock's owner is alive: the system frees the locks of a process that ends."""
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True


def check_run(run: str) -> str:
    if not isinstance(run, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,79}", run, re.ASCII):
        raise ValueError(
            "A run's name is up to 80 letters, digits, '.', '_' and '-', and starts with a "
            f"letter or digit, like 'adult-1'; got {run!r}."
        )
    return run


def runs_folder(home: StrPath | None) -> Path:
    root = home or os.environ.get("QTABQ_HOME") or user_data_path("qtabq", appauthor=False)
    return Path(root).expanduser().resolve() / "runs"


class Journal:
    """The files of one run. The ledger is read and changed under one lock.

    Files are replaced by renaming, which Windows refuses while another process reads them.
    """

    def __init__(self, run: str, home: StrPath | None) -> None:
        self.run = check_run(run)
        self.folder = runs_folder(home) / run
        self.path = self.folder / "ledger.qtabq"

    def read(self) -> Ledger:
        with self.lock("ledger"):
            return self._load()

    def write(self, ledger: Ledger) -> None:
        write_document(self.path, "ledger", vars(ledger))

    @contextmanager
    def edit(self) -> Iterator[Ledger]:
        """Lock the ledger, and save what changed, even after an error."""
        with self.lock("ledger"):
            ledger = self._load()
            before = repr(ledger)
            try:
                yield ledger
            finally:
                if repr(ledger) != before:
                    self.write(ledger)

    def lock(self, name: str) -> FileLock:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.folder / f"{name}.lock", thread_local=False)

    def sending_lock(self, request: str) -> FileLock:
        """The lock that is held while a request, or any repeat of it, is being sent."""
        return self.lock(request.partition("-")[0][:32])

    def calibration(self, backend: str, fractional: bool, fetch: Callable[[], Chip]) -> Chip:
        """Return the chip as this run first saw it, so that a replay makes the same choices."""
        path = self.folder / f"chip-{fingerprint([backend, fractional])[:16]}.qtabq"
        with self.lock("calibration"):
            if not path.exists():
                write_document(path, "calibration", {"chip": fetch()})
        return read_document(path, "calibration")[1]["chip"]

    def has_bits(self, entry: JournalEntry) -> bool:
        return self._result(entry).exists()

    def save_bits(self, entry: JournalEntry, bits: np.ndarray) -> None:
        state = {"shape": bits.shape, "packed": np.packbits(bits, bitorder="little")}
        with self.lock("shots"):
            if not self.has_bits(entry):
                write_document(self._result(entry), "shots", state)

    def load_bits(self, entry: JournalEntry) -> np.ndarray:
        state = read_document(self._result(entry), "shots")[1]
        bits = np.unpackbits(state["packed"], count=np.prod(state["shape"]), bitorder="little")
        return bits.view(bool).reshape(state["shape"])

    def _load(self) -> Ledger:
        return Ledger(**read_document(self.path, "ledger")[1]) if self.path.exists() else Ledger()

    def _result(self, entry: JournalEntry) -> Path:
        return self.folder / f"{entry.tag}.qtabq"


def journals(run: str | None, home: StrPath | None) -> list[Journal]:
    """Return the journal of `run`, or those of all runs."""
    names = sorted(path.parent.name for path in runs_folder(home).glob("*/ledger.qtabq"))
    if run is not None and run not in names:
        raise ValueError(f"No run {run!r} in {runs_folder(home)}. Runs there: {names}.")
    return [Journal(name, home) for name in names if run in (None, name)]
