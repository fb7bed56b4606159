"""A named run on IBM's hardware: priced first, journalled before sending, never paid twice."""

import itertools
import math
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from qtabq.arguments import RandomState
from qtabq.errors import JobError
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.forms.protocol import Form
from qtabq.hardware.ibm.budget import Budget
from qtabq.hardware.ibm.journal import FAILED, FINAL, Journal, JournalEntry, journals
from qtabq.hardware.ibm.modes import ExecutionMode, GroupEndedError
from qtabq.hardware.ibm.sending import (
    Sending,
    circuit_key,
    is_twirled,
    metered_options,
    profile_options,
)
from qtabq.hardware.ibm.service import (
    Backend,
    Service,
    attempts,
    deadline_in,
    instances_named,
    reaching,
)
from qtabq.hardware.pricing import Bill, Piece, Tariff
from qtabq.hardware.runners import Runner, read_bits
from qtabq.hardware.shots import FinishedJob, Job, Shots
from qtabq.noise.chip import Chip
from qtabq.storage import StrPath, fingerprint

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
        entries = [self.wait_for(entry, deadline) for entry in self._entries()]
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
        job_ids, bill = tuple(str(e.job_id) for e in entries), Bill.total(e.bill for e in entries)
        return Shots(bits, entries[0].backend, job_ids, *bill, entries[0].calibration_date)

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

    def wait_for(self, entry: JournalEntry, deadline: float) -> JournalEntry:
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
            "attempt may take twice as long, if max_qpu_seconds, max_resource_units and your "
            "Sampler's max_execution_time leave room."
        )
    return f"Job {entry.job_id} failed ({entry.message})."


@dataclass(eq=False)
class Runtime(Runner):
    """One backend, instance and budget. `holder` names the Device, and is shared by its copies."""

    spends_qpu_time = True

    backend: Backend
    journal: Journal
    budget: Budget
    grouping: ExecutionMode
    chosen_profile: Profile | None
    own_options: dict[str, Any] | None
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.name = self.backend.name

    @classmethod
    def for_target(
        cls,
        target: Any,
        source: Any,
        profile: Profile | None,
        *,
        instance: str | None,
        run: str | None,
        max_qpu_seconds: float | None,
        max_resource_units: float | None,
        mode: str | None,
        account: str | None,
        home: StrPath | None,
    ) -> "Runtime":
        """Check the settings without connecting. `target` is `source`, or a Sampler on it."""
        loaded = not isinstance(source, str)
        name = source.name if loaded else source
        limits = max_qpu_seconds, max_resource_units
        if not instance or instance == "auto" or run is None or limits == (None, None):
            raise ValueError(
                f"{name} spends QPU time, so name who pays, the run and the most it may spend: "
                f"Device({name!r}, instance='<name or CRN>', run='adult-1', max_qpu_seconds=60)."
            )
        options, implied_mode = (None, "job") if target is source else metered_options(target)
        if loaded and profile is None and "rzz" in source.target:
            profile = load_profile("heron_fractional")
        fractional = bool(profile and profile.optimization.fractional_gates)
        backend, journal = Backend(name, instance, account, fractional), Journal(run, home)
        if loaded:
            named = instances_named(source.service, instance)
            if source._instance not in [each["crn"] for each in named]:
                raise ValueError(f"This {name} belongs to {source._instance}, not to {instance}.")
            backend.service.adopt(source.service, account, instance)
        # Read now, since two runs that each held their own lock would wait for each other.
        earlier = [] if max_resource_units is None else [j.read() for j in journals(None, home)]
        budget = Budget(*limits, journal, backend, earlier)
        return cls(backend, journal, budget, ExecutionMode(mode or implied_mode), profile, options)

    @cached_property
    def chip(self) -> Chip:
        return self.journal.calibration(self.name, self.backend.fractional, self._read_chip)

    @cached_property
    def profile(self) -> Profile:
        usual = load_profile(self.chip.family)
        return self.chosen_profile.over(usual) if self.chosen_profile else usual

    @property
    def options(self) -> dict[str, Any]:
        return self.own_options or profile_options(self.profile)

    def tariff(self, form: Form) -> Tariff:
        delay = self.options.get("execution", {}).get("rep_delay") or self.chip.rep_delay
        return Tariff(delay + form.duration, form.rows_per_job, is_twirled(self.options))

    def check_budget(self, prices: dict[str, float]) -> None:
        self.budget.plan(prices, self.grouping.unused_seconds())

    def paid_shots(
        self, form: Form, values: np.ndarray, since: Sequence[str], until: Sequence[str]
    ) -> list[Shots]:
        """Unfinished jobs are waited for, so that a replay finds the same shots."""
        entries, key = self.journal.read().entries, circuit_key(form, values, self.options)
        place = {entry.job_id: index for index, entry in enumerate(entries)}
        first, last = max([place.get(job_id, -1) for job_id in since] or [-1]), place[until[0]]
        wanted = self.name, key, entries[last].calibration_date
        jobs = RemoteJob(self.journal, self.backend.service, "", [], self.holder)
        own = (
            e
            for e in entries[first + 1 : last]
            if (e.backend, e.circuit, e.calibration_date) == wanted
        )
        ended = [jobs.wait_for(entry, math.inf) for entry in own if entry.job_id]
        return [
            Shots(self.journal.load_bits(entry), self.name, (str(entry.job_id),))
            for entry in ended
            if entry.status == "DONE"
        ]

    def seed(self, random_state: RandomState) -> RandomState:
        return int(fingerprint(self.journal.run)[:8], 16) if random_state is None else random_state

    def held_open(self) -> AbstractContextManager[None]:
        return self.grouping.held_open(for_many_calls=True)

    def inherit(self, earlier: Runner) -> None:
        if isinstance(earlier, Runtime):
            self.own_options, self.backend.service = earlier.own_options, earlier.backend.service

    def start(
        self, form: Form, values: np.ndarray, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        """Send what the journal lacks of a request. docs/devices.md defines its identity."""
        pieces = self.tariff(form).split(len(values), shots)
        label = None if seed is None else int(np.random.default_rng(seed).integers(1 << 62))
        what = [self.name, form.key, form.layout, values.round(9) + 0.0, label]
        how = [self.profile.choices, self._shaping_options()]
        identity = fingerprint([what, how, [list(piece[:3]) for piece in pieces]])
        renewals = len(pieces) + 1  # a new Batch or Session runs at least its first job
        while True:
            try:
                with self.journal.sending_lock(identity):
                    job = self._send(identity, form, values, pieces)
                    if not wait:
                        if seed is None:
                            self._take(job.request)
                        return job
                collected = FinishedJob(job.collect())
            except GroupEndedError:
                if (renewals := renewals - 1) < 0:
                    raise
                continue
            # Taken only now, so a killed worker's successor picks the job up. If a copy of this
            # Device took it meanwhile, these are not independent shots, and we go round again.
            if seed is not None or self._take(job.request):
                return collected

    def dry_run(self, form: Form, values: np.ndarray, shots: int) -> Bill:
        pieces = self.tariff(form).split(len(values), shots)
        return self._sending("", form, values, pieces).dry_run()

    def _sending(
        self, request: str, form: Form, values: np.ndarray, pieces: list[Piece]
    ) -> Sending:
        run = self.budget, self.grouping, self.profile, self.options
        return Sending(*run, request, form, values, pieces)

    def _send(
        self, identity: str, form: Form, values: np.ndarray, pieces: list[Piece]
    ) -> RemoteJob:
        taken = set(self.journal.read().taken.get(self.holder, []))
        request = next(r for n in itertools.count() if (r := f"{identity}-{n}") not in taken)
        self._sending(request, form, values, pieces).send()
        return RemoteJob(self.journal, self.backend.service, request, pieces, self.holder)

    def _take(self, request: str) -> bool:
        """Mark an unseeded request as answered on this Device, unless it already is."""
        with self.journal.edit() as ledger:
            if is_new := request not in ledger.taken.setdefault(self.holder, []):
                ledger.taken[self.holder].append(request)
        return is_new

    def _read_chip(self) -> Chip:
        live = self.backend.refreshed()
        chip, properties = Chip.from_backend(live), live.properties()
        # The target has only the mean of the two readout errors.
        names = ("prob_meas1_prep0", "prob_meas0_prep1")
        readout = []
        for qubit, mean in enumerate(chip.readout):
            known = properties.qubit_property(qubit) if properties else {}
            readout.append(tuple(known[n][0] for n in names) if {*names} <= {*known} else mean)
        return replace(chip, readout=tuple(readout))

    def _shaping_options(self) -> str:
        sections = ("dynamical_decoupling", "twirling", "execution")
        return repr([self.own_options[name] for name in sections] if self.own_options else None)
