"""The parts of adversarial training, each against an independent computation."""

from functools import partial

import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector
from scipy.spatial.distance import cdist

from qtabq import Ansatz, Device, Noise, Rotation
from qtabq.engines import engine_for
from qtabq.engines.dense.engine import DenseEngine
from qtabq.training.adversarial.discriminators import mmd_slopes
from qtabq.training.adversarial.epoch import Batch, Contrast, NoValidShotsError
from qtabq.training.adversarial.exact_generators import ListingGenerator, SamplingGenerator
from qtabq.training.adversarial.optimizers import NaturalGradient, TorchOptimizer
from qtabq.training.adversarial.shot_generators import (
    Measurer,
    NoShifts,
    ParameterShifts,
    SpsaShifts,
)
from tests.own_circuits import CIRCUITS

LAYERED = Ansatz.layered("n2,c3", 2)  # has every kind of gate
CHAIN = Ansatz(
    "n1,c3",
    [
        Rotation.ry(0),
        Rotation.givens(1, 2),
        Rotation.givens(1, 2, controls=[0]),
        Rotation.givens(2, 3, controls=[0]),
    ],
)


def jacobian(distribution, angles):
    steps = 1e-5 * np.eye(len(angles))
    return np.array([distribution(angles + s) - distribution(angles - s) for s in steps]) / 2e-5


def by_qiskit(ansatz):
    circuit = ansatz.circuit(measure=False)
    return lambda angles: Statevector(circuit.assign_parameters(angles)).probabilities()


def outcomes(qubits):
    return np.arange(1 << qubits)[:, None] >> np.arange(qubits) & 1 > 0


def wave(bits):
    return np.sin(bits @ np.arange(1, bits.shape[1] + 1))


@pytest.mark.parametrize(
    ("kind", "ansatz"), [(ListingGenerator, LAYERED), (SamplingGenerator, CHAIN)]
)
def test_exact_gradients_and_fisher_products_are_qiskits(kind, ansatz):
    rng, distribution = np.random.default_rng(0), by_qiskit(ansatz)
    angles, direction = rng.uniform(0.5, 2, (2, ansatz.num_angles))
    real = Batch(ansatz.to_bits(np.zeros((1, 2), int)), np.ones(1))
    epoch = kind(engine_for(ansatz), real, 200_000).run(angles, rng)
    chances, slopes = distribution(angles), jacobian(distribution, angles)
    fisher, error = (
        slopes / (chances + 1e-12) @ slopes.T,
        0.02 if kind is SamplingGenerator else 1e-4,
    )
    np.testing.assert_allclose(epoch.metric(direction), fisher @ direction, atol=error)
    expected = slopes @ wave(outcomes(ansatz.num_qubits))
    np.testing.assert_allclose(epoch.descend(wave)[1], expected, atol=error / 4)
    assert epoch.kl == pytest.approx(
        -np.log(chances[real.bits[0] @ (1 << np.arange(real.bits.size))])
    )


@pytest.mark.parametrize("device", [None, Device("aer")], ids=["exact model", "aer"])
@pytest.mark.parametrize("ansatz", [LAYERED, Ansatz.from_circuit(CIRCUITS["qaoa"](), "n1,c2")])
def test_the_shot_gradient_converges_to_the_true_one(ansatz, device):
    rng = np.random.default_rng(0)
    angles = rng.uniform(-2, 2, ansatz.num_angles)
    true = jacobian(by_qiskit(ansatz), angles) @ wave(outcomes(ansatz.num_qubits))

    def error(shots):
        found = Measurer(ParameterShifts(ansatz), device, shots, 1).measure(angles, rng)
        np.testing.assert_allclose(
            found.jacobian() @ wave(found.outcomes), found.slopes(wave(found.outcomes)), atol=1e-12
        )
        return np.abs(found.slopes(wave(found.outcomes)) - true).mean()

    assert error(10_000) < min(error(25) / 4, np.abs(true).mean() / 8)


def test_on_a_noisy_device_the_gradient_is_that_of_the_valid_shots():
    device, rng = Device("aer", noise=Noise.uniform(readout=(0.02, 0.3))), np.random.default_rng(0)
    angles, bits = rng.uniform(0.5, 2, CHAIN.num_angles), outcomes(4)

    def valid(angles):
        chances = device.probabilities(CHAIN, angles)[0] * (bits[:, 1:].sum(axis=1) == 1)
        return chances / chances.sum()

    found = Measurer(ParameterShifts(CHAIN), device, 50_000, 1).measure(angles, rng)
    true = jacobian(valid, angles) @ (wave(bits) + 5)
    np.testing.assert_allclose(found.slopes(wave(found.outcomes) + 5), true, atol=0.01)
    assert np.abs(true).max() > 0.1
    dead = Device("aer", noise=Noise.uniform(readout=(0.0, 1.0)))
    with pytest.raises(NoValidShotsError, match="None of 20 shots"):
        Measurer(NoShifts(CHAIN), dead, 10, 2).measure(angles, rng)


def test_spsa_points_along_the_gradient_on_average():
    rng, engine = np.random.default_rng(0), DenseEngine(LAYERED)
    angles, losses = rng.uniform(-2, 2, LAYERED.num_angles), rng.normal(size=engine.num_states)
    estimates = []
    for _ in range(30):
        _, rows, gradient = SpsaShifts(LAYERED).around(angles, rng)
        estimates.append(gradient(np.array([engine.probabilities(r) @ losses for r in rows])))
    true = jacobian(engine.probabilities, angles) @ losses
    assert np.linalg.norm(np.mean(estimates, axis=0) - true) < 0.25 * np.linalg.norm(true)


@pytest.mark.parametrize("qubits", [1, 9, 70])
def test_mmd_slopes_are_those_of_its_definition(qubits):
    rng = np.random.default_rng(qubits)
    rows = Contrast(rng.random((30, qubits)) < 0.1, *rng.dirichlet([1] * 30, 2))
    distances = cdist(rows.bits * 1.0, rows.bits * 1.0, "sqeuclidean")
    widths = np.geomspace(0.5, max(qubits / 4, 0.5), 3)
    kernel = np.mean([np.exp(-distances / width) for width in widths], axis=0)

    def squared(fake):
        return (fake - rows.real) @ kernel @ (fake - rows.real)

    np.testing.assert_allclose(mmd_slopes(rows, rows.bits), jacobian(squared, rows.fake), atol=1e-9)


def test_a_natural_step_is_newtons_within_the_trust_region():
    fisher, gradient = np.array([[1.0, 0.4], [0.4, 0.5]]), np.array([0.02, -0.03])

    def step(information, size):
        metric = (information * fisher).__matmul__
        return NaturalGradient(1).step(None, np.zeros(2), size * gradient, metric)[1]

    np.testing.assert_allclose(step(1, 1), -np.linalg.solve(fisher, gradient), rtol=0.02)
    far, steep = step(1, 1000), step(100, 1000)
    assert np.sqrt(np.mean(far**2)) <= 0.35 and far @ gradient < 0
    assert steep @ (100 * fisher) @ steep < 1.001 and steep @ gradient < 0


@pytest.mark.parametrize(
    "make",
    [
        partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
        partial(torch.optim.AdamW, lr=0.1, betas=(0.8, 0.9), weight_decay=0.1),
        partial(torch.optim.NAdam, lr=0.1),
        partial(torch.optim.Adagrad, lr=0.1),
        partial(torch.optim.Rprop, lr=0.1),
    ],
    ids=lambda make: make.func.__name__,
)
def test_a_torch_optimiser_takes_its_own_steps_however_it_is_given(make):
    weights = torch.nn.Parameter(torch.arange(3.0).double())
    theirs = make([weights])
    for _ in range(4):
        weights.grad = weights.detach().cos()
        theirs.step()
    for given in make, theirs:
        ours, state, angles = TorchOptimizer(given, 3, None), None, np.arange(3.0)
        for _ in range(4):
            state, change = ours.step(state, angles, np.cos(angles), None)
            angles = angles + change
        np.testing.assert_allclose(angles, weights.detach(), atol=1e-6)
