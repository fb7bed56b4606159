"""Learn a chip's noise from probe circuits, and from the shots of a model's own circuit."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.arguments import RandomState, positive_number, random_generator
from qtabq.hardware import Device, Shots, check_device
from qtabq.hardware.compiling.regions import regions
from qtabq.hardware.pricing import Tariff
from qtabq.hardware.probes import NoiseProbes
from qtabq.mitigation.forecast import can_simulate
from qtabq.mitigation.learned_noise import IDLE, OWN_CIRCUIT, STEADY, UNCOUPLED, LearnedNoise
from qtabq.mitigation.own_circuit import OwnCircuit, StaticShares, agree, deviations
from qtabq.noise.assumptions import coincidences, drift, excitations
from qtabq.noise.chip import DEAD, REP_DELAY
from qtabq.noise.experiments import ExperimentCounts, reading
from qtabq.noise.fitting import (
    SIGNIFICANCE,
    NoiseFit,
    fit_noise,
    p_value,
    p_value_of_largest,
    residuals,
)
from qtabq.noise.model import Noise
from qtabq.noise.parameters import KINDS, NoiseParameters
from qtabq.storage import fingerprint

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike

_OWN_SHARE = 0.25  # of the time goes to the model's circuit: its shares are then right to 0.005
_LEAST_SHOTS = 100  # of each probe; with fewer, most rates would show no error at all
_MOST_SECONDS = 600  # a month of IBM's Open Plan; the chip drifts more than further shots tell
_MOST_SPARE_QUBITS = 200  # every IBM chip is probed whole, but not a stand-in line of thousands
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
    own = OwnCircuit.of(model, device, angles)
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
    counts, paid = probes.counts(taken[0].bits), []
    fit, own_check = fit_noise(parameters, counts), None
    predicted: dict[str, np.ndarray] = {}
    if own_shots:
        # Sent only now: until the probes end, the budget counts them at twice their price.
        taken.append(own.device.run(own.program, own.angles, own_shots, random_state=seeds[1]))
        paid = own.device.paid_shots(own.program, own.angles, since=since, until=taken[0])
        paid = [each for each in paid if agree(each.bits[0], taken[1].bits[0])]
        bits = np.concatenate([each.bits[0] for each in (taken[1], *paid)])
        fit, own_check, predicted = _with_own_shots(own, bits, counts, fit)
    rows = _probe_checks(counts, fit) | _assumption_checks(probes, taken, device.chip.couplers)
    rows |= {OWN_CIRCUIT: own_check} if own_check else {}
    columns = ["shots", "calibration", "learned", "p_value"]
    checks = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    shares, scores = own.summary(predicted)
    provenance = own.device.provenance(own.program, taken) | {
        "qpu_seconds": _price(plain, *plan[0]) + _price(own.device, own.program, [(1, own_shots)]),
        "reused_job_ids": [job_id for each in paid for job_id in each.job_ids],
    }
    return LearnedNoise.of(fit, in_use, checks, shares, scores, provenance, earlier)


def _with_own_shots(
    own: OwnCircuit, bits: np.ndarray, counts: list[ExperimentCounts], fit: NoiseFit
) -> tuple[NoiseFit, list[float] | None, dict[str, np.ndarray]]:
    """Return the fit with the circuit's shots, their row of the checks, and predicted shots.

    Shots whose likelihood is approximate first test the probes' fit, and join it if they pass.
    """
    parameters = fit.parameters
    exact = own.device.likelihood(own.program, own.angles, bits, parameters)
    if exact is not None:
        fit = fit_noise(parameters, counts, [exact], start=fit)
    noises = {"calibration": parameters.base, "learned": fit.noise, "noiseless": Noise()}
    found = {name: each for name, noise in noises.items() if (each := own.predict(noise, bits))}
    if len(found) < len(noises):
        return fit, None, {}
    shots = {name: each.bits for name, each in found.items()} | {"measured": bits}
    if found["learned"].approximate:  # a difference could be the simulation's own
        return fit, None, shots
    before, after = (deviations(bits, shots[name], shots["noiseless"]) for name in list(noises)[:2])
    if (chance := p_value_of_largest(after)) >= SIGNIFICANCE and exact is None:
        call = fit.supported, bits, shots["learned"], shots["noiseless"]
        fit = fit_noise(parameters, counts, [StaticShares(own, parameters, *call)], start=fit)
        if fit.noise != noises["learned"] and (again := own.predict(fit.noise, bits)):
            shots["learned"] = again.bits
    return fit, [len(bits), _size(before), _size(after), chance], shots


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
    probes: NoiseProbes, plain: Device, own: OwnCircuit, seconds: float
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


def _probe_checks(counts: list[ExperimentCounts], fit: NoiseFit) -> dict[str, list[float]]:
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
        rows[name] = [shots, _size(before), _size(after), p_value(after)]
    return rows


def _assumption_checks(
    probes: NoiseProbes, taken: list[Shots], couplers: Iterable[tuple[int, int]]
) -> dict[str, list[float]]:
    """Test the shots for noise that no rates could describe, so the fit makes no difference."""
    bits, place = taken[0].bits, {qubit: index for index, qubit in enumerate(probes.qubits)}
    pairs = {*couplers, *(rate.qubits for rate in probes.parameters.rates)}
    coupled = [[place[q] for q in pair] for pair in pairs if len(place.keys() & pair) == 2]
    groups, rested = list(probes.by_experiment(bits).values()), probes.at_rest(bits)
    undisturbed = rested.pop(reading(0).name)
    # A chip may run the rows one after another, or give each its first shot before any its second.
    by_row = [shots for group in groups for shots in group]
    found = {
        STEADY: drift([by_row, list(bits), *(list(each.bits) for each in taken[1:])]),
        UNCOUPLED: coincidences(groups, np.array(coupled, int).reshape(-1, 2)),
        IDLE: excitations(np.array(list(rested.values())), undisturbed),
    }
    return {
        name: [bits[..., 0].size, _size(z), _size(z), p_value_of_largest(z)]
        for name, z in found.items()
        if z.size
    }


def _size(z: np.ndarray) -> float:
    return float(np.sqrt(np.square(z).mean()))
