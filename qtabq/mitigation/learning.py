"""Learn a chip's noise from probe circuits, and test it on the shots of a model's own circuit."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qtabq.arguments import RandomState, positive_number, random_generator
from qtabq.hardware import Device, check_device
from qtabq.hardware.compiling.regions import regions
from qtabq.hardware.pricing import Tariff
from qtabq.hardware.probes import NoiseProbes
from qtabq.mitigation.forecast import can_simulate, score_of_shots, simulated_bits
from qtabq.mitigation.learned_noise import OWN_CIRCUIT, LearnedNoise
from qtabq.noise.chip import DEAD, REP_DELAY
from qtabq.noise.experiments import ExperimentCounts
from qtabq.noise.fitting import NoiseFit, fit_noise, p_value, p_value_of_largest, residuals
from qtabq.noise.model import Noise
from qtabq.noise.parameters import KINDS, NoiseParameters
from qtabq.storage import fingerprint
from qtabq.table_circuit import TableCircuit

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike

_OWN_SHARE = 0.25  # of the time goes to the model's circuit: its shares are then right to 0.005
_LEAST_SHOTS = 100  # of each probe; with fewer, most rates would show no error at all
_MOST_SECONDS = 600  # a month of IBM's Open Plan; the chip drifts more than further shots tell
_MOST_SPARE_QUBITS = 200  # every IBM chip is probed whole, but not a stand-in line of thousands
_PREDICTED_SHOTS = 40_000  # so that most of a difference from the measured shots is their own
# The share of the noise's effect on a bit that a right model may miss, as its rates have intervals
# of about that width.
_RATE_ERROR = 0.1
_ENTANGLERS = ("cz", "ecr", "cx")
_NOT_UNDER_FEED_FORWARD = ("two_qubit", "zz", "detuning")


def learn_noise(
    model: Any,
    device: "DeviceLike",
    *,
    qpu_seconds: float = 30,
    angles: ArrayLike | None = None,
    earlier: LearnedNoise | None = None,
    random_state: RandomState = None,
) -> LearnedNoise:
    """Measure a chip's noise, and say how it differs from the calibration.

    Three quarters of the time go to short probe circuits, which run on all healthy qubits at once,
    and the rest to the model's own circuit. On IBM's hardware both are priced before either is
    sent, and the same call in the same run collects them again.

    Parameters
    ----------
    model : synthesizer, QuantumKMeans, Ansatz or QuantumCircuit
        What will run on the chip. An estimator must be fitted.
    device : Device or str
        The chip. Its `noise`, by default the calibration, is the prior.
    qpu_seconds : float, default 30
        The most that the two requests are priced at, up to 600.
    angles : array-like, optional
        The angles of an `Ansatz` or a `QuantumCircuit`.
    earlier : LearnedNoise, optional
        An earlier result for this chip. New shots are taken, and the report lists what changed.
    random_state : int or numpy.random.Generator, optional
        Seeds simulated shots. On IBM's hardware it names the requests.

    Returns
    -------
    LearnedNoise
        A report. Pass its `noise` to ``device.replace(noise=...)``, and fit the model again.

    Raises
    ------
    BudgetError
        If the two requests do not fit the run's budget. Nothing is sent.

    Examples
    --------
    >>> from qtabq import Ansatz
    >>> chip = Device("line", num_qubits=2)
    >>> chip = chip.replace(actual_noise=chip.noise.replace(readout=(0.01, 0.1)))
    >>> found = learn_noise(Ansatz.layered("n1"), chip, angles=[1.0], random_state=0)
    >>> round(found.noise.misread(0)[1], 1), found.explained
    (0.1, True)
    """
    device = check_device(device)
    if positive_number("qpu_seconds", qpu_seconds) > _MOST_SECONDS:
        raise ValueError(f"qpu_seconds is at most {_MOST_SECONDS}; got {qpu_seconds!r}.")
    if earlier is not None:
        _check_earlier(earlier, device)
    own = _OwnCircuit.of(model, device, angles)
    in_use = {frozenset(qubits) for _, qubits in own.device.sites(own.program)}
    parameters, plain = _parameters(device, in_use), own.device.unprotected()
    probes = NoiseProbes.of(parameters, device.num_qubits or 1 + max(map(max, in_use)))
    shots, own_shots = _planned_shots(probes, plain, own, qpu_seconds)
    plan = [(probes.bundle, [(len(probes.bundle.angles), shots)])]
    if own_shots:
        plan.append((own.program, [(1, own_shots)]))
    plain.check_budgets(plan)

    since = earlier.provenance["job_ids"] if earlier else []
    base = int(random_generator(device.seed(random_state)).integers(1 << 62))
    seeds = np.random.default_rng([base, int(fingerprint(since)[:16], 16)]).integers(
        1 << 62, size=2
    )
    taken = [plain.run(probes.bundle, probes.bundle.angles, shots, random_state=seeds[0])]
    counts, bits, paid, others = probes.counts(taken[0].bits), None, [], []
    if own_shots:
        # Sent only now: until the probes end, the budget counts them at twice their price.
        taken.append(own.device.run(own.program, own.angles, own_shots, random_state=seeds[1]))
        paid = own.device.paid_shots(own.program, own.angles, since=since, until=taken[0])
        bits = np.concatenate([each.bits[0] for each in (taken[1], *paid)])
        likelihood = own.device.likelihood(own.program, own.angles, bits, parameters)
        others = [] if likelihood is None else [likelihood]
    with threadpool_limits(1, "blas"):  # sums in one order, so that a replay finds the same noise
        fit = fit_noise(parameters, counts, others)
    noise = parameters.noise(fit.supported, rounded=True)
    checks, shares, scores = _probe_checks(counts, fit), pd.DataFrame(), pd.Series(dtype=float)
    if bits is not None and (compared := own.compare(bits, parameters.base, noise)):
        checks.loc[OWN_CIRCUIT], shares, scores = compared
    provenance = own.device.provenance(own.program, taken) | {
        "qpu_seconds": _price(plain, *plan[0]) + _price(own.device, own.program, [(1, own_shots)]),
        "reused_job_ids": [job_id for each in paid for job_id in each.job_ids],
    }
    return LearnedNoise.of(fit, noise, in_use, checks, shares, scores, provenance, earlier)


@dataclass(frozen=True, eq=False)
class _OwnCircuit:
    """The model's circuit as it runs on `device`. `table` is None if it stands for no rows."""

    device: Device
    program: Any
    angles: Any
    table: TableCircuit | None = None

    @classmethod
    def of(cls, model: Any, device: Device, angles: ArrayLike | None) -> "_OwnCircuit":
        is_estimator = hasattr(model, "placed_on") or hasattr(model, "typical_call")
        if angles is not None and is_estimator:
            raise ValueError("angles= is for an Ansatz or a QuantumCircuit; a model has its own.")
        if hasattr(model, "typical_call"):
            return cls(*model.typical_call(device))
        if is_estimator:
            placed = model.placed_on(device)
            table = getattr(model, "model_", model)
            return cls(placed, model.program(), model.angles_for(placed), table)
        device.compile(model, () if angles is None else angles)  # one row, and the right angles
        return cls(device, model, angles)

    def compare(
        self, bits: np.ndarray, prior: Noise, learned: Noise
    ) -> tuple[list[float], pd.DataFrame, pd.Series] | None:
        """Return a row of the checks, then the shares of 1s and the scores under each noise."""
        call = self.device, self.program, self.angles, _PREDICTED_SHOTS
        noises = {"calibration": prior, "learned": learned, "noiseless": Noise()}
        predicted = {
            name: found.bits
            for name, noise in noises.items()
            if (found := simulated_bits(*call, noise=noise)) is not None
        }
        if len(predicted) < len(noises):
            return None
        shots = predicted | {"measured": bits}
        parities = {name: _odd_shares(own) for name, own in shots.items()}

        def z(name: str) -> np.ndarray:
            expected, seen, counts = (
                parities[name],
                parities["measured"],
                (len(shots[name]), len(bits)),
            )
            pooled = (counts[0] * expected + counts[1] * seen + 0.5) / (sum(counts) + 1)
            variance = pooled * (1 - pooled) * (1 / counts[0] + 1 / counts[1])
            variance += (_RATE_ERROR * (expected - parities["noiseless"])) ** 2
            return (seen - expected) / np.sqrt(variance)

        row = [
            len(bits),
            _size(z("calibration")),
            _size(z("learned")),
            p_value_of_largest(z("learned")),
        ]
        shares = pd.DataFrame({name: own.mean(axis=0) for name, own in shots.items()})
        scores = {}
        if self.table is not None:  # on equally many shots, as a score grows with their number
            count = min(map(len, shots.values()))
            scores = score_of_shots(self.table, {name: own[:count] for name, own in shots.items()})
        return row, shares, pd.Series(scores, dtype=float)


def _check_earlier(earlier: object, device: Device) -> None:
    if not isinstance(earlier, LearnedNoise):
        raise TypeError(f"earlier must be a result of learn_noise; got {earlier!r:.200}.")
    if (backend := earlier.provenance["backend"]) != device.name:
        raise ValueError(f"earlier is a report on {backend}, and not {device.name}. Leave it out.")


def _parameters(device: Device, in_use: set[frozenset[int]]) -> NoiseParameters:
    """List the rates of the sites in use, and of those that placement could move to.

    Probing those costs no QPU time. Left at their calibration, they would look better than the
    measured ones, and draw the next fit to them.
    """
    chip, prior = device.chip, Noise() if device.noise is None else device.noise
    if not isinstance(prior, Noise):
        raise TypeError(
            "learn_noise starts from the device's noise, which must be a Noise. To learn an Aer "
            "NoiseModel, pass it as actual_noise=."
        )
    entangler = next((name for name in _ENTANGLERS if name in chip.gates), None)
    if entangler is None or not {"rz", "sx"} <= chip.gates.keys():
        raise ValueError(
            f"The probes need rz, sx and one of {_ENTANGLERS}, and {device.name} has "
            f"{sorted(chip.gates)}. Use a chip such as 'line' or 'fake_fez'."
        )
    qubits, gates = {qubit for site in in_use for qubit in site}, chip.gates[entangler]
    if None in gates:
        pairs = {(min(site), max(site)) for site in in_use if len(site) == 2}
    else:
        if len(chip.coherence) <= _MOST_SPARE_QUBITS and not device.uses_sampler:
            qubits |= next(regions(chip, device.profile)).good
        alive = [s for s, (error, _) in gates.items() if s and error < DEAD and qubits >= {*s}]
        pairs = {(a, b) for a, b in alive if a < b or (b, a) not in alive}
    kinds = [k for k in KINDS if not (device.feed_forward and k in _NOT_UNDER_FEED_FORWARD)]
    return NoiseParameters.on(prior, sorted(qubits), sorted(pairs), entangler, kinds)


def _planned_shots(
    probes: NoiseProbes, plain: Device, own: _OwnCircuit, seconds: float
) -> tuple[int, int]:
    """Return the shots of each row of probes, and those of the model's circuit.

    That gets none if it is too large to simulate, as its shots could then test nothing.
    """

    def probe_price(shots: int) -> float:
        return _price(plain, probes.bundle, [(len(probes.bundle.angles), shots)])

    def own_price(shots: int) -> float:
        return _price(own.device, own.program, [(1, shots)])

    def most_shots(price: Callable[[int], float], allowed: float) -> int:
        return bisect_right(range(1, int(seconds / REP_DELAY)), allowed, key=price)

    own_shots = 0
    if can_simulate(own.device, own.program, own.angles):
        own_shots = max(most_shots(own_price, _OWN_SHARE * seconds), _LEAST_SHOTS)
    least = probe_price(_LEAST_SHOTS) + own_price(own_shots and _LEAST_SHOTS)
    if least > seconds:
        raise ValueError(
            f"Learning the noise of {plain.name} needs qpu_seconds={least:g} or more; got "
            f"{seconds:g}. Nothing was sent."
        )
    return most_shots(probe_price, seconds - own_price(own_shots)), own_shots


def _price(device: Device, program: Any, calls: list[tuple[int, int]]) -> float:
    """Aer is free, and is sized as a usual chip would be."""
    ((rows, shots),) = calls
    return shots and (
        device.estimate_seconds(program, calls) or Tariff(REP_DELAY, rows).price(rows, shots)
    )


def _probe_checks(counts: list[ExperimentCounts], fit: NoiseFit) -> pd.DataFrame:
    """Return, by experiment, how far the counts lie from the calibration and from the fit."""
    rows = {}
    for name in dict.fromkeys(each.experiment.name for each in counts):
        own = [each for each in counts if each.experiment.name == name]
        before, after = (
            np.concatenate([residuals(each, vector).ravel() for each in own])
            for vector in (fit.parameters.vector(), fit.vector)
        )
        sites = [qubit for each in own for site in each.sites for qubit in site]
        shots = sum(each.counts.sum() * each.experiment.size for each in own) // len(set(sites))
        rows[name] = shots, _size(before), _size(after), p_value(after)
    columns = ["shots", "calibration", "learned", "p_value"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _size(z: np.ndarray) -> float:
    return float(np.sqrt(np.square(z).mean()))


def _odd_shares(bits: np.ndarray) -> np.ndarray:
    """Return how often each bit is 1, and how often each two differ."""
    signs = np.ones((len(bits), bits.shape[1] + 1), np.float32)
    signs[:, 1:] -= 2 * bits
    products = (signs.T @ signs).astype(float) / len(bits)
    return (1 - products[np.triu_indices(len(products), 1)]) / 2
