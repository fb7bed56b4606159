"""Send the jobs of a request that the journal lacks, with the Sampler's options.

Each job is written down, with its claim on the budget, before it is sent. The ledger is unlocked
while the client prepares and sends it, which can take minutes.
"""

import copy
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.providers import QiskitBackendNotFoundError
from qiskit.transpiler import PassManager, Target
from qiskit.transpiler.passes import ASAPScheduleAnalysis, PadDelay, TimeUnitConversion

from qtabq.errors import JobError, TooLargeError
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.forms.protocol import Form
from qtabq.hardware.ibm.budget import Budget, share_out, wanted_limit
from qtabq.hardware.ibm.journal import FAILED, FINAL, PLANNER, UNCONFIRMED, JournalEntry, Ledger
from qtabq.hardware.ibm.modes import ExecutionMode, GroupEndedError
from qtabq.hardware.ibm.service import (
    attempts,
    deadline_in,
    has_status,
    job_bill,
    reaching,
)
from qtabq.hardware.pricing import MAX_INSTRUCTIONS, Bill, Piece
from qtabq.noise.chip import Chip
from qtabq.storage import fingerprint

_RATE_PAUSE = 60 / 5  # IBM takes five jobs a minute from a user
_LISTED_COUNTS = 10  # keeps a message readable
_BILL_PATIENCE = 60  # seconds; IBM works a bill out soon after its job ends
_RATE_PATIENCE = 1800  # seconds; enough for many workers to take their turns


def profile_options(profile: Profile) -> dict[str, Any]:
    decoupling, twirling = profile.dynamical_decoupling, profile.twirling
    group = {"group": "local_pauli"} if profile.optimization.fractional_gates else {}
    return {
        "dynamical_decoupling": {
            "enable": decoupling.enable,
            "sequence_type": decoupling.sequence,
            "scheduling_method": profile.scheduling.method,
            # Otherwise every unused qubit is flipped too, and shifts its neighbours by ZZ.
            "skip_reset_qubits": True,
        },
        "twirling": {"enable_gates": twirling.gates, "enable_measure": twirling.measure, **group},
    }


def metered_options(sampler: Any) -> tuple[dict[str, Any], str]:
    """Return the options and mode of a user's sampler, or refuse one that cannot be priced."""
    from qiskit_ibm_runtime import Batch, Sampler

    if type(sampler) is not Sampler:
        fault = f"it is a {type(sampler).__module__}.{type(sampler).__name__}"
    elif sampler.mode is not None and not isinstance(sampler.mode, Batch):
        fault = "its Session is billed by the clock"
    elif {
        sampler.options.twirling.num_randomizations,
        sampler.options.twirling.shots_per_randomization,
    } != {"auto"}:
        fault = "its twirling options set their own number of shots"
    elif sampler.options.execution.meas_type != "classified":
        fault = "it does not return bits"
    else:
        return sampler.options.model_dump(exclude={"simulator"}), "batch" if sampler.mode else "job"
    raise ValueError(
        f"qtabq cannot meter this sampler, because {fault}. Pass qiskit_ibm_runtime.Sampler"
        "(backend), or the backend itself; mode='session' opens a metered Session."
    )


def check_options(options: dict[str, Any], profile: Profile) -> None:
    """Refuse a sampler's options that IBM does not allow with dynamic circuits."""
    decoupled = options["dynamical_decoupling"]["enable"]
    if profile.feed_forward.enable and (decoupled or is_twirled(options)):
        raise ValueError(
            "Feed-forward works with neither dynamical decoupling nor twirling. Switch them off "
            "in your Sampler's options, or pass the backend itself."
        )


def is_twirled(options: dict[str, Any]) -> bool:
    return any(options["twirling"][name] for name in ("enable_gates", "enable_measure"))


def circuit_key(form: Form, values: np.ndarray, options: dict[str, Any]) -> str:
    """Return a hash that jobs share if their shots come from the same distribution."""
    switches = repr([options[name] for name in ("dynamical_decoupling", "twirling")])
    return fingerprint([form.key, form.layout, values.round(9) + 0.0, switches])[:16]


def padded(circuit: QuantumCircuit, target: Target, profile: Profile) -> QuantumCircuit:
    """Write an as-soon-as-possible schedule into the circuit. Otherwise the service schedules."""
    if "delay" in circuit.count_ops():  # the service counts time in the chip's own ticks
        circuit = TimeUnitConversion(target=target)(circuit)
    if profile.scheduling.method == "alap":
        return circuit
    passes = [ASAPScheduleAnalysis(target=target), PadDelay(target=target, fill_very_end=False)]
    return PassManager(passes).run(circuit)


@dataclass
class Sending:
    """One request on its way. The caller holds the journal's `sending_lock` for it."""

    budget: Budget
    grouping: ExecutionMode
    profile: Profile
    options: dict[str, Any]
    request: str
    form: Form
    values: np.ndarray
    pieces: list[Piece]

    def __post_init__(self) -> None:
        self.backend, self._journal = self.budget.backend, self.budget.journal
        self._service = self.backend.service
        self._own_limit = self.options.get("max_execution_time") or math.inf
        self._calibration_date: str | None = None

    def send(self) -> None:
        with self._journal.edit() as ledger:
            missing = self._missing(ledger)
        if not missing:
            return
        self._check(self.grouping.mode)
        with self.grouping.held_open(for_many_calls=False):
            price = sum(self.pieces[index].seconds for index in missing)
            self.grouping.leave_unless_it_takes(price, ledger)
            with self._journal.edit() as ledger:
                entries, group = self._claim(ledger, missing), self.grouping.group
            for entry in entries:
                self._confirm(entry, self._create(entry, group))

    def dry_run(self) -> Bill:
        """Have IBM validate and price each job on the backend's mock, which is free."""
        self._check("job")
        entries = [self._entry(index, None) for index in range(len(self.pieces))]
        for entry in entries:
            entry.kind, entry.in_session = "dry run", False
            job = self._create(entry, None)
            with reaching(f"look up dry run {job.job_id()}"):
                next(_ for _ in attempts(math.inf) if job.status() in FINAL)
                entry.job_id, entry.status = job.job_id(), job.status()
                if entry.status != "DONE":
                    raise JobError(f"The dry run failed. {job.error_message()}")
                for _ in attempts(deadline_in(_BILL_PATIENCE)):
                    entry.usage, entry.resource_units = job_bill(job)
                    if entry.usage is not None:
                        break
        with self._journal.edit() as ledger:
            ledger.dry_runs += entries
        return Bill.total(entry.bill for entry in entries)

    def _missing(self, ledger: Ledger) -> list[int]:
        if not (known := ledger.pieces(self.request)):
            self._refuse_in_older_run(ledger)
        for entry in known.values():
            if entry.status in UNCONFIRMED:
                self._service.refresh(self._journal, entry, as_sender=True)
        # A failure is shown once before it is paid for again.
        live = {i for i, e in known.items() if e.status != "NOT_SENT" and not e.reported}
        if self.form.key in self.budget.planned:
            self.budget.planned[self.form.key] -= sum(self.pieces[i].seconds for i in live)
        missing = [index for index in range(len(self.pieces)) if index not in live]
        # A Session whose owner was killed runs up its bill until it is closed.
        sessions = [e for e in ledger.entries if e.kind == "session" and e.usage is None]
        for entry in self.grouping.unfinished(ledger) if self.grouping.group else sessions:
            self._service.refresh(self._journal, entry)
        return missing

    def _refuse_in_older_run(self, ledger: Ledger) -> None:
        """An older release's job may be this very call, planned in another way."""
        shots: Counter[str] = Counter()
        for request in dict.fromkeys(e.request for e in ledger.entries if e.kind == "job"):
            for entry in ledger.pieces(request).values():
                if entry.planner < PLANNER and entry.status not in (*FAILED, "NOT_SENT"):
                    shots[request] += entry.rows * entry.shots
        if shots:
            counts = ", ".join(map(str, list(dict.fromkeys(shots.values()))[:_LISTED_COUNTS]))
            raise ValueError(
                f"Run {self._journal.run!r} was begun by an older release of qtabq, which planned "
                "calls differently, and this request is not in its journal. Nothing was sent, as "
                f"it might be paid for twice. The run's requests took these shots: {counts}. To "
                "collect a sample, repeat its call with that number as shots=, or use the older "
                "release. To pay for new shots, use a new run= name."
            )

    def _check(self, mode: str) -> None:
        """Refuse what the instance, or the chip as it is now, could not run."""
        from qiskit_ibm_runtime.utils.default_session import get_cm_session

        if mode == "job" and get_cm_session():  # the job would join it unasked
            raise ValueError(
                "qtabq cannot meter a Session or Batch that it did not open. Leave that `with` "
                "block, and use Device(..., mode=...) with `with device.session():`."
            )
        check_options(self.options, self.profile)
        if mode == "session" and self.backend.instance_details["plan"] == "open":
            raise ValueError("IBM's Open Plan has no Sessions. Use mode='batch' or mode='job'.")
        if not self.form.rows_per_job:
            raise TooLargeError(
                f"One qubit of this circuit takes over {MAX_INSTRUCTIONS:,} control instructions, "
                "which IBM's jobs cannot hold, so nothing was sent. Use a shallower circuit."
            )
        if (longest := max(piece.seconds for piece in self.pieces)) > self._own_limit:
            raise ValueError(
                f"A job of this call needs about {longest} QPU seconds, and IBM would stop it at "
                f"your Sampler's max_execution_time={self._own_limit}, so nothing was sent. Raise "
                "that, or ask for fewer shots."
            )
        live = self.backend.refreshed()
        chip = Chip.from_backend(live)
        self._calibration_date = chip.calibration_date
        self.form.check(live.target, self.values)
        for name, qubits in self.form.dead_sites(chip):
            raise ValueError(
                f"{name} on qubits {qubits} of {live.name} has died since run "
                f"{self._journal.run!r} began, so nothing was sent. Start a new run."
            )

    def _claim(self, ledger: Ledger, missing: list[int]) -> list[JournalEntry]:
        """Write the jobs down. IBM stops each at its limit, and the limits fit what is left."""
        known = ledger.pieces(self.request)
        entries = [self._entry(index, known.get(index)) for index in missing]
        price = max(sum(e.price for e in entries), self.budget.planned.pop(self.form.key, 0))
        wanted = max(price, sum(entry.limit for entry in entries))
        opening = self.grouping.mode == "session" and self.grouping.group is None
        left = self.budget.left(ledger, np.inf if opening else wanted)
        self.budget.afford(price, left + self.grouping.unused_seconds())
        ledger.budget, ledger.unit_budget = self.budget.seconds, self.budget.units
        room = self.grouping.join(self.backend.live, entries, left, self.budget, ledger)
        share_out(entries, room)
        tags = {entry.tag for entry in entries}
        ledger.entries = [entry for entry in ledger.entries if entry.tag not in tags] + entries
        return entries

    def _entry(self, index: int, earlier: JournalEntry | None) -> JournalEntry:
        start, stop, shots, price = self.pieces[index]
        entry = JournalEntry(
            self.backend.name,
            self.backend.instance_details["crn"],
            self.backend.account,
            request=self.request,
            piece=index,
            template=self.form.key,
            rows=stop - start,
            shots=shots,
            price=price,
            limit=int(min(wanted_limit(price, earlier), self._own_limit)),
            calibration_date=self._calibration_date,
            circuit=circuit_key(self.form, self.values[start:stop], self.options),
            planner=PLANNER,
            in_session=self.grouping.mode == "session",
        )
        if earlier and earlier.status == "NOT_SENT":
            entry.tag = earlier.tag  # so that a late arrival is seen as a twin
        return entry

    def _create(self, entry: JournalEntry, group: Any) -> Any:
        """Send one job, in its turn, and return the client's handle on it."""
        from qiskit_ibm_runtime import Sampler

        live, (start, stop, shots, _) = self.backend.live, self.pieces[entry.piece]
        pubs = self.form.pubs(self.values[start:stop], shots)
        pubs = [(padded(circuit, live.target, self.profile), *rest) for circuit, *rest in pubs]
        sampler = Sampler(mode=group or live, options=copy.deepcopy(self.options))
        sampler.options.environment.job_tags = [*sampler.options.environment.job_tags, entry.tag]
        sampler.options.max_execution_time = entry.limit
        for attempt, _ in enumerate(attempts(deadline_in(_RATE_PATIENCE), _RATE_PAUSE)):
            # The client repeats a request after a 5xx, so a job may have arrived before a 429.
            if attempt and (arrived := self._service.jobs(entry)):
                return arrived[0]
            try:
                with reaching(f"send job {entry.tag} to {live.name}"):
                    return sampler.run(pubs, dry_run=entry.kind == "dry run")
            except JobError as error:
                if has_status(error, 429):
                    continue
                if isinstance(error.__cause__, QiskitBackendNotFoundError):
                    raise ValueError(
                        f"This instance has no dry runs for {live.name}; IBM's Open and "
                        "Pay-As-You-Go plans have none. Use estimate_seconds instead."
                    ) from error
                if group and self.grouping.has_ended(group):
                    raise GroupEndedError(str(error)) from error
                if has_status(error, 409):
                    raise JobError(
                        f"IBM refused the job, as instance {self.backend.instance!r} has reached "
                        "its usage limit. Raise that on IBM Quantum Platform, or wait, then make "
                        "the same call again with the same run name. "
                        f"{self.backend.describe_limit()}".strip()
                    ) from error
                raise
        raise JobError(
            f"IBM takes five jobs a minute from each user, and has refused job {entry.tag} for "
            f"{_RATE_PATIENCE // 60} minutes. Stop other work that sends jobs, then make the "
            "same call again with the same run name. Nothing is paid for twice."
        )

    def _confirm(self, sent: JournalEntry, job: Any) -> None:
        with self._journal.edit() as ledger:
            entry = ledger.find(sent.tag)
            entry.job_id, entry.status = job.job_id(), "QUEUED"
            self._service.refresh(self._journal, entry, as_sender=True)  # cancels a twin in time
