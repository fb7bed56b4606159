"""`Device`: compile, run, simulate and price programs on Aer, a simulated chip or IBM's."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2
from qiskit.providers import BackendV2

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.hardware.bundle import Bundle, BundleForm
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.device_settings import DeviceSettings
from qtabq.hardware.errors import TooLargeError
from qtabq.hardware.form import Form
from qtabq.hardware.programs import as_program, named_row
from qtabq.hardware.resources import CircuitResources
from qtabq.hardware.runner import Runner, Simulator
from qtabq.hardware.shots import Job, Shots

Calls = Iterable[tuple[int, int]]

MAX_BITS = 1 << 32  # 4 GiB of Booleans


class Device(DeviceSettings):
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
        Noise to simulate in place of the calibration.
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
    max_qpu_seconds : float, optional
        The most that the run may spend in all. IBM's hardware requires it.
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

    def compile(self, program: Any, angles: ArrayLike | None = None) -> QuantumCircuit:
        """Return the ISA circuit, bound if there is one row of `angles` or a fitted model."""
        if angles is None and not _is_model(program):
            return self._form(program).circuit(None)
        form, values = self._bind(program, angles)
        if len(values) != 1:
            raise ValueError(f"compile binds one row of angles; got {len(values)}.")
        return form.circuit(values[0])

    def layout(self, program: Any) -> tuple[int, ...]:
        """Return where each qubit starts. `replace(layout=)` pins it."""
        return self._form(program).layout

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
        return self._start(self._runner, program, angles, shots, random_state, True).result()

    def submit(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        shots: int | None = None,
        *,
        random_state: RandomState = None,
    ) -> Job:
        """Like `run`, without waiting in IBM's queue. Simulators finish at once."""
        return self._start(self._runner, program, angles, shots, random_state, False)

    def simulate(
        self,
        program: Any,
        angles: ArrayLike | None = None,
        shots: int | None = None,
        *,
        random_state: RandomState = None,
    ) -> Shots:
        """Like `run`, but always simulated from `noise` on this machine. Nothing is spent."""
        simulator = Simulator(self.name, self.chip, self.profile)
        return self._start(simulator, program, angles, shots, random_state, True).result()

    def probabilities(self, program: Any, angles: ArrayLike | None = None) -> np.ndarray:
        """Return the simulated chance of each outcome, (rows, 2**bits), readout error included.

        Bit i is bit i of the index. For IBM's hardware this predicts from the calibration.
        """
        form, values = self._bind(program, angles)
        return form.probabilities(values)

    def simulation_seconds(self, program: Any, angles: ArrayLike | None, shots: int) -> float:
        """Estimate the computing time of `simulate`; `TooLargeError` if it cannot fit."""
        form, values = self._bind(program, angles)
        return form.simulation_seconds(values, whole_number("shots", shots))

    def noise_signature(self, program: Any) -> str:
        """Return a hash that is equal on two devices if their simulations cannot differ."""
        return self._form(program).noise_signature()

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
        if not self.is_simulator:
            price = self.estimate_seconds(program, calls)
            self._runner.check_budget(self._form(program).key, price)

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

    def _form(self, program: Any) -> Form:
        if isinstance(program, Bundle):
            return BundleForm(program, self._bind)
        if _is_model(program):
            return program.placed_on(self)._form(program.program())
        return self._compiler.form(as_program(program))

    def _bind(self, program: Any, angles: ArrayLike | None) -> tuple[Form, np.ndarray]:
        if angles is None:
            angles = program.angles_for(program.placed_on(self)) if _is_model(program) else ()
        elif isinstance(angles, Mapping):
            angles = named_row(program.ansatz_ if _is_model(program) else program, angles)
        rows = np.atleast_2d(np.asarray(angles, dtype=float))
        if rows.ndim != 2 or not len(rows):
            raise ValueError(f"Expected angles of shape (rows, angles); got {rows.shape}.")
        if not np.isfinite(rows).all():
            raise ValueError(f"Angles must be finite; got {rows[~np.isfinite(rows)][0]}.")
        form = self._form(program)
        return form, form.values(rows)

    def _start(
        self,
        runner: Runner,
        program: Any,
        angles: ArrayLike | None,
        shots: int | None,
        seed: RandomState,
        wait: bool,
    ) -> Job:
        if shots is None:
            raise TypeError("Give the number of shots, as in device.run(model, shots=1000).")
        shots, rng = whole_number("shots", shots), random_generator(seed)
        form, values = self._bind(program, angles)
        if len(values) * shots * form.num_bits > MAX_BITS:
            raise TooLargeError(
                f"{len(values):,} rows of {shots:,} shots of {form.num_bits} bits need over "
                f"{MAX_BITS >> 30} GiB. Ask for them in several calls."
            )
        job = runner.start(form, values, shots, None if seed is None else rng, wait=wait)
        return form.with_program_bits(job)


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
