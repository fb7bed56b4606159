from itertools import combinations, product

import pytest

from qtabq.ansatz import Ansatz, Rotation
from qtabq.circuits import run_two_qubit_count, two_qubit_count
from tests.circuits.oracle import random_runs

ry, yy, givens = Rotation.ry, Rotation.yy, Rotation.givens


@pytest.mark.parametrize(
    ("layout", "rotations", "count"),
    [
        pytest.param("n2", [ry(1, controls=[0])], 0, id="control still 0"),
        pytest.param("n1,c2", [ry(0, controls=[1])], 0, id="control still 1"),
        pytest.param("c3", [givens(1, 2)], 0, id="empty pair"),
        pytest.param("c2", [givens(0, 1)], 1, id="known source"),
        pytest.param("c3", [givens(0, 1), givens(1, 2)], 3, id="ladder"),
        pytest.param("n2", [ry(0), ry(1, controls=[0])], 1, id="target still 0"),
        pytest.param("n2", [ry(0), ry(1), yy(0, 1), ry(1, controls=[0])], 1, id="first layer"),
        pytest.param("n2", [yy(0, 1), yy(1, 0)], 2, id="repeated gate"),
    ],
)
def test_known_states_and_merging_save_gates(layout, rotations, count):
    assert two_qubit_count(Ansatz(layout, rotations)) == count


@pytest.mark.parametrize("size", [1, 3, 6])
def test_a_full_multiplexer_takes_a_gray_code(size):
    patterns = product([0, 1], repeat=size)
    run = [ry(size, controls=dict(enumerate(pattern))) for pattern in patterns]
    assert run_two_qubit_count(f"n{size + 1}", run) == 2**size - 1


def test_long_control_lists_share_one_expansion():
    run = [ry(6, controls=controls) for controls in combinations(range(6), 5)]
    assert run_two_qubit_count("n7", run) <= 2**6


def test_a_rung_of_a_ladder_walks_its_controls_once():
    spread = [*map(ry, range(4)), givens(4, 5)]
    assert (
        two_qubit_count(Ansatz("n4,c3", [*spread, givens(5, 6, controls=range(4))])) == 1 + 16 + 3
    )


def test_a_one_hot_parent_takes_a_gate_per_category():
    assert run_two_qubit_count("c9,n1", [ry(9, controls=[qubit]) for qubit in range(9)]) == 9


@pytest.mark.parametrize(("size", "most"), [(5, 24), (8, 64), (16, 256), (40, 1536)])
def test_many_controls_do_not_cost_exponentially(size, most):
    assert run_two_qubit_count("n41", [ry(40, controls=range(size))]) <= most


@pytest.mark.parametrize("seed", range(60))
def test_run_bounds_add_up_to_at_least_the_count(seed):
    registers, runs = random_runs(seed, 20, most_controls=seed % 9)
    if seed % 2:
        del runs[seed % len(runs) :: 3]  # leaves qubits that are never rotated
    count = two_qubit_count(Ansatz(registers, [rotation for run in runs for rotation in run]))
    assert count <= sum(run_two_qubit_count(registers, run) for run in runs)


def test_only_a_run_can_be_priced():
    assert run_two_qubit_count("n2", []) == 0
    with pytest.raises(ValueError, match="same targets"):
        run_two_qubit_count("n2", [ry(0), ry(1)])
