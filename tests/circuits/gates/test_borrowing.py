from dataclasses import replace

import numpy as np
import pytest

from qtabq.ansatz import Ansatz, Rotation
from qtabq.circuits import AnsatzProgram, two_qubit_count
from qtabq.circuits.gates.multiplexers import Multiplexer
from qtabq.circuits.gates.run import Member
from tests.circuits.oracle import (
    exact_probabilities,
    probabilities,
    random_angles,
    random_ansatz,
    random_controls,
)

ry, givens = Rotation.ry, Rotation.givens


def with_shared_controls(seed):
    """Seven qubits in superposition control two later runs, mostly on common conditions."""
    rng = np.random.default_rng(seed)
    rotations = [*map(ry, range(5)), givens(5, 6)]
    later = ["n4", "c4"][seed % 2]
    for qubit in 8, 9:
        for _ in range(2):
            common = {int(q): int(rng.integers(2)) for q in rng.permutation(6)[:4]}
            for _ in range(4):
                controls = random_controls(rng, range(7), 3) | common
                turn = ry(qubit) if later == "n4" else givens(qubit - 1, qubit)
                rotations.append(getattr(Rotation, turn.kind)(*turn.targets, controls=controls))
    # The borrowed qubits have their own turn, and sometimes the controls interfere again.
    rotations += [ry(7), ry(10, controls=[9])] if later == "n4" else [givens(9, 10)]
    rotations += [ry(0)] * (seed % 5 == 4)
    return Ansatz(f"n5,c2,{later}", rotations, borrows=True)


def check(ansatz, seed):
    template, angles = AnsatzProgram(ansatz).template(), random_angles(ansatz, seed)
    circuit = template.circuit.assign_parameters(template.angle_map(angles[None])[0])
    expected = exact_probabilities(ansatz, angles)
    np.testing.assert_allclose(probabilities(circuit), expected, atol=1e-10, rtol=0)
    assert two_qubit_count(ansatz) == circuit.num_nonlocal_gates()
    return two_qubit_count(replace(ansatz, borrows=False)) - two_qubit_count(ansatz)


def test_borrowing_keeps_the_distribution_and_saves_gates():
    saved = [check(with_shared_controls(seed), seed) for seed in range(10)]
    assert min(saved) == 0 < np.median(saved)


@pytest.mark.parametrize("seed", range(15))
def test_any_ansatz_may_borrow(seed):
    assert check(replace(random_ansatz(seed), borrows=True), seed) >= 0


def test_a_shared_condition_is_paid_for_once():
    spread = [ry(qubit) for qubit in range(30)]
    run = [ry(30, controls=[*range(8), qubit]) for qubit in range(8, 30)]
    plain = Ansatz("n16,n16,n2", [*spread, *run])
    assert two_qubit_count(replace(plain, borrows=True)) < 5 * len(run) + 60
    assert two_qubit_count(plain) > 30 * len(run)


@pytest.mark.parametrize("seed", range(10))
def test_no_walk_is_shorter_than_its_lower_bound(seed):
    rng = np.random.default_rng(seed)
    controls = [tuple(sorted(random_controls(rng, range(12), 9).items())) for _ in range(seed + 1)]
    members = [Member(own, slot) for slot, own in enumerate(controls)]
    walk = Multiplexer(members, {}, from_zero=True, any_phase=True)
    assert walk.fewest_flips <= walk.num_flips
