"""The exact gradient at depth 4, against PennyLane's Lightning (adjoint) and JAX (jit).

The loss is a random weight on each valid outcome, as the generator's is. Every peer's gradient is
checked against ours before it is timed.
"""

import jax
import numpy as np
import pennylane as qml

from benchmarks.timing import best_time, verdict
from qtabq import Ansatz
from qtabq.exact import DenseEngine

TARGETS = {"n6,c4": 40, "n5,c6,c4": 200, "n12,c3": 25}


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


def lightning(ansatz: Ansatz, weights: np.ndarray, angles: np.ndarray):
    from scipy.sparse import diags

    wires = range(ansatz.num_qubits)
    device = qml.device("lightning.qubit", wires=wires)
    with qml.queuing.AnnotatedQueue() as queue:
        apply(ansatz, angles)
        qml.expval(qml.SparseHamiltonian(diags(weights).tocsr(), wires))
    # The device is called directly, which leaves out the cost of PennyLane's autodiff layer.
    tape = qml.tape.QuantumScript.from_queue(queue)
    tape.trainable_params = list(range(ansatz.num_angles))
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    return lambda: np.array(device.compute_derivatives([tape], config)[0])


def with_jax(ansatz: Ansatz, weights: np.ndarray, angles: np.ndarray):
    @qml.qnode(qml.device("default.qubit", wires=ansatz.num_qubits), interface="jax")
    def probabilities(angles):
        apply(ansatz, angles)
        return qml.probs()

    gradient = jax.jit(jax.grad(lambda angles: probabilities(angles) @ weights))
    return lambda: np.asarray(gradient(angles))


def compare(layout: str, target: float) -> None:
    rng, ansatz = np.random.default_rng(0), Ansatz.layered(layout, 4)
    engine = DenseEngine(ansatz)
    angles, slopes = rng.uniform(-3, 3, ansatz.num_angles), rng.normal(size=engine.num_states)
    bits = ansatz.to_bits(engine.values(np.arange(engine.num_states)))
    weights = np.zeros(2**ansatz.num_qubits)
    weights[bits @ 2 ** np.arange(ansatz.num_qubits)[::-1]] = slopes
    calls = {
        "qtabq": lambda: engine.differentiate(angles)[1](slopes),
        "Lightning": lightning(ansatz, weights, angles),
        "JAX": with_jax(ansatz, weights, angles),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["qtabq"](), atol=1e-9)
    times = {name: best_time(call) for name, call in calls.items()}
    print(layout, ", ".join(f"{name} {seconds * 1e3:.3f} ms" for name, seconds in times.items()))
    ours = times.pop("qtabq")
    verdict("times the faster peer's speed", min(times.values()) / ours, at_least=target)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for layout, target in TARGETS.items():
        compare(layout, target)
