"""A named run on IBM's hardware: priced first, journalled before sending, never paid twice."""

import itertools
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from qtabq.arguments import RandomState
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.form import Form
from qtabq.hardware.ibm.budget import Budget
from qtabq.hardware.ibm.journal import Journal
from qtabq.hardware.ibm.modes import ExecutionMode, GroupEndedError
from qtabq.hardware.ibm.options import is_twirled, metered_options, profile_options
from qtabq.hardware.ibm.remote_job import RemoteJob
from qtabq.hardware.ibm.sending import Sending
from qtabq.hardware.ibm.service import Backend, instances_named
from qtabq.hardware.pricing import Piece, Tariff
from qtabq.hardware.runner import Runner
from qtabq.hardware.shots import FinishedJob, Job
from qtabq.storage import StrPath, fingerprint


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
        mode: str | None,
        account: str | None,
        home: StrPath | None,
    ) -> "Runtime":
        """Check the settings without connecting. `target` is `source`, or a Sampler on it."""
        loaded = not isinstance(source, str)
        name = source.name if loaded else source
        if not instance or instance == "auto" or run is None or max_qpu_seconds is None:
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
        budget = Budget(float(max_qpu_seconds), journal)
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

    def check_budget(self, key: str, price: float) -> None:
        self.budget.plan(key, price, self.backend.service, self.grouping.unused_seconds())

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
        """Send what the journal lacks of a request. docs/hardware.md defines its identity."""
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

    def _send(
        self, identity: str, form: Form, values: np.ndarray, pieces: list[Piece]
    ) -> RemoteJob:
        taken = set(self.journal.read().taken.get(self.holder, []))
        request = next(r for n in itertools.count() if (r := f"{identity}-{n}") not in taken)
        run = self.backend, self.budget, self.grouping, self.profile, self.options
        Sending(*run, request, form, values, pieces).send()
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
