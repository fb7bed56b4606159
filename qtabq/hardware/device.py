"""`Device`: compile, run, simulate and price programs on Aer, a simulated chip or IBM's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qtabq import __version__
from qtabq.arguments import RandomState, finite, random_generator, whole_number
from qtabq.circuits.portable import portable_circuit
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.feed_forward import for_feed_forward
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.compiling.regions import with_failures
from qtabq.hardware.forms.bundle import Bundle, BundleForm
from qtabq.hardware.forms.feed_forward import FeedForwardCompiler
from qtabq.hardware.forms.protocol import Compiler, Form
from qtabq.hardware.forms.static import StaticCompiler
from qtabq.hardware.pricing import Bill
from qtabq.hardware.programs import as_program, named_row
from qtabq.hardware.resources import CircuitResources
from qtabq.hardware.runners import Runner, Simulator, own_noise
from qtabq.hardware.settings import (
    SWITCHES,
    backend_behind,
    check_layout,
    check_noises,
    check_spending,
    chooses_decoupling,
    is_ibm,
    local_runner,
    naming_settings,
    refuse_with_sampler,
    switched,
    switches_in,
)
from qtabq.hardware.shots import FinishedJob, Job, Shots
from qtabq.noise.aer import AerNoise, AnyNoise, noise_key
from qtabq.noise.chip import Chip
from qtabq.noise.model import Noise, calibrated_noise
from qtabq.noise.parameters import NoiseParameters
from qtabq.noise.rates import Site
from qtabq.notices import INCOHERENT_NOTE
from qtabq.storage import StrPath, fingerprint

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

    from qtabq.noise.fitting import Likelihood

Calls = Iterable[tuple[int, int]]

MAX_BITS = 1 << 32  # 4 GiB of Booleans
FEED_FORWARD_NOTE = (
    "Nothing is entangled in the feed-forward form: each qubit is rotated and measured on its "
    "own, and the chip's controller passes the results on. This form has not been tested on "
    "IBM's hardware."
)
KNOWN_NOISE_NOTE = (
    "The angles make up for the very noise that was simulated, which no real chip's calibration "
    "gives exactly. actual_noise= rehearses a chip that differs from it."
)


class Device:
    """Where circuits run. It is immutable, and it copies and pickles without a token.

    Every method that takes a `program` takes a fitted synthesizer, an `Ansatz`, a
    `QuantumCircuit` or a `qtabq.circuits.Program`. `angles` are one row, several, or a dict by
    parameter. They default to a synthesizer's own for this device, and to none for a circuit
    without parameters.

    Parameters
    ----------
    target : str, BackendV2, BaseSamplerV2 or Profile, default "aer"
        "aer", a fake backend such as "fake_fez", an IBM backend such as "ibm_fez", a profile's
        stand-in chip such as "line", a backend, or a Sampler.
    backend : BackendV2, optional
        The backend to compile for, if `target` is a Sampler that does not know its own.
    profile : str, path or Profile, optional
        A shipped profile's name or a TOML file. By default it is chosen from the backend.
    layout : sequence of int, optional
        The physical qubit for each of the circuit's. By default it is searched for.
    noise : Noise or NoiseModel, optional
        The noise that qtabq assumes in place of the calibration, such as `learn_noise` finds.
        Placement, compensation, searches and forecasts go by it. So do simulated shots, unless
        `actual_noise` is given.
    actual_noise : Noise or NoiseModel, optional
        The noise that a simulated chip's shots suffer, and that nothing else knows of.
    twirling : bool or {"gates", "measure"}, optional
        Twirl the two-qubit gates and the measurements, one of the two, or neither. By default the
        profile decides, and the shipped ones twirl nothing.
    dynamical_decoupling : bool or {"XX", "XpXm", "XY4"}, optional
        Fill waits with pulses; True takes the profile's sequence. By default the profile decides.
    num_qubits : int, default 160
        The size of "line" and "all_to_all", up to 5,000.
    instance : str, optional
        The name or CRN of the IBM instance that pays. IBM's hardware requires it.
    run : str, optional
        A name for the journal and the budget. IBM's hardware requires it.
    max_qpu_seconds, max_resource_units : float, optional
        The most that the run may spend in all. IBM's hardware requires one of the two.
    mode : {"job", "batch", "session"}, default "job"
        IBM's execution mode.
    account : str, optional
        The name of a saved IBM account, if not the default one.
    home : path, optional
        The folder for journals. By default it is ``$QTABQ_HOME``, or the user's data folder.

    Attributes
    ----------
    name : str
        The backend's name.
    settings : mapping
        The arguments that were given, such as "target" and "layout".

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.x(1)
    >>> Device("aer").run(circuit, shots=3).bits.astype(int).tolist()
    [[[0, 1], [0, 1], [0, 1]]]
    >>> Device("line", num_qubits=5)
    Device('line', num_qubits=5)
    """

    _settings: dict[str, Any]
    _given_noise: Any
    _runner: Runner

    @naming_settings
    def __init__(
        self,
        target: str | BackendV2 | BaseSamplerV2 | Profile = "aer",
        *,
        backend: BackendV2 | None = None,
        profile: StrPath | Profile | None = None,
        layout: Sequence[int] | None = None,
        noise: "Noise | NoiseModel | None" = None,
        actual_noise: "Noise | NoiseModel | None" = None,
        twirling: bool | str | None = None,
        dynamical_decoupling: bool | str | None = None,
        num_qubits: int | None = None,
        instance: str | None = None,
        run: str | None = None,
        max_qpu_seconds: float | None = None,
        max_resource_units: float | None = None,
        mode: str | None = None,
        account: str | None = None,
        home: StrPath | None = None,
    ) -> None:
        profile = None if profile is None else load_profile(profile)
        layout = None if layout is None else check_layout(layout)
        num_qubits = None if num_qubits is None else whole_number("num_qubits", num_qubits)
        settings = {"target": target, "backend": backend, "profile": profile, "layout": layout}
        settings |= {"noise": noise, "actual_noise": actual_noise, "num_qubits": num_qubits}
        settings |= {"twirling": twirling, "dynamical_decoupling": dynamical_decoupling}
        switches = {name: settings[name] for name in SWITCHES if settings[name] is not None}
        if isinstance(target, BaseSamplerV2):
            refuse_with_sampler(switches)
        paying: dict[str, Any] = {"instance": instance, "run": run}
        limits = {"max_qpu_seconds": max_qpu_seconds, "max_resource_units": max_resource_units}
        paying |= limits | {"mode": mode, "account": account, "home": home}
        check_spending(run, limits, mode)
        source = backend_behind(target, backend)
        check_noises(noise, actual_noise, target, source)
        runner: Runner
        if is_ibm(source):
            if num_qubits is not None:
                raise ValueError("num_qubits sizes 'line' and 'all_to_all', not IBM's chips.")
            from qtabq.hardware.ibm.runtime import Runtime

            runner = runtime = Runtime.for_target(target, source, profile, **paying)
            # The name stands in for the user's objects, which hold their token.
            settings |= {"target": runtime.name, "backend": None, "profile": runtime.chosen_profile}
            runtime.chosen_profile = switched(runtime.chosen_profile, switches)
            paying["mode"] = runtime.grouping.mode
        else:
            noise = own_noise(source) if noise is None else noise
            basis = actual_noise if noise is None else noise  # plain Aer takes its gates from this
            runner = local_runner(target, source, switched(profile, switches), basis, num_qubits)
        given = {name: value for name, value in (settings | paying).items() if value is not None}
        self.__dict__.update(_settings=given, _given_noise=noise, _runner=runner)
        if self.is_simulator and (noise is not None or self.feed_forward):
            _ = self._compiler  # a bad noise model, or an unsuitable chip, is refused now
        _ = self._actual

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Device is immutable. Use device.replace(...) for a changed copy.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in ("_settings", "_given_noise", "_runner")}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __repr__(self) -> str:
        shown = {k: v for k, v in self._settings.items() if k not in ("target", "backend")}
        if "profile" in shown:
            shown["profile"] = shown["profile"].name
        return f"Device({', '.join([repr(self.name), *(f'{k}={v!r}' for k, v in shown.items())])})"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other settings, such as `layout=`, `noise=` or `twirling=`."""
        if changes.keys() - {"layout"}:
            copy = type(self)(**(self._settings | changes))
            if "target" not in changes:
                if self._runner.own_options:
                    refuse_with_sampler(changes)
                copy._runner.inherit(self._runner)
            return copy
        # The runner is shared, and with it the connection and any open Session.
        copy, layout = object.__new__(type(self)), (self._settings | changes).get("layout")
        settings = {name: value for name, value in self._settings.items() if name != "layout"}
        settings |= {} if layout is None else {"layout": check_layout(layout)}
        copy.__dict__.update(self.__getstate__(), _settings=settings)
        return copy

    def simulated(self) -> Self:
        """Return a device that costs nothing: this one, or a simulation of IBM's calibration.

        Raises
        ------
        ValueError
            If this device uses a Sampler of the user's, which may do anything.
        """
        if self.uses_sampler:
            raise ValueError(
                f"qtabq cannot tell what the Sampler in {self!r} does or costs, so it cannot "
                "simulate it. Pass its backend, or Device('aer', noise=...), instead."
            )
        if self.is_simulator:
            return self
        kept = {name: self._settings.get(name) for name in ("profile", "layout", *SWITCHES)}
        return type(self)(self.chip, noise=self.noise, **(kept | self._sampler_switches))

    def unprotected(self) -> Self:
        """Return this device without twirling and decoupling, which change what a probe shows."""
        if any((switches := self._sampler_switches).values()):
            raise ValueError(
                "Probes must run without twirling and dynamical decoupling. Switch both off in "
                "your Sampler's options, or pass the backend in place of the Sampler."
            )
        return (
            self
            if switches or self.feed_forward
            else self.replace(**dict.fromkeys(SWITCHES, False))
        )

    @property
    def name(self) -> str:
        return self._runner.name

    @property
    def is_simulator(self) -> bool:
        """False only where shots spend QPU time."""
        return not self._runner.spends_qpu_time

    @property
    def uses_sampler(self) -> bool:
        """Whether the shots come from a Sampler of the user's, outside any budget."""
        return self._runner.uses_sampler

    @property
    def feed_forward(self) -> bool:
        """Whether the profile compiles to measurements and classically conditioned rotations."""
        return self.profile.feed_forward.enable

    @property
    def note(self) -> str:
        """What a report must say about this device's results; often nothing."""
        notes, noise = [], self.actual_noise if self.is_simulator else None
        if self.feed_forward:
            notes.append(FEED_FORWARD_NOTE)
            if noise is not None and self._actual is None and self.profile.feed_forward.compensate:
                notes.append(KNOWN_NOISE_NOTE)
        if isinstance(noise, Noise) and noise.has_coherent_errors and not noise.coherent:
            notes.append(INCOHERENT_NOTE)
        return " ".join(notes)

    @property
    def settings(self) -> Mapping[str, Any]:
        return MappingProxyType(self._settings)

    @property
    def profile(self) -> Profile:
        """How circuits are compiled and run."""
        return self._runner.profile

    @property
    def chip(self) -> Chip:
        """The gates and the calibration, as plain data."""
        chip = self._runner.chip
        # Only IBM's hardware knows `measure_2`, so a user's Sampler gets plain measurements.
        return for_feed_forward(chip, not self.uses_sampler) if self.feed_forward else chip

    @property
    def num_qubits(self) -> int | None:
        """The chip's size; None if there is no bound."""
        return self.chip.num_qubits

    @property
    def target(self) -> Target | None:
        """The gates, couplings and calibration; None for noiseless Aer."""
        return None if self.noise is None else self._compiler.target

    @cached_property
    def noise(self) -> "Noise | NoiseModel | None":
        """The noise that was given, or else the calibration's; None for noiseless Aer."""
        if self._given_noise is not None:
            return self._given_noise
        return calibrated_noise(self.chip) if self.num_qubits else None

    @property
    def actual_noise(self) -> "Noise | NoiseModel | None":
        """The noise that simulated shots suffer: the one that was given as such, or `noise`."""
        return self._settings.get("actual_noise", self.noise)

    @cached_property
    def setup(self) -> str:
        """The profile's name, and a hash of its settings and of any `noise` that was given."""
        digest = fingerprint([self.profile.choices, noise_key(self._given_noise)])
        return f"{self.profile.name} {digest[:8]}"

    def compile(
        self, program: Any, angles: ArrayLike | None = None, *, portable: bool = False
    ) -> QuantumCircuit:
        """Return the ISA circuit, bound if there is one row of `angles` or a fitted model.

        A `portable` one has the same outcomes, and goes through OpenQASM 3 and Aer. Under
        feed-forward it has nested `if`s, which IBM does not run.
        """
        if angles is None and not _is_model(program):
            circuit = self._form(program).circuit(None)
        else:
            form, values = self._bind(program, angles)
            if len(values) != 1:
                raise ValueError(f"compile binds one row of angles; got {len(values)}.")
            circuit = form.circuit(values[0])
        return portable_circuit(circuit) if portable else circuit

    def layout(self, program: Any) -> tuple[int, ...]:
        """Return where each qubit starts. `replace(layout=)` pins it."""
        return self._form(program).layout

    def sites(self, program: Any) -> list[Site]:
        """Return the name and the physical qubits of each distinct instruction that runs."""
        return self._form(program).sites

    def readout_errors(self, program: Any) -> np.ndarray:
        """Return P(read 1 | 0) and P(read 0 | 1) for each bit, as (bits, 2)."""
        return self._form(program).readout_errors()

    def run(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        shots: int | None = None,
        *,
        random_state: RandomState = None,
    ) -> Shots:
        """Take independent shots for each row of angles, and wait for them.

        Parameters
        ----------
        program : synthesizer, Ansatz, QuantumCircuit or Program
            What to run.
        angles : array of shape (angles,) or (rows, angles), optional
            The program's angles; for a circuit, in the order of its `parameters`.
        shots : int
            The shots for each row.
        random_state : int or Generator, optional
            On IBM's hardware, a request that is in the run's journal with the same seed is
            collected and not sent again. Pass a user's seed on as it is, None included.

        Returns
        -------
        Shots
            Its `bits` have the shape (rows, shots, bits).

        Raises
        ------
        BudgetError
            If the call does not fit the run's budget. Nothing is sent.
        JobError
            If a job fails or cannot be reached.
        TooLargeError
            If the circuit does not fit the chip, or its simulation does not fit this machine.
        """
        call = program, angles, shots, random_state
        return self._start(self._runner, *call, noise=self._actual, wait=True).result()

    def submit(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        shots: int | None = None,
        *,
        random_state: RandomState = None,
    ) -> Job:
        """Like `run`, without waiting in IBM's queue. Simulators finish at once."""
        call = program, angles, shots, random_state
        return self._start(self._runner, *call, noise=self._actual, wait=False)

    def simulate(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        shots: int | None = None,
        *,
        noise: "Noise | NoiseModel | None" = None,
        random_state: RandomState = None,
    ) -> Shots:
        """Predict the shots of `run` on this machine, from the device's `noise`. Nothing is spent.

        Another `noise` is applied to the very same circuit: placed and compensated as before.
        """
        simulator = Simulator(self.name, self.chip, self.profile)
        call = program, angles, shots, random_state
        return self._start(simulator, *call, noise=self._simulable(noise), wait=True).result()

    def probabilities(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        *,
        noise: "Noise | NoiseModel | None" = None,
    ) -> np.ndarray:
        """Return the simulated chance of each outcome, (rows, 2**bits), readout error included.

        Bit i is bit i of the index. The noise is as for `simulate`.
        """
        form, values = self._bind(program, angles, self._simulable(noise))
        return form.probabilities(values)

    def simulation_seconds(
        self,
        program: Any,
        angles: ArrayLike | None,
        shots: int,
        *,
        noise: "Noise | NoiseModel | None" = None,
    ) -> float:
        """Estimate the computing time of `simulate`; `TooLargeError` if it cannot fit."""
        form, values = self._bind(program, angles, self._simulable(noise))
        return form.simulation_seconds(values, whole_number("shots", shots))

    def noise_signature(self, program: Any) -> str:
        """Return a hash that is equal on two devices if their simulated shots cannot differ."""
        form = self._form(program)
        return (form.under(self._actual) if self._actual else form).noise_signature()

    def estimate_seconds(self, program: Any, calls: Calls) -> float:
        """Return the QPU seconds of `calls`, a (rows, shots) for each `run`; 0 on Aer."""
        counted = Counter(
            (whole_number("rows", rows), whole_number("shots", shots)) for rows, shots in calls
        )
        if self.num_qubits is None:
            return 0.0
        tariff = self._runner.tariff(self._form(program))
        return float(sum(times * tariff.price(*call) for call, times in counted.items()))

    def check_budget(self, program: Any, calls: Calls) -> None:
        """Raise `BudgetError` unless all of `calls` fit the budget. Simulators are free."""
        self.check_budgets([(program, calls)])

    def check_budgets(self, plan: Iterable[tuple[Any, Calls]]) -> None:
        """Like `check_budget`, for several programs with their calls, in the order of sending."""
        if not self.is_simulator:
            prices: dict[str, float] = defaultdict(float)
            for program, calls in plan:
                prices[self._form(program).key] += self.estimate_seconds(program, calls)
            self._runner.check_budget(prices)

    def paid_shots(
        self, program: Any, angles: ArrayLike | None, *, since: Sequence[str] = (), until: Shots
    ) -> list[Shots]:
        """Return the shots that the run has bought of one row of `angles`. Nothing is spent.

        They are those sent after the jobs `since`, and before `until` but under its calibration.
        """
        form, values = self._bind(program, angles)
        found = self._runner.paid_shots(form, values, since, until.job_ids)
        return [form.with_program_bits(FinishedJob(shots)).result() for shots in found]

    def likelihood(
        self, program: Any, angles: ArrayLike | None, bits: np.ndarray, parameters: NoiseParameters
    ) -> "Likelihood | None":
        """Return the likelihood of noise parameters given `bits` of one row, if it is tractable."""
        form, values = self._bind(program, angles)
        return form.likelihood(values[0], bits, parameters)

    def dry_run(
        self, program: Any, angles: ArrayLike | None = None, shots: int | None = None
    ) -> Bill:
        """Have IBM validate a call to `run` and say what it would bill. Nothing is spent.

        The result has `qpu_seconds` and `resource_units`. IBM's Open and Pay-As-You-Go plans have
        no dry runs, and raise a `ValueError`, as simulators do.
        """
        return self._runner.dry_run(*self._bind(program, angles), whole_number("shots", shots))

    def provenance(self, program: Any, taken: Sequence[Shots] = ()) -> dict[str, Any]:
        """Return, as plain data, what a methods section says of the shots `taken` of `program`.

        The keys are backend, profile, layout, calibration_date, versions, job_ids, billed_seconds
        and billed_resource_units. A value that is not known, or does not apply, is None.
        """
        bills = [Bill(shots.billed_seconds, shots.billed_resource_units) for shots in taken]
        bill = Bill.total(bills or [Bill(None, None)])
        sent_under = taken[0].calibration_date if taken else None
        return {
            "backend": self.name,
            "profile": self.profile.name,
            "layout": list(self.layout(program)),
            "calibration_date": sent_under or self.chip.calibration_date,
            "versions": dict(_versions()),
            "job_ids": [job_id for shots in taken for job_id in shots.job_ids],
            "billed_seconds": bill.qpu_seconds,
            "billed_resource_units": bill.resource_units,
        }

    def resources(self, program: Any, calls: Calls = ((1, 4096),)) -> CircuitResources:
        """Count gates, time and fidelity, and price `calls`. Nothing is run."""
        calls = list(calls)
        return replace(
            self._form(program).resources(),
            backend=self.name,
            qpu_seconds=self.estimate_seconds(program, calls),
            shots=sum(rows * shots for rows, shots in calls),
        )

    def seed(self, random_state: RandomState) -> RandomState:
        """Return the seed for a training loop, so that it can be replayed from the journal.

        That is `random_state`, except that on IBM's hardware None becomes the run's own seed.
        """
        return self._runner.seed(random_state)

    @contextmanager
    def session(self) -> Iterator["Device"]:
        """Keep one Batch or Session, as `mode` says, open for every call in the block."""
        with self._runner.held_open():
            yield self

    @cached_property
    def _compiler(self) -> Compiler:
        noise, layout = self._simulable(self.noise), self._settings.get("layout")
        chip = usable = self.chip
        if isinstance(self._given_noise, Noise):
            usable = with_failures(chip, self._given_noise, self.profile)
        if self.feed_forward:
            key = noise_key(self._given_noise)
            return FeedForwardCompiler(
                chip, self.profile, noise, layout, chip_to_place_on=usable, noise_key=key
            )
        given, switches = self._settings, self._sampler_switches
        chosen = "dynamical_decoupling" in given | switches or any(
            chooses_decoupling(given.get(name)) for name in ("profile", "target")
        )
        profile = switched(self.profile, switches) or self.profile
        return StaticCompiler(
            chip, profile, noise, layout, chip_to_place_on=usable, decoupling_chosen=chosen
        )

    @cached_property
    def _actual(self) -> AnyNoise | None:
        return self._simulable(self._settings.get("actual_noise"))

    @property
    def _sampler_switches(self) -> dict[str, Any]:
        """What the user's Sampler does in place of the profile's twirling and decoupling."""
        if self.uses_sampler:
            return dict.fromkeys(SWITCHES, False)
        return switches_in(self._runner.own_options) if self._runner.own_options else {}

    def _simulable(self, noise: "Noise | NoiseModel | None") -> AnyNoise | None:
        if not isinstance(noise, Noise):
            return None if noise is None else AerNoise(noise, self.chip)
        if self.feed_forward and noise.idle_phases:
            raise ValueError(
                "Feed-forward circuits cannot be simulated with zz or detuning. Switch them off "
                "with noise.without('zz', 'detuning'), or use a profile such as 'heron'."
            )
        return noise

    def _form(self, program: Any) -> Form:
        if isinstance(program, Bundle):
            return BundleForm(program, self._bind)
        if _is_model(program):
            return program.placed_on(self)._form(program.program())
        return self._compiler.form(as_program(program))

    def _bind(
        self, program: Any, angles: ArrayLike | None, noise: AnyNoise | None = None
    ) -> tuple[Form, np.ndarray]:
        if angles is None:
            angles = program.angles_for(program.placed_on(self)) if _is_model(program) else ()
        elif isinstance(angles, Mapping):
            angles = named_row(program.ansatz_ if _is_model(program) else program, angles)
        rows = np.atleast_2d(np.asarray(angles, dtype=float))
        if rows.ndim != 2 or not len(rows):
            raise ValueError(f"Expected angles of shape (rows, angles); got {rows.shape}.")
        finite("Angles", rows)
        form = self._form(program)
        return form.under(noise) if noise else form, form.values(rows)

    def _start(
        self,
        runner: Runner,
        program: Any,
        angles: ArrayLike | None,
        shots: int | None,
        seed: RandomState,
        *,
        noise: AnyNoise | None,
        wait: bool,
    ) -> Job:
        if shots is None:
            raise TypeError("Give the number of shots, as in device.run(model, shots=1000).")
        shots, rng = whole_number("shots", shots), random_generator(seed)
        form, values = self._bind(program, angles, noise)
        if len(values) * shots * form.num_bits > MAX_BITS:
            raise TooLargeError(
                f"{len(values):,} rows of {shots:,} shots of {form.num_bits} bits need over "
                f"{MAX_BITS >> 30} GiB. Ask for them in several calls."
            )
        job = runner.start(form, values, shots, None if seed is None else rng, wait=wait)
        return form.with_program_bits(job)


@cache
def _versions() -> dict[str, str]:
    libraries = ("qiskit", "qiskit-aer", "qiskit-ibm-runtime")
    return {"qtabq": __version__} | {name: version(name) for name in libraries}


def _is_model(value: object) -> bool:
    return hasattr(value, "placed_on")


DeviceLike: TypeAlias = Device | str | BackendV2 | BaseSamplerV2 | Profile


def check_device(device: object, name: str = "device") -> Device:
    """Return the `Device` that an argument called `name` stands for.

    A name, backend, Sampler or profile becomes `Device(device)`. That refuses IBM's hardware,
    which needs a budget, so a name alone never spends QPU time.

    >>> check_device("aer")
    Device('aer')
    """
    if not isinstance(device, DeviceLike):
        raise TypeError(
            f"{name} must be a Device, such as Device('fake_fez'), or its name; got {device!r}."
        )
    return device if isinstance(device, Device) else Device(device)
