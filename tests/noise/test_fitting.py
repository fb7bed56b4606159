"""The experiments' chances against the simulator, and the fit against noise that is known."""

import numpy as np
import pytest

from qtabq import Device, Noise
from qtabq.hardware.probes import NoiseProbes
from qtabq.noise.experiments import EXPERIMENTS, ExperimentCounts, reading
from qtabq.noise.fitting import SIGNIFICANCE, fit_noise, p_value, residuals
from qtabq.noise.parameters import KINDS, NoiseParameters

EXTRAS = {"zz": 3e4, "detuning": 1e4, "over_rotation": -0.02, "correlated_readout": 0.004}


def probes_of(device, width, entangler="cz"):
    gates = device.chip.gates[entangler]
    pairs = [(a, b) for a, b in gates if max(a, b) < width and (a < b or (b, a) not in gates)]
    parameters = NoiseParameters.on(device.noise, range(width), pairs, entangler)
    return NoiseProbes.of(parameters, device.num_qubits)


def counts_under(noise, device, probes, shots, seed=0):
    rows = probes.bundle.angles
    return probes.counts(
        device.unprotected()
        .simulate(probes.bundle, rows, shots, noise=noise, random_state=seed)
        .bits
    )


@pytest.mark.parametrize(
    ("name", "entangler"), [("fake_fez", "cz"), ("fake_brisbane", "ecr"), ("fake_manila", "cx")]
)
def test_each_experiments_chances_are_the_simulators(name, entangler):
    device = Device(name)
    noise, probes = (
        device.noise.replace(**EXTRAS).drifted(random_state=0),
        probes_of(device, 3, entangler),
    )
    chances = {
        (counts.experiment, site): own
        for counts in counts_under(noise, device, probes, 1)
        for site, own in zip(
            counts.sites, counts.chances(probes.parameters.vector(noise)), strict=True
        )
    }
    simulator, outcomes = device.replace(noise=noise).unprotected(), np.arange(8)
    for probe, member in zip(probes.probes, probes.bundle.members, strict=True):
        (joint,) = simulator.probabilities(member.program)
        for experiment, site in probe:
            own = sum((outcomes >> qubit & 1) << side for side, qubit in enumerate(site))
            # The experiments leave out the ZZ that acts during one-qubit gates.
            tolerance = 0.01 if len(site) == 2 and experiment.isolated else 2e-4
            np.testing.assert_allclose(
                chances[experiment, site], np.bincount(own, joint), atol=tolerance
            )


def test_intervals_cover_drifted_rates_and_the_fit_explains_the_counts():
    device = Device("line", num_qubits=24)
    probes, noise = (
        probes_of(device, 24),
        device.noise.replace(**EXTRAS).drifted(bad_qubits=1, random_state=1).replace(zz=6e4),
    )
    counts, parameters = counts_under(noise, device, probes, 1000), probes.parameters
    fit, true = fit_noise(parameters, counts), parameters.in_units(parameters.vector(noise))
    low, high = fit.interval
    assert 0.9 < np.mean((low <= true) & (true <= high)) < 0.99
    assert np.median((high - low) / abs(true)) < 0.5
    assert fit.changed_kinds == list(KINDS)
    assert min(p_value(residuals(each, fit.vector)) for each in counts) > SIGNIFICANCE
    assert (
        np.median([p_value(residuals(each, parameters.vector())) for each in counts]) < SIGNIFICANCE
    )


def test_only_the_kinds_that_differ_leave_their_calibration():
    device = Device("line", num_qubits=8)
    probes = probes_of(device, 8)
    for noise, changed in (
        (device.noise, []),
        (device.noise.scaled(3, "two_qubit"), ["two_qubit"]),
    ):
        fit = fit_noise(probes.parameters, counts_under(noise, device, probes, 1000))
        assert fit.changed_kinds == changed
        assert probes.parameters.noise(fit.supported).replace(gates=noise.gates) == noise


def test_the_adopted_rates_are_the_likeliest_with_the_others_at_the_prior():
    parameters = NoiseParameters.on(Noise.uniform(t1=1e-4), [0], kinds=["readout_1", "t1"])
    counts = [
        ExperimentCounts(probe, [(0,)], np.array([[10_000 - ones, ones]]), parameters)
        for probe, ones in [(reading(1), 9000), (EXPERIMENTS[0], 4880)]
    ]
    fit, grid = fit_noise(parameters, counts), np.arange(0.09, 0.11, 1e-4)
    best = max(grid, key=lambda x: sum(each.log_likelihood(np.array([x, 1e4])) for each in counts))
    assert fit.changed_kinds == ["readout_1"] and abs(fit.vector[0] - best) > 1e-3
    assert fit.supported == pytest.approx([best, 1e4], abs=5e-4)
