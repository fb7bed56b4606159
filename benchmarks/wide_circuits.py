"""Circuits that interfere, on whole tables: the paper's, and staircases along a line.

    python -m benchmarks.wide_circuits [paper] [own] [chip] [columns] [speed] [scaling]

The first three take a table, as in own:magic. The speed needs quimb and JAX.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from threadpoolctl import threadpool_limits

import qtabq
from benchmarks.datasets import split
from benchmarks.timing import best_time, timed, verdict
from qtabq import Ansatz, Device, QuantumSynthesizer
from qtabq.circuits import two_qubit_count
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.evaluation import Scorer, shuffle_columns

SEEDS = range(3)
# In the order in which they are added. The first three are those of the paper's Adult10.
ADULT_COLUMNS = [
    *("age", "income", "workclass", "education", "sex", "marital_status", "relationship"),
    *("hours_per_week", "occupation", "race", "capital_gain", "capital_loss", "education_num"),
    *("fnlwgt", "native_country"),
]
Fitted = partial(QuantumSynthesizer, progress=False, random_state=0)


def staircases(width: int, layers: int, *, real: bool = True) -> QuantumCircuit:
    """Layers of gates that run down a line, each of two CX. The bond is 2**layers.

    The `real` gates are all of SO(4). The others also turn phases before each CX.
    """
    circuit, angles = QuantumCircuit(width), iter(ParameterVector("t", 9 * width * layers))
    for qubit in range(width):
        circuit.ry(next(angles), qubit)
    for qubit in list(range(width - 1)) * layers:
        for _ in range(2):
            if not real:
                circuit.rz(next(angles), qubit)
                circuit.rx(next(angles), qubit + 1)
            circuit.cx(qubit, qubit + 1)
            circuit.ry(next(angles), qubit)
            circuit.ry(next(angles), qubit + 1)
    return circuit


def quality(
    name: str, title: str, targets: tuple, device: Device | None = None, **settings
) -> None:
    train, holdout = split(name)
    scorer, label = Scorer(train), train.columns[-1]
    model, seconds = timed(lambda: Fitted(optimize_for=device, **settings).fit(train))
    options = {} if device is None else {"device": device, "restore": True}
    samples = [model.sample(len(train), random_state=seed, **options) for seed in SEEDS]
    summary = qtabq.evaluate(train, samples[0], target=label, holdout=holdout).summary
    gates = device and device.resources(model).transpiled.two_qubit_gates
    figures = {
        "qubits": model.ansatz_.num_qubits,
        "CZ": gates or two_qubit_count(model.ansatz_),
        "score": np.mean([scorer.overall_score(rows) for rows in samples]),
        "shuffled": scorer.overall_score(shuffle_columns(train, random_state=0)),
        "AUC": summary.at["downstream_auc", "synthetic"],
        "fit seconds": seconds,
    }
    print(f"{name}, {title}:", {k: round(float(v), 4) for k, v in figures.items()}, flush=True)
    if name == "adult" and targets:
        verdict("score", figures["score"], at_least=targets[0])
        verdict("income AUC", figures["AUC"], at_least=targets[1])
        if targets[2:]:
            verdict("fit seconds", seconds, at_most=targets[2])


def paper(name: str = "adult") -> None:
    quality(name, "the paper's circuit", (0.970, 0.82, 60), ansatz="layered", restarts=1)


def own(name: str = "adult") -> None:
    quality(name, "4 staircases", (0.980, 0.88), ansatz=staircases(30, 4, real=False), steps=2000)


def chip(name: str = "adult") -> None:
    """Staircases against the grown circuit that `optimize_for` gives by default."""
    device = Device("fake_boston")
    circuit = staircases(30, 4, real=False)
    quality(name, "4 staircases on FakeBoston", (0.977, 0.86), device, ansatz=circuit)
    quality(name, "grown on FakeBoston", (), device)


def columns() -> None:
    """The paper's open question: its circuit of depth 4 on ever more columns of Adult."""
    found = {}
    for count in (3, 6, 9, 12, 15):
        train, holdout = (part[ADULT_COLUMNS[:count]] for part in split("adult"))
        model = Fitted(ansatz="layered", restarts=1, steps=300).fit(train)
        report = qtabq.entanglement_report(model, train, holdout, random_state=0)
        row = {"qubits": model.ansatz_.num_qubits, "CZ": two_qubit_count(model.ansatz_)}
        row |= {"log2 states": np.log2(np.array(model.ansatz_.shape, float)).sum()}
        row |= report.cuts[["bond", "entropy"]].max().to_dict()
        row |= {f"{b}: {a}": x for (a, b), x in report.comparison.stack().dropna().items()}
        row["score: grown"] = Scorer(holdout).overall_score(
            Fitted().fit(train).sample(20_000, random_state=0)
        )
        for loss in ("global", "local"):
            options = {"depths": 4, "points": 8, "seeds": 1, "store": False, "progress": False}
            options |= {"starts": ["random", "initial"], "qubits": row["qubits"], "loss": loss}
            study = qtabq.gradient_study(train, **options)
            variances = study.table.set_index("start")["variance"]
            row |= {f"{loss} variance: {start}": x for start, x in variances.items()}
        found[count] = row
        print(f"{count} columns are done.", flush=True)
    print(pd.DataFrame(found).to_string(float_format="{:.4g}".format))


def _case(width: int, layers: int) -> tuple[TensorEngine, np.ndarray, np.ndarray]:
    engine, rng = (
        TensorEngine(Ansatz.from_circuit(staircases(width, layers))),
        np.random.default_rng(0),
    )
    angles = rng.normal(size=engine.ansatz.num_angles)
    return engine, angles, engine.sample(angles, 1000, rng)


def _torch_gradient(tensors: list[np.ndarray], bits: np.ndarray):
    import torch

    sites = [torch.tensor(np.hstack(tensor), requires_grad=True) for tensor in tensors]
    ones = torch.tensor(bits.T[:, :, None])

    def gradient() -> np.ndarray:
        vectors = torch.ones(len(bits), 1, dtype=torch.float64)
        for site, one in zip(sites, ones, strict=True):
            zero_side, one_side = (vectors @ site).chunk(2, dim=1)
            vectors = torch.where(one, one_side, zero_side)
        slopes = torch.autograd.grad(vectors.square().log().sum(), sites)
        return np.concatenate([np.hsplit(own.numpy(), 2) for own in slopes], axis=None)

    return gradient


def _quimb_gradient(tensors: list[np.ndarray], bits: np.ndarray):
    import jax
    import quimb.tensor as qtn

    jax.config.update("jax_enable_x64", True)

    def loss(arrays):
        state = qtn.MatrixProductState(
            [arrays[0][:, 0], *arrays[1:-1], arrays[-1][..., 0]], shape="plr"
        )
        rows = [
            qtn.Tensor(np.eye(2)[own], ("row", state.site_ind(t)))
            for t, own in enumerate(bits.T * 1)
        ]
        found = None
        for site, row in zip(state, rows, strict=True):  # along the line, with all rows at once
            parts = [site, row] if found is None else [found, site, row]
            kept = [
                i
                for i in site.inds
                if all(i not in part.inds for part in parts if part is not site)
            ]
            found = qtn.tensor_contract(*parts, output_inds=("row", *kept), optimize="optimal")
        return jax.numpy.log(found.data**2).sum()

    compiled, arrays = jax.jit(jax.grad(loss)), list(map(jax.numpy.asarray, tensors))
    return lambda: np.concatenate(compiled(arrays), axis=None)


def speed() -> None:
    """The peers are handed the finished tensors, and stop at the gradient by those."""
    for layers in (4, 6):
        engine, angles, values = _case(100, layers)
        state, bits = engine.state(angles), engine.ansatz.to_bits(values)
        weights, digits = np.ones(len(bits)), bits.T.astype(np.int32)
        contract = partial(state.row_logs, np.arange(100), digits, weights, -np.inf)
        peers = [own(state.tensors, bits) for own in (_torch_gradient, _quimb_gradient)]
        for peer in peers:
            np.testing.assert_allclose(peer(), contract()[1], rtol=1e-5, atol=1e-5)
        theirs = [best_time(peer) for peer in peers]
        with threadpool_limits(1, "blas"):  # as in a fit, where the rows are shared among threads
            ours = best_time(partial(engine.log_likelihood, angles, values, weights))
            same = best_time(contract)
        print(
            f"Bond {2**layers}: {ours:.4f} s from angles, and {same:.4f} s from tensors. From "
            f"tensors, torch takes {theirs[0]:.4f} s and quimb with JAX {theirs[1]:.4f} s."
        )
        verdict("times the faster peer's speed", min(theirs) / ours, at_least=10)


def scaling() -> None:
    seconds = []
    for width in (100, 1000):
        (engine, angles, values), planning = timed(partial(_case, width, 4))
        with threadpool_limits(1, "blas"):
            seconds.append(best_time(partial(engine.log_likelihood, angles, values, np.ones(1000))))
        print(f"{width} qubits: {planning:.2f} s to read and plan, {seconds[-1]:.4f} s a gradient.")
    verdict("time at ten times the qubits", seconds[1] / seconds[0], at_most=12)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, own, chip, columns, speed, scaling)}
    for choice in sys.argv[1:] or parts:
        part, *arguments = choice.split(":")
        parts[part](*arguments)
