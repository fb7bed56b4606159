import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import qasm3, qpy, transpile
from qiskit.quantum_info import Operator, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2

from qtabq.ansatz import WIRINGS, Ansatz, Register, Rotation
from tests.circuits.oracle import (
    exact_probabilities,
    exact_state,
    probabilities,
    random_angles,
    random_ansatz,
    sampled_distance,
)

EVERY_GATE = Ansatz(
    "n3,c3",
    [
        *Ansatz.layered("n3,c3").rotations,
        Rotation.ry(2, controls={0: 0, 1: 1}),
        Rotation.ry(2, controls={0: 1, 1: 0}),
        Rotation.yy(0, 1, controls={4: 0}),
        Rotation.givens(5, 4, controls={0: 0, 1: 1, 2: 0}),
        Rotation.ry(0, controls={1: 1, 2: 0, 3: 0, 4: 1, 5: 0}),
    ],
)
AWKWARD_LABELS = (
    *("age", "age", "age.1", "", " ", "meas", "t0", "q3", "ry", "gate", "default", "true"),
    *("$\\frac{a_b^", "100%", "a\nb", "1st", "income=>50K", "income=<=50K", "größe", "x" * 500),
)


def through_qpy(circuit):
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return qpy.load(io.BytesIO(file.getvalue()))[0]


def through_qasm(circuit):
    return qasm3.loads(qasm3.dumps(circuit))


def labelled(labels):
    rotations = [Rotation.ry(0), Rotation.ry(1, controls=[0])]
    return Ansatz([Register(len(labels), labels=tuple(labels))], rotations)


@pytest.mark.parametrize("seed", range(30))
def test_state_matches_the_definition_of_each_rotation(seed):
    ansatz = random_ansatz(seed, max_qubits=7)
    angles = random_angles(ansatz, seed)
    state = Statevector(ansatz.circuit(angles, measure=False)).data
    np.testing.assert_allclose(state, exact_state(ansatz, angles), atol=1e-10)


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize(
    ("layout", "depth", "angles", "gates"),
    [
        ("n6,c4", 4, 80, 81),
        ("n5,c6,c4", 4, 92, 94),
        ("n7,c3", 4, 88, 89),
        ("n12,c3", 1, 37, 38),
        ("n5,c3,c2", 1, 18, 20),
    ],
)
def test_counts_are_the_papers(layout, depth, angles, gates, wiring):
    circuit = Ansatz.layered(layout, depth, wiring=wiring).circuit(measure=False)
    assert (circuit.num_parameters, circuit.size()) == (angles, gates)


@pytest.mark.parametrize("trip", [through_qpy, through_qasm])
@pytest.mark.parametrize("binding", ["when built", "before", "after"])
def test_round_trips_keep_the_distribution_and_parameter_order(trip, binding):
    angles = random_angles(EVERY_GATE)
    circuit = EVERY_GATE.circuit(angles if binding == "when built" else None)
    loaded = trip(circuit.assign_parameters(angles) if binding == "before" else circuit)
    if binding == "after":
        loaded = loaded.assign_parameters(angles)
    assert [(register.name, register.size) for register in loaded.cregs] == [("meas", 6)]
    expected = exact_probabilities(EVERY_GATE, angles)
    np.testing.assert_allclose(probabilities(loaded), expected, atol=1e-10)


@pytest.mark.parametrize("level", [0, 2])
def test_aer_binds_the_transpiled_circuit_correctly(level):
    circuit = transpile(EVERY_GATE.circuit(), AerSimulator(), optimization_level=level)
    angles = random_angles(EVERY_GATE)
    shots = SamplerV2(seed=1).run([(circuit, angles)], shots=20_000).result()[0].data.meas
    assert sampled_distance(shots, exact_probabilities(EVERY_GATE, angles)) < 0.03


def test_inverse_undoes_the_circuit():
    circuit = EVERY_GATE.circuit(random_angles(EVERY_GATE), measure=False)
    assert Operator(circuit.compose(circuit.inverse())).equiv(np.eye(64))


def test_drawing_names_columns_and_gates():
    registers = [Register(1, labels=("age",)), Register(2, True, ("sex=F", "sex=M"))]
    drawing = str(Ansatz.layered(registers).circuit().draw("text"))
    assert all(text in drawing for text in ("age:", "sex=F:", "sex=M:", "Givens(t2)", "■"))


def test_awkward_labels_draw_in_matplotlib():
    import matplotlib.pyplot as plt

    figure = labelled(AWKWARD_LABELS).circuit(measure=False).draw("mpl")
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)
    assert any("income=<=50K" in text.get_text() for text in figure.axes[0].texts)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text() | st.sampled_from(AWKWARD_LABELS), min_size=2, max_size=6))
def test_any_labels_survive_drawing_and_export(labels):
    circuit = labelled(labels).circuit()
    assert all(register.name in str(circuit.draw("text")) for register in circuit.qregs)
    assert through_qpy(circuit).qregs == circuit.qregs
    assert through_qasm(circuit).num_qubits == len(labels)


def test_words_of_openqasm_can_be_labels():
    from openqasm3.parser import qasm3Lexer

    words = [word.strip("'") for word in qasm3Lexer.literalNames if word.strip("'").isalpha()]
    words += ["true", "false", "pragma", "pi", "sin", "U"]
    for some in words[::2], words[1::2]:
        assert through_qasm(labelled(some).circuit()).num_qubits == len(some)


def test_wrong_angles_are_refused():
    with pytest.raises(ValueError, match="Expected 15 angles"):
        EVERY_GATE.circuit([0.1])
