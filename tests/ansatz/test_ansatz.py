import numpy as np
import pytest

from qtabq import Ansatz, Rotation
from tests.random_circuits import all_values, random_ansatz


@pytest.mark.parametrize("wiring", ["star", "chain"])
@pytest.mark.parametrize(
    ("layout", "depth", "angles"),
    [("n6,c4", 4, 80), ("n5,c6,c4", 4, 92), ("n7,c3", 4, 88), ("n12,c3", 1, 37)],
)
def test_the_papers_angle_counts(layout, depth, angles, wiring):
    assert Ansatz.layered(layout, depth, wiring=wiring).num_angles == angles


@pytest.mark.parametrize(("n", "sizes"), [(5, [3, 2]), (1, []), (9, [6, 4, 4, 2])])
def test_equation_11(n, sizes):
    ansatz = Ansatz.layered(",".join([f"n{n}", *(f"c{size}" for size in sizes)]))
    assert ansatz.num_gates == 3 * n - 2 + sum(sizes) + len(sizes)


def test_the_wirings_differ_in_pairs_and_control():
    star, chain = (Ansatz.layered("n2,c3", wiring=w).rotations[4:] for w in ("star", "chain"))
    givens = Rotation.givens
    assert star == (givens(2, 3), givens(2, 4), givens(2, 3, controls=[0]))
    assert chain == (givens(2, 3), givens(3, 4), givens(2, 3, controls=[1]))


@pytest.mark.parametrize("seed", range(10))
def test_values_and_bits_are_inverse(seed):
    ansatz = random_ansatz(np.random.default_rng(seed))
    values = all_values(ansatz)
    np.testing.assert_array_equal(ansatz.to_values(ansatz.to_bits(values)), values)


def test_a_broken_one_hot_register_has_no_value():
    bits = np.array([[1, 0, 0, 0], [0, 1, 1, 0]], bool)
    assert Ansatz("n1,c3", []).to_values(bits).tolist() == [[1, -1], [0, -1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Ansatz.layered("n5,x3"), "Cannot read 'x3'"),
        (lambda: Ansatz.layered("c3,n2"), "come first"),
        (lambda: Ansatz.layered("n2,c1"), "one-hot register 2"),
        (lambda: Ansatz.layered("n2", 0), "depth must be"),
        (lambda: Ansatz.layered("n2", wiring="ring"), "wiring must be"),
        (lambda: Ansatz("n1,c2", [Rotation.ry(1)]), "would break a one-hot"),
        (lambda: Ansatz("c2,c2", [Rotation.givens(1, 2)]), "inside one one-hot"),
        (lambda: Ansatz("c3", [Rotation.givens(0, 1, controls=[2])]), "its own one-hot"),
        (lambda: Ansatz("n2", [Rotation.ry(2)]), "outside qubits"),
        (lambda: Rotation.ry(0, controls=[0]), "twice"),
    ],
)
def test_bad_circuits_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()
