"""One description of where circuits run: Aer, a simulated chip, or IBM's hardware."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qtabq.arguments import RandomState, whole_number
from qtabq.circuits.template import Program, Template
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.compiled import Compiled, compile_once
from qtabq.hardware.compiling.profiles import Profile, load_profile
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.pricing import Tariff
from qtabq.hardware.resolve import backend_behind, check_layout, is_a, local_chip
from qtabq.hardware.resources import CircuitResources, fidelity_and_duration
from qtabq.hardware.samplers import run_sampler
from qtabq.hardware.shots import FinishedJob, Job, Shots
from qtabq.hardware.simulation.aer_noise import AerNoise, noise_key
from qtabq.hardware.simulation.noise import Noise, calibrated_noise
from qtabq.hardware.simulation.simulator import Simulation
from qtabq.storage import StrPath, fingerprint

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

    from qtabq.hardware.ibm.runtime import Runtime

Calls = Iterable[tuple[int, int]]

MAX_BITS = 1 << 32  # 4 GiB of Booleans
_KEPT_SIMULATIONS = 8


class Device:
    """Where circuits run. Immutable; it copies and pickles without a connection or a token.

    `target` is "aer", a fake backend such as "fake_fez", an IBM backend such as "ibm_fez", a
    profile's stand-in chip such as "line", a `BackendV2`, or a Sampler (with `backend=` if it
    does not know its own).

    - `profile`: a shipped profile's name or a TOML file; by default chosen from the backend.
    - `layout`: the physical qubit for each of the circuit's; by default searched for.
    - `noise`: a `Noise` or an Aer `NoiseModel` to simulate in place of the calibration.
    - `num_qubits`: the size of "line" and "all_to_all".

    IBM's hardware needs `instance`, `run` (a name for the journal and the budget) and
    `max_qpu_seconds`. It also takes `mode` ("job", "batch" or "session"), `account` (the name of
    a saved account) and `home` (the folder for journals).

    >>> Device("line", num_qubits=5)
    Device('line', num_qubits=5)
    """

    _settings: dict[str, Any]
    _source: Any
    _runtime: "Runtime | None"

    def __init__(
        self,
        target: str | BackendV2 | BaseSamplerV2 | Profile = "aer",
        *,
        backend: BackendV2 | None = None,
        profile: StrPath | Profile | None = None,
        layout: Sequence[int] | None = None,
        noise: "Noise | NoiseModel | None" = None,
        num_qubits: int | None = None,
        instance: str | None = None,
        run: str | None = None,
        max_qpu_seconds: float | None = None,
        mode: str | None = None,
        account: str | None = None,
        home: StrPath | None = None,
    ) -> None:
        settings: dict[str, Any] = {
            "backend": backend,
            "profile": None if profile is None else load_profile(profile),
            "layout": None if layout is None else check_layout(layout),
            "noise": noise,
            "num_qubits": None if num_qubits is None else whole_number("num_qubits", num_qubits),
        }
        paying: dict[str, Any] = {
            "instance": instance,
            "run": run,
            "max_qpu_seconds": max_qpu_seconds,
            "mode": mode,
            "account": account,
            "home": home,
        }
        source = backend_behind(target, backend)
        on_ibm = is_a(source, "IBMBackend") or (
            isinstance(source, str) and source.startswith("ibm_")
        )
        if not (noise is None or isinstance(noise, Noise) or is_a(noise, "NoiseModel")):
            raise TypeError(f"noise must be a Noise or an Aer NoiseModel; got {noise!r}.")
        if noise is not None and (on_ibm or isinstance(target, BaseSamplerV2)):
            raise ValueError("noise= is for simulated devices, such as 'aer' or 'fake_fez'.")
        runtime = None
        if on_ibm:
            from qtabq.hardware.ibm.runtime import Runtime

            runtime = Runtime.for_target(target, source, settings["profile"], **paying)
            # The name stands in for the user's objects, which hold their token.
            target, source, settings["backend"] = runtime.backend, None, None
            settings["profile"], paying["mode"] = runtime.chosen_profile, runtime.grouping.mode
        given = {k: v for k, v in ({"target": target} | settings | paying).items() if v is not None}
        self.__dict__.update(_settings=given, _source=source, _runtime=runtime)
        if not on_ibm:
            _ = self._noise  # a bad name or noise model is refused now

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Device is immutable. Use device.replace(...) for a changed copy.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in ("_settings", "_source", "_runtime")}

    def __deepcopy__(self, memo: dict) -> "Device":
        return self

    def __repr__(self) -> str:
        shown = {k: v for k, v in self._settings.items() if k not in ("target", "backend")}
        if "profile" in shown:
            shown["profile"] = shown["profile"].name
        return f"Device({', '.join([repr(self.name), *(f'{k}={v!r}' for k, v in shown.items())])})"

    def replace(self, **changes: Any) -> "Device":
        """Return a copy with other settings, such as `layout=` or `noise=`."""
        if self._runtime and changes.keys() <= {"layout"}:  # keep the connection and the session
            copy = object.__new__(Device)
            layout = changes.get("layout", self._settings.get("layout"))
            settings = {k: v for k, v in self._settings.items() if k != "layout"}
            settings |= {} if layout is None else {"layout": check_layout(layout)}
            copy.__dict__.update(self.__getstate__(), _settings=settings)
            return copy
        copy = Device(**(self._settings | changes))
        if self._runtime and copy._runtime and "target" not in changes:
            copy._runtime.own_options = self._runtime.own_options
            copy._runtime.service = self._runtime.service
        return copy

    @property
    def name(self) -> str:
        if self._runtime:
            return self._runtime.backend
        return self._source if isinstance(self._source, str) else self._source.name

    @property
    def is_simulator(self) -> bool:
        """False only where shots spend QPU time."""
        return self._runtime is None

    @property
    def settings(self) -> Mapping[str, Any]:
        """The arguments that were given, such as "target" and "layout"."""
        return MappingProxyType(self._settings)

    @property
    def profile(self) -> Profile:
        return self._chip_and_profile[1]

    @property
    def num_qubits(self) -> int | None:
        """None if there is no bound."""
        return self._chip.num_qubits

    @property
    def target(self) -> Target | None:
        """The gates, couplings and calibration; None for noiseless Aer."""
        return None if self._noise is None else self._target

    @cached_property
    def noise(self) -> "Noise | NoiseModel | None":
        """The noise that was given, or else the calibration's; None for noiseless Aer."""
        if (given := self._given_noise) is not None:
            return given
        return calibrated_noise(self._chip) if self._chip.num_qubits else None

    @cached_property
    def setup(self) -> str:
        """The profile's name, and a hash of its settings and of any noise that was given."""
        digest = fingerprint([self.profile.choices, noise_key(self._given_noise)])
        return f"{self.profile.name} {digest[:8]}"

    def compile(self, model: Any, angles: ArrayLike | None = None) -> QuantumCircuit:
        """Return the ISA circuit of a program or a fitted model, bound if there are angles."""
        if not hasattr(model, "template"):
            device = model.placed_on(self)
            angles = model.angles_for(device) if angles is None else angles
            return device.compile(model.program(), angles)
        if angles is None:
            return self._compile(model)[1].circuit.copy()
        compiled, values = self._bind(model, angles)
        if len(values) != 1:
            raise ValueError(f"compile binds one row of angles; got {len(values)}.")
        return compiled.circuit.assign_parameters(values[0])

    def layout(self, program: Any) -> tuple[int, ...]:
        """Return where each qubit of a program or a model starts. `replace(layout=)` pins it."""
        if not hasattr(program, "template"):
            return program.placed_on(self).layout(program.program())
        return self._compile(program)[1].layout

    def readout_errors(self, program: Program) -> np.ndarray:
        """Return P(read 1 | 0) and P(read 0 | 1) for each clbit, as (clbits, 2)."""
        measured, noise = self._compile(program)[1].measured, self._noise or Noise()
        return np.array([noise.misread(q) for q in sorted(measured, key=measured.__getitem__)])

    def run(
        self, program: Program, angles: ArrayLike, shots: int, *, random_state: RandomState = None
    ) -> Shots:
        """Take `shots` independent shots for each row of `angles` (rows, model angles).

        On IBM's hardware a request that is already in the run's journal is collected, not sent.
        Pass the user's `random_state` on as it is, None included: see docs/hardware.md.
        """
        return self._start(program, angles, shots, random_state, wait=True).result()

    def submit(
        self, program: Program, angles: ArrayLike, shots: int, *, random_state: RandomState = None
    ) -> Job:
        """Like `run`, without waiting in IBM's queue. Simulators finish at once."""
        return self._start(program, angles, shots, random_state, wait=False)

    def probabilities(self, program: Program, angles: ArrayLike) -> np.ndarray:
        """Return the simulated chance of each outcome, (rows, 2**clbits), readout error included.

        Clbit i is bit i of the index. For IBM's hardware this predicts from the calibration.
        """
        compiled, values = self._bind(program, angles)
        return self._simulation(compiled).probabilities(values)

    def simulation_seconds(self, program: Program, angles: ArrayLike, shots: int) -> float:
        """Estimate the computing time of a simulated `run`; `TooLargeError` if it cannot fit."""
        compiled, values = self._bind(program, angles)
        return self._simulation(compiled).seconds(values, whole_number("shots", shots))

    def estimate_seconds(self, program: Program, calls: Calls) -> float:
        """Return the QPU seconds of `calls`, a (rows, shots) for each `run`; 0 on Aer."""
        counted = Counter(
            (whole_number("rows", rows), whole_number("shots", shots)) for rows, shots in calls
        )
        if self.num_qubits is None:
            return 0.0
        tariff = self._tariff(self._compile(program)[1])
        return float(sum(times * tariff.price(*call) for call, times in counted.items()))

    def check_budget(self, program: Program, calls: Calls) -> None:
        """Raise `BudgetError` unless all of `calls` fit the budget. Simulators are free."""
        if self._runtime:
            key = self._compile(program)[1].key
            self._runtime.check_budget(key, self.estimate_seconds(program, calls))

    def resources(self, program: Program, calls: Calls = ((1, 4096),)) -> CircuitResources:
        """Count gates, time and fidelity, and price `calls`. Nothing is run."""
        compiled, calls = self._compile(program)[1], list(calls)
        if compiled not in self._figures:
            noise, method = self._noise or Noise(), self.profile.scheduling.method
            self._figures[compiled] = fidelity_and_duration(compiled, noise, method)
        fidelity, duration = self._figures[compiled]
        return CircuitResources(
            backend=self.name,
            profile=self.profile.name,
            layout=compiled.layout,
            logical=compiled.logical,
            transpiled=compiled.transpiled,
            duration=duration,
            fidelity=fidelity,
            qpu_seconds=self.estimate_seconds(program, calls),
            shots=sum(rows * shots for rows, shots in calls),
        )

    def seed(self, random_state: RandomState) -> RandomState:
        """Return the seed for a training loop, so that it can be replayed from the journal.

        That is `random_state`, except that on IBM's hardware None becomes the run's own seed.
        """
        if self._runtime and random_state is None:
            return int(fingerprint(self._settings["run"])[:8], 16)
        return random_state

    @contextmanager
    def session(self) -> Iterator["Device"]:
        """Keep one Batch or Session, as `mode` says, open for every call in the block."""
        with self._runtime.held_open() if self._runtime else nullcontext():
            yield self

    @cached_property
    def _given_noise(self) -> Any:
        own = getattr(getattr(self._source, "options", None), "noise_model", None)
        return self._settings.get("noise", own)

    @cached_property
    def _chip_and_profile(self) -> tuple[Chip, Profile]:
        if self._runtime:
            return self._runtime.chip, self._runtime.profile
        chip, usual = local_chip(self._source, self._given_noise, self._settings.get("num_qubits"))
        profile = self._settings.get("profile", usual).over(usual)
        return (
            chip.with_fractional_gates if profile.optimization.fractional_gates else chip,
            profile,
        )

    @property
    def _chip(self) -> Chip:
        return self._chip_and_profile[0]

    @cached_property
    def _target(self) -> Target:
        return self._chip.target()

    @cached_property
    def _noise(self) -> Noise | AerNoise | None:
        noise = self.noise
        return noise if noise is None or isinstance(noise, Noise) else AerNoise(noise, self._chip)

    @cached_property
    def _simulations(self) -> dict[Compiled, Simulation]:
        return {}

    @cached_property
    def _figures(self) -> WeakKeyDictionary[Compiled, tuple[float, float]]:
        return WeakKeyDictionary()

    def _compile(self, program: Program) -> tuple[Template, Compiled]:
        if not hasattr(program, "template"):
            raise TypeError(
                f"Expected a program; got {type(program).__name__}. Pass model.program() or "
                "AnsatzProgram(ansatz). For a model's costs, call qtabq.resources(model, device)."
            )
        template = program.template(fractional=self.profile.optimization.fractional_gates)
        layout = self._settings.get("layout")
        return template, compile_once(template, self._chip, self.profile, layout)

    def _bind(self, program: Program, angles: ArrayLike) -> tuple[Compiled, np.ndarray]:
        rows = np.atleast_2d(np.asarray(angles, dtype=float))
        if rows.ndim != 2 or not len(rows):
            raise ValueError(f"Expected angles of shape (rows, angles); got {rows.shape}.")
        if not np.isfinite(rows).all():
            raise ValueError(f"Angles must be finite; got {rows[~np.isfinite(rows)][0]}.")
        template, compiled = self._compile(program)
        values = compiled.values(template, rows)
        compiled.check(self._target, values)
        return compiled, values

    def _simulation(self, compiled: Compiled) -> Simulation:
        if (simulation := self._simulations.get(compiled)) is None:
            if isinstance(self._noise, AerNoise):
                self._noise.check_touches(compiled.sites)
            simulation = Simulation(compiled, self._noise, self.profile.scheduling.method)
            if len(self._simulations) >= _KEPT_SIMULATIONS:
                self._simulations.clear()
            self._simulations[compiled] = simulation
        return simulation

    def _tariff(self, compiled: Compiled) -> Tariff:
        if self._runtime:
            return self._runtime.tariff(compiled)
        twirled = self.profile.twirling.gates or self.profile.twirling.measure
        seconds = self._chip.rep_delay + compiled.duration
        return Tariff(seconds, compiled.circuit.num_parameters, twirled)

    def _start(
        self, program: Program, angles: ArrayLike, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        shots, rng = whole_number("shots", shots), np.random.default_rng(seed)
        compiled, values = self._bind(program, angles)
        if len(values) * shots * compiled.num_clbits > MAX_BITS:
            raise TooLargeError(
                f"{len(values):,} rows of {shots:,} shots of {compiled.num_clbits} bits need over "
                f"{MAX_BITS >> 30} GiB. Ask for them in several calls."
            )
        if self._runtime:
            label = None if seed is None else int(rng.integers(1 << 62))
            return self._runtime.start(compiled, values, shots, label, wait=wait)
        if isinstance(sampler := self._settings["target"], BaseSamplerV2):
            if isinstance(self._noise, AerNoise):
                self._noise.check_touches(compiled.sites)
            bits, job_ids = run_sampler(sampler, compiled.circuit, values, shots, rng)
            return FinishedJob(Shots(bits, self.name, job_ids))
        return FinishedJob(Shots(self._simulation(compiled).sample(values, shots, rng), self.name))


DeviceLike = Device | str | BackendV2 | BaseSamplerV2 | Profile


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
