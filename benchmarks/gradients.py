"""The exact gradient, against PennyLane's Lightning (adjoint) and JAX (jit).

`layered` times the paper's circuit at depth 4, and `own` times Qiskit circuits. The loss is a
random weight on each valid outcome, as the generator's is. Every peer's gradient is checked against
ours before it is timed.
"""

import sys
from functools import partial

import jax
import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, n_local, real_amplitudes

from benchmarks.timing import best_time, verdict
from qtabq import Ansatz
from qtabq.engines import listing_engine

TARGETS = {"n6,c4": 40, "n5,c6,c4": 200, "n12,c3": 40}
OWN_TARGETS = {10: 5, 16: 2}
OWN_CIRCUITS = {
    "efficient_su2": efficient_su2,
    "efficient_su2, circular": partial(efficient_su2, entanglement="circular"),
    "efficient_su2, full": partial(efficient_su2, entanglement="full"),
    "efficient_su2, pairwise, 12 layers": partial(efficient_su2, entanglement="pairwise", reps=12),
    "real_amplitudes": real_amplitudes,
    "rx, rz and crx, circular": lambda width: n_local(width, ["rx", "rz"], "crx", "circular"),
    "ry and rzz, full": lambda width: n_local(width, "ry", "rzz", "full", reps=2),
}
PENNYLANE_NAMES = {"cx": "CNOT", "rzz": "IsingZZ"}  # the others' are their own in capitals


def apply(ansatz: Ansatz, angles) -> None:
    for register, span in zip(ansatz.registers, ansatz.spans, strict=True):
        if register.one_hot:
            qml.X(span[0])
    for index, rotation in enumerate(ansatz.rotations):
        targets, controls = rotation.targets, [qubit for qubit, _ in rotation.controls]
        if rotation.kind == "yy":
            qml.IsingYY(angles[index], targets)
        elif rotation.kind == "ry":
            (qml.CRY if controls else qml.RY)(angles[index], [*controls, *targets])
        else:
            gate = qml.ctrl(qml.SingleExcitation, controls) if controls else qml.SingleExcitation
            gate(angles[index], wires=targets[::-1])


def apply_own(circuit: QuantumCircuit, angles) -> None:
    values = dict(zip(circuit.parameters, angles, strict=True))
    for item in circuit.data:
        gate = getattr(qml, PENNYLANE_NAMES.get(item.name, item.name.upper()))
        gate(*map(values.get, item.params), [circuit.find_bit(q).index for q in item.qubits])


def lightning(gates, width: int, weights: np.ndarray, angles: np.ndarray):
    from scipy.sparse import diags

    wires = range(width)
    device = qml.device("lightning.qubit", wires=wires)
    with qml.queuing.AnnotatedQueue() as queue:
        gates(angles)
        qml.expval(qml.SparseHamiltonian(diags(weights).tocsr(), wires))
    # The device is called directly, which leaves out the cost of PennyLane's autodiff layer.
    tape = qml.tape.QuantumScript.from_queue(queue)
    tape.trainable_params = list(range(len(angles)))
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    return lambda: np.array(device.compute_derivatives([tape], config)[0])


def with_jax(gates, width: int, weights: np.ndarray, angles: np.ndarray):
    @qml.qnode(qml.device("default.qubit", wires=width), interface="jax")
    def probabilities(angles):
        gates(angles)
        return qml.probs()

    gradient = jax.jit(jax.grad(lambda angles: probabilities(angles) @ weights))
    return lambda: np.asarray(gradient(angles))


def compare(name: str, ansatz: Ansatz, gates, peers: dict, target: float) -> None:
    rng, engine, width = np.random.default_rng(0), listing_engine(ansatz), ansatz.num_qubits
    angles, slopes = rng.uniform(-3, 3, ansatz.num_angles), rng.normal(size=engine.num_states)
    weights = np.zeros(2**width)
    weights[engine.bits(np.arange(engine.num_states)) @ 2 ** np.arange(width)[::-1]] = slopes
    calls = {"qtabq": lambda: engine.differentiate(angles)[1](slopes)}
    calls |= {peer: build(gates, width, weights, angles) for peer, build in peers.items()}
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["qtabq"](), atol=1e-9)
    times = {peer: best_time(call) for peer, call in calls.items()}
    print(name, ", ".join(f"{peer} {seconds * 1e3:.3f} ms" for peer, seconds in times.items()))
    ours = times.pop("qtabq")
    verdict("times the faster peer's speed", min(times.values()) / ours, at_least=target)


def layered() -> None:
    jax.config.update("jax_enable_x64", True)
    for layout, target in TARGETS.items():
        ansatz, peers = Ansatz.layered(layout, 4), {"Lightning": lightning, "JAX": with_jax}
        compare(layout, ansatz, partial(apply, ansatz), peers, target)


def own() -> None:
    for width, target in OWN_TARGETS.items():
        for name, build in OWN_CIRCUITS.items():
            circuit = build(width)
            gates, peers = partial(apply_own, circuit), {"Lightning": lightning}
            compare(f"{name}, {width} qubits", Ansatz.from_circuit(circuit), gates, peers, target)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("layered", "own"):
        {"layered": layered, "own": own}[part]()
