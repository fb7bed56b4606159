"""The paper's circuit: its scores on Adult10 and Adult15, its speed beside SamplerQNN, its size."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.datasets import load
from benchmarks.timing import best_time, timed, verdict
from qtabq import Device, Numeric, QuantumSynthesizer, TabularQGAN
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.training.adversarial.shot_generators import Measurer, ParameterShifts

SEEDS = range(5)
SHOTS = 1024
# The adversarial score, the likelihood score, and its joint total variation.
TARGETS = {"adult10": (0.960, 0.990, 0.045), "adult15": (0.930, 0.980, 0.095)}


def quality(name: str) -> None:
    table = load(name)
    scorer = Scorer(table)

    def median(draw) -> np.ndarray:
        samples = [draw(seed) for seed in SEEDS]
        figures = [(scorer.overall_score(s), scorer.joint_total_variation(s)) for s in samples]
        return np.median(figures, axis=0)

    def fitted(estimator, **settings):
        models = {
            s: estimator(**settings, progress=False, random_state=s).fit(table) for s in SEEDS
        }
        return lambda seed: models[seed].sample(len(table), random_state=seed)

    results = {
        "TabularQGAN": median(fitted(TabularQGAN)),
        "TabularQGAN, Eq. 14": median(fitted(TabularQGAN, generator_loss="paper")),
        "layered by likelihood": median(fitted(QuantumSynthesizer, ansatz="layered")),
        "shuffled": median(lambda seed: shuffle_columns(table, random_state=seed)),
    }
    print(
        f"\n{name}, median of five seeds\n{pd.DataFrame(results, ['score', 'joint TV']).T.round(4)}"
    )
    adversarial, likelihood, variation = TARGETS[name]
    verdict("TabularQGAN's score", results["TabularQGAN"][0], at_least=adversarial)
    verdict("the same with Eq. 14", results["TabularQGAN, Eq. 14"][0], at_least=adversarial)
    verdict("score by likelihood", results["layered by likelihood"][0], at_least=likelihood)
    verdict("its joint total variation", results["layered by likelihood"][1], at_most=variation)


def speed() -> None:
    from qiskit import generate_preset_pass_manager
    from qiskit_aer.primitives import SamplerV2
    from qiskit_machine_learning.neural_networks import SamplerQNN

    table = load("adult10")
    gan = TabularQGAN(optimizer="sgd", patience=None, progress=False, random_state=0)
    fit_seconds = best_time(lambda: gan.fit(table), at_least=2)
    circuit, angles = gan.circuit(bound=False, measure=False), gan.angles_
    manager = generate_preset_pass_manager(0, basis_gates=["cx", "h", "ry", "ryy", "rz", "sx", "x"])
    circuit = manager.run(circuit)

    def backward_seconds(**options) -> float:
        network = SamplerQNN(circuit=circuit, weight_params=circuit.parameters, **options)
        return best_time(lambda: network.backward(None, angles), seconds=10, at_least=1)

    backward = backward_seconds()
    print(f"\n3,000 epochs: {fit_seconds:.2f} s. One SamplerQNN backward pass: {backward:.2f} s.")
    verdict("backward pass over whole fit", backward / fit_seconds, at_least=1)

    peer = backward_seconds(sampler=SamplerV2(default_shots=SHOTS))
    rng = np.random.default_rng(0)
    weights = rng.normal(size=gan.ansatz_.num_qubits)
    for label, device in [("the same Aer sampler", Device(SamplerV2())), ("'aer'", Device("aer"))]:
        measurer = Measurer(ParameterShifts(gan.ansatz_), device, SHOTS, 1)

        def gradient(measurer=measurer) -> np.ndarray:
            found = measurer.measure(rng.normal(angles), rng)
            return found.slopes(found.outcomes @ weights)

        ours = best_time(gradient, seconds=10)
        print(f"Shot gradient on {label}: {ours:.3f} s, against SamplerQNN's {peer:.2f} s.")
        verdict("times SamplerQNN's speed", peer / ours, at_least=5)


def size() -> None:
    adult = load("adult")
    table = load("adult15").assign(weight=adult["fnlwgt"], hours=adult["hours_per_week"])
    columns = {"age": Numeric(bits=5), "weight": Numeric(bits=6), "hours": Numeric(bits=5)}
    model, seconds = timed(
        lambda: TabularQGAN(columns=columns, optimizer="sgd", epochs=20, random_state=0).fit(table)
    )
    kl = model.history_["kl"]
    print(f"\n{model.ansatz_}: 20 epochs in {seconds:.1f} s, KL {kl[0]:.2f} to {kl.min():.2f}.")
    verdict("peak GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, at_most=2)
    verdict("seconds for a million rows", best_time(lambda: model.sample(10**6)), at_most=1.2)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that the peak is its own
        fresh.submit(size).result()
    speed()
    for name in TARGETS:
        quality(name)
