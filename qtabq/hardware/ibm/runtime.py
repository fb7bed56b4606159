"""A named run on IBM's hardware: priced first, journalled before sending, never paid twice."""

import copy
import itertools
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from qtabq.arguments import RandomState
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.errors import BudgetError
from qtabq.hardware.form import Form
from qtabq.hardware.ibm.journal import FAILED, Journal, JournalEntry, Ledger
from qtabq.hardware.ibm.modes import MODES, Grouping
from qtabq.hardware.ibm.options import metered_options, padded, profile_options
from qtabq.hardware.ibm.remote_job import RemoteJob
from qtabq.hardware.ibm.service import Service, crn_of, reaching
from qtabq.hardware.pricing import Piece, Tariff
from qtabq.hardware.runner import Runner
from qtabq.hardware.shots import FinishedJob, Job
from qtabq.storage import StrPath, fingerprint


@dataclass(eq=False)
class Runtime(Runner):
    """One backend, instance and budget. `holder` names the Device, and is shared by its copies."""

    spends_qpu_time = True

    name: str
    instance: str
    account: str | None
    budget: float
    journal: Journal
    grouping: Grouping
    chosen_profile: Profile | None
    own_options: dict[str, Any] | None = None
    service: Service = field(default_factory=Service)
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)
    _planned: dict[str, float] = field(default_factory=dict)

    @classmethod
    def for_target(
        cls,
        target: Any,
        backend: Any,
        profile: Profile | None,
        *,
        instance: str | None,
        run: str | None,
        max_qpu_seconds: float | None,
        mode: str | None,
        account: str | None,
        home: StrPath | None,
    ) -> "Runtime":
        """Check the settings without connecting. `target` is `backend`, or a Sampler on it."""
        name = backend if isinstance(backend, str) else backend.name
        if not instance or instance == "auto" or run is None or max_qpu_seconds is None:
            raise ValueError(
                f"{name} spends QPU time, so name who pays, the run and the most it may spend: "
                f"Device({name!r}, instance='<name or CRN>', run='adult-1', max_qpu_seconds=60)."
            )
        if not isinstance(max_qpu_seconds, Real) or not 0 <= max_qpu_seconds < math.inf:
            raise ValueError(f"max_qpu_seconds must be finite, 0 or more; got {max_qpu_seconds!r}.")
        options, implied_mode = (None, "job") if target is backend else metered_options(target)
        if (mode := mode or implied_mode) not in MODES:
            raise ValueError(f"mode must be one of {MODES}; got {mode!r}.")
        journal, budget = Journal(run, home), float(max_qpu_seconds)
        runtime = cls(name, instance, account, budget, journal, Grouping(mode), profile, options)
        if not isinstance(backend, str):
            if backend._instance != crn_of(backend.service, instance):
                raise ValueError(f"This {name} belongs to {backend._instance}, not to {instance}.")
            runtime.service.connections[account, instance] = backend.service
            if profile is None and "rzz" in backend.target:
                runtime.chosen_profile = load_profile("heron_fractional")
        return runtime

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_live"}

    @cached_property
    def chip(self) -> Chip:
        return self.journal.calibration(self.name, self._fractional, self._read_chip)

    @cached_property
    def profile(self) -> Profile:
        usual = load_profile(self.chip.family)
        return self.chosen_profile.over(usual) if self.chosen_profile else usual

    @property
    def options(self) -> dict[str, Any]:
        return self.own_options or profile_options(self.profile)

    def tariff(self, form: Form) -> Tariff:
        delay = self.options.get("execution", {}).get("rep_delay") or self.chip.rep_delay
        twirled = any(self.options["twirling"][f"enable_{what}"] for what in ("gates", "measure"))
        return Tariff(delay + form.duration, form.rows_per_job, twirled)

    def check_budget(self, template: str, price: float) -> None:
        """Refuse a plan that cannot finish.

        Whether journalled jobs are part of the plan shows only as its requests arrive. So they
        are credited here, and `_send` prices the rest of the plan before the first new job.
        """
        self._planned.pop(template, None)
        with self.journal.edit() as ledger:
            own = [e for e in ledger.entries if e.template == template and e.status not in FAILED]
            credit = sum(entry.price for entry in own if entry.status != "NOT_SENT")
            if price > credit:
                self.service.settle(self.journal, ledger)
                used = sum(entry.charge for entry in ledger.entries if entry.usage is not None)
                self._afford(price - credit, self.budget - used if credit else self._left(ledger))
        if credit:
            self._planned[template] = price

    def start(
        self, form: Form, values: np.ndarray, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        """Send what the journal lacks of a request. docs/hardware.md defines its identity."""
        label = None if seed is None else int(np.random.default_rng(seed).integers(1 << 62))
        pieces = self.tariff(form).split(len(values), shots)
        how = [
            self.profile.choices,
            self._shaping_options(),
        ]
        what = [self.name, form.key, form.layout, values.round(9) + 0.0, label]
        identity = fingerprint([what, how, [list(piece[:3]) for piece in pieces]])
        while True:
            with self.journal.edit() as ledger:
                taken = set(ledger.taken.get(self.holder, []))
                request = next(
                    r for n in itertools.count() if (r := f"{identity}-{n}") not in taken
                )
                self._send(ledger, request, form, values, pieces)
                job = RemoteJob(self.journal, self.service, request, pieces, self.holder)
                if not wait:
                    if seed is None:
                        ledger.taken.setdefault(self.holder, []).append(request)
                    return job
            collected = FinishedJob(job.collect())
            if seed is not None:
                return collected
            # Taken only now, so a killed worker's successor picks the job up. If a copy of this
            # Device took it meanwhile, these are not independent shots, and we go round again.
            with self.journal.edit() as ledger:
                if request not in ledger.taken.setdefault(self.holder, []):
                    ledger.taken[self.holder].append(request)
                    return collected

    def seed(self, random_state: RandomState) -> RandomState:
        return int(fingerprint(self.journal.run)[:8], 16) if random_state is None else random_state

    def inherit(self, earlier: Runner) -> None:
        if isinstance(earlier, Runtime):
            self.own_options, self.service = earlier.own_options, earlier.service

    @contextmanager
    def held_open(self) -> Iterator[None]:
        was_held, self.grouping.held = self.grouping.held, True
        try:
            yield
        finally:
            self.grouping.held = was_held
            if not was_held:
                self.grouping.close()

    @property
    def _fractional(self) -> bool:
        return bool(self.chosen_profile and self.chosen_profile.optimization.fractional_gates)

    @cached_property
    def _live(self) -> Any:
        connection = self.service.connect(self.account, self.instance)
        with reaching(f"load {self.name}"):
            return connection.backend(self.name, self.instance, self._fractional)

    def _read_chip(self) -> Chip:
        with reaching(f"load the calibration of {self.name}"):
            chip, properties = Chip.from_backend(self._live), self._live.properties()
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

    def _left(self, ledger: Ledger) -> float:
        in_session = self.grouping.seconds_left()
        return self.budget - ledger.spent if in_session is None else in_session

    def _afford(self, price: float, left: float) -> None:
        if price > left:
            raise BudgetError(
                f"This needs about {price:g} QPU seconds, and run {self.journal.run!r} has "
                f"{max(left, 0):g} of its {self.budget:g} left; unfinished jobs count at their "
                "limit. Raise max_qpu_seconds, or ask for fewer shots or steps."
            )

    def _send(
        self,
        ledger: Ledger,
        request: str,
        form: Form,
        values: np.ndarray,
        pieces: list[Piece],
    ) -> None:
        known = ledger.pieces(request)
        for entry in known.values():
            if entry.status in ("SENDING", "NOT_SENT"):
                self.service.refresh(self.journal, entry)
        # A failure is shown once before it is paid for again.
        live = {i for i, e in known.items() if e.status != "NOT_SENT" and not e.reported}
        missing = [index for index in range(len(pieces)) if index not in live]
        if form.key in self._planned:
            self._planned[form.key] -= sum(pieces[index].seconds for index in live)
        # A Session whose owner was killed runs up its bill until it is closed.
        sessions = any(e.kind == "session" and e.usage is None for e in ledger.entries)
        if missing or (sessions and self.grouping.group is None):
            self.service.settle(self.journal, ledger)
        if not missing:
            return
        price, left = sum(pieces[index].seconds for index in missing), self._left(ledger)
        self._afford(max(price, self._planned.pop(form.key, 0)), left)
        self._check_chip(form, values)
        # The service stops a job at its limit, and the limits add up to no more than is left.
        wanted = {i: 2 * (known[i].limit if i in known else pieces[i].seconds) for i in missing}
        limits = {i: min(wanted[i], int(left * pieces[i].seconds / price)) for i in missing}
        blank = partial(JournalEntry, self.name, self.instance, self.account)
        session = blank(kind="session")
        session.limit = int(left) if self.grouping.held else sum(limits.values())
        ledger.budget = self.budget
        with self.held_open():
            with reaching(f"open a {self.grouping.mode} on {self.name}"):
                mode = self.grouping.join(self._live, self.journal, ledger, session)
            sampler = self._sampler(mode)
            for index in missing:
                start, stop, shots, seconds = pieces[index]
                entry = blank(request=request, piece=index, template=form.key)
                entry.rows, entry.shots, entry.price = stop - start, shots, seconds
                entry.limit = max(seconds, limits[index])
                entry.in_session = self.grouping.mode == "session"
                if index in known and known[index].status == "NOT_SENT":
                    entry.tag = known[index].tag  # so that a late arrival is seen as a twin
                    ledger.entries.remove(known[index])
                ledger.entries.append(entry)
                self.journal.write(ledger)
                pubs = form.pubs(values[start:stop], shots)
                pubs = [(padded(c, self._live.target, self.profile), *rest) for c, *rest in pubs]
                self._submit(sampler, pubs, entry)

    def _check_chip(self, form: Form, values: np.ndarray) -> None:
        with reaching(f"load {self.name}"):
            now = Chip.from_backend(self._live)
        form.check(self._live.target, values)
        for name, qubits in form.dead_sites(now):
            raise ValueError(
                f"{name} on qubits {qubits} of {self.name} has died since run "
                f"{self.journal.run!r} began, so nothing was sent. Start a new run."
            )

    def _sampler(self, mode: Any) -> Any:
        from qiskit_ibm_runtime import Sampler
        from qiskit_ibm_runtime.utils.default_session import get_cm_session

        if mode is self._live and get_cm_session():  # the job would join it unasked
            raise ValueError(
                "qtabq cannot meter a Session or Batch that it did not open. Leave that `with` "
                "block, and use Device(..., mode=...) with `with device.session():`."
            )
        return Sampler(mode=mode, options=copy.deepcopy(self.options))

    def _submit(self, sampler: Any, pubs: list, entry: JournalEntry) -> None:
        own_tags = self.options.get("environment", {}).get("job_tags") or []
        sampler.options.environment.job_tags = [*own_tags, entry.tag]
        sampler.options.max_execution_time = entry.limit
        with reaching(f"send job {entry.tag} to {self.name}"):
            entry.job_id, entry.status = sampler.run(pubs).job_id(), "QUEUED"
        self.service.refresh(self.journal, entry)  # cancels a twin before it runs
