"""The user's discriminator, optimiser, callback and gradient."""

import shutil
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from sklearn.base import clone
from torch import nn

import qtabq
from qtabq import Device, Noise, QuantumSynthesizer, TabularQGAN
from qtabq.engines.dense.engine import DenseEngine
from qtabq.hardware import Profile
from qtabq.storage import read_document
from tests.formats.tables import FEW, orders
from tests.synthesis.gans import SIZES, as_format_1, exact_kl, gan

ADAM = partial(torch.optim.Adam, lr=0.05)
PLAIN = Profile(name="plain", feed_forward={"enable": True, "compensate": False})


def network():
    """It has lazy weights, buffers and randomness, and other weights each time it is built."""
    layers = nn.LazyLinear(12), nn.BatchNorm1d(12), nn.Tanh(), nn.Dropout(0.1), nn.Linear(12, 1)
    return nn.Sequential(*layers)


def test_own_parts_train_and_are_left_as_they_were(tmp_path):
    module = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer, seen = ADAM(module.parameters()), []
    before, generator = deepcopy(module.state_dict()), torch.get_rng_state()
    parts = {"discriminator": module, "optimizer": optimizer, "callback": seen.append}
    model = gan(epochs=30, **parts).fit(SIZES)
    assert exact_kl(model) < model.history_.kl[0] / 2
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert module.training and not optimizer.state and module[0].weight.grad is None
    assert torch.equal(generator, torch.get_rng_state())
    assert not torch.equal(model.discriminator_[0].weight, module[0].weight)
    assert [len(each.history_) for each in seen] == list(range(1, 31))
    assert exact_kl(seen[8]) == pytest.approx(model.history_.kl[9])
    np.testing.assert_array_equal(clone(model).fit(SIZES).angles_, model.angles_)
    model.save(tmp_path / "model")
    loaded = qtabq.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params() | dict.fromkeys(parts)
    assert loaded.score(SIZES) == model.score(SIZES) and loaded.discriminator_ is None


def test_a_sweep_tells_own_parts_apart_and_finds_their_results_again(tmp_path):
    module = nn.Linear(6, 1)

    def sweep(module):
        optimizers = {"adam": ADAM, "sgd": lambda angles: torch.optim.SGD(angles, lr=0.3)}
        # An untrained discriminator may point uphill, and both runs would then keep their start.
        model = gan(epochs=4, discriminator=module, discriminator_steps=10, discriminator_rate=0.1)
        options = {"seeds": 1, "samples": 300}
        return qtabq.sweep(model, SIZES, {"optimizer": optimizers}, store=tmp_path, **options)

    first = sweep(module)
    assert first.table["score"].nunique() == 2 and first.best_model.epochs_ == 4
    assert (sweep(deepcopy(module)).computed, sweep(nn.Linear(6, 1)).computed) == (0, 2)


def test_a_final_sigmoid_is_read_as_a_probability():
    layers = nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1)
    plain, squashed = (
        gan(epochs=3, discriminator=nn.Sequential(*layers, *ending)).fit(SIZES).history_
        for ending in ((), (nn.Sigmoid(), nn.Flatten(0)))
    )
    pd.testing.assert_frame_equal(plain, squashed, atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"discriminator": network, "optimizer": partial(torch.optim.NAdam, lr=0.05)},
        {"generator_loss": "mmd", "optimizer": ADAM, "gradient": "spsa"},
        {"device": "aer", "gradient": "exact", "discriminator": network},
        {"device": "aer", "qpu_seconds": 30, "ansatz": efficient_su2(4, reps=1), "columns": None},
    ],
    ids=["torch", "mmd", "jacobian", "budget"],
)
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path):
    def fit(**more):
        own = {"discriminator": network()} if "discriminator" in settings else {}
        return gan(epochs=4, discriminator_steps=2, **settings | own | more).fit(SIZES)

    first = network() if "discriminator" in settings else None
    straight, file = fit(discriminator=first), tmp_path / "run"
    stopped = fit(discriminator=first, checkpoint=file, callback=lambda m: len(m.history_) == 2)
    assert (stopped.stop_reason_, len(stopped.history_)) == ("callback", 2)
    resumed = fit(checkpoint=file, callback=lambda model: model.score(SIZES))
    pd.testing.assert_frame_equal(resumed.history_, straight.history_, check_exact=True)
    np.testing.assert_array_equal(resumed.angles_, straight.angles_)
    with pytest.raises(ValueError, match="other data, settings or seed"):
        fit(checkpoint=file, optimizer=partial(torch.optim.Adam, lr=0.01))


def test_a_checkpoint_of_format_1_goes_on_by_plain_descent_under_the_new_defaults(tmp_path):
    old = shutil.copy(Path(__file__).parents[1] / "formats/v1/checkpoint.qtabq", tmp_path)
    settings = {"depth": 1, "epochs": 8, "random_state": 0}
    paper = {"generator_loss": "paper", "discriminator_rate": 0.003}
    resumed = TabularQGAN(checkpoint=old, **settings, **paper).fit(orders()[FEW])
    straight = TabularQGAN(**settings, **paper).fit(orders()[FEW])
    pd.testing.assert_frame_equal(resumed.history_, straight.history_, atol=1e-5)

    file = tmp_path / "defaults"
    gan(epochs=2, optimizer="sgd", checkpoint=file).fit(SIZES)
    as_format_1(file, gan(epochs=2, optimizer="sgd"))
    for epochs in 3, 5:
        resumed = gan(epochs=epochs, checkpoint=file).fit(SIZES)
    assert resumed.history_.equals(gan(epochs=5, optimizer="sgd").fit(SIZES).history_)


def stored_run(name, checkpoint, epochs):
    parts = {"torch": {"discriminator": network(), "optimizer": ADAM}, "shots": {"device": "aer"}}
    model = TabularQGAN(depth=1, epochs=epochs, checkpoint=checkpoint, random_state=0)
    return model.set_params(**parts[name]).fit(orders()[FEW])


@pytest.mark.parametrize("name", ["torch", "shots"])
def test_checkpoints_of_format_2_resume(name, tmp_path):
    stored = Path(__file__).parents[1] / f"formats/v2/checkpoint_{name}.qtabq"
    logged = read_document(stored, "checkpoint")[1]["log"][:, 0].tolist()
    kl = stored_run(name, shutil.copy(stored, tmp_path), 4).history_.kl.tolist()
    assert kl[:3] == logged and len(kl) == 4 and kl[3] < kl[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discriminator": nn.Linear(4, 1)}, r"shape \(rows, 6\)"),
        ({"discriminator": nn.Linear(6, 2)}, r"returned the shape \(2, 2\)"),
        ({"discriminator": nn.Linear(6, 1).requires_grad_(False)}, "no weights to train"),
        ({"discriminator": nn.Linear(6, 1), "generator_loss": "mmd"}, "has no discriminator"),
        ({"optimizer": torch.optim.LBFGS}, "needs no closure"),
        ({"optimizer": len}, "must make a torch optimiser"),
        ({"qpu_seconds": 60}, "needs a device"),
    ],
)
def test_parts_that_cannot_work_are_refused_with_the_cure(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gan(**settings).fit(SIZES)


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa", "exact"])
def test_each_gradient_trains_and_only_the_exact_one_uses_a_simulator(
    gradient, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        if gradient != "exact":
            patch.delattr(DenseEngine, "differentiate")
        model = gan(depth=1, device="aer", gradient=gradient, discriminator_steps=8).fit(SIZES)
    assert exact_kl(model) < model.history_.kl[0] / 2
    model.save(tmp_path / "model")
    for each in model, qtabq.load(tmp_path / "model"):
        assert each.used_simulator_ is (gradient == "exact")
        assert each.history_.used_simulator.tolist() == [gradient == "exact"] * 10
    for start in model, gan(epochs=1).fit(SIZES):
        next_one = gan(epochs=1, device="aer", gradient="spsa").fit(SIZES, init=start)
        assert next_one.used_simulator_ is start.used_simulator_


def test_the_exact_jacobian_fits_what_the_chip_gives_and_not_the_ideal_circuit():
    table = pd.DataFrame({"wet": [True] * 30 + [False] * 70})
    chip = Device("aer", noise=Noise.uniform(readout=(0.2, 0.0)))
    model = TabularQGAN(depth=1, device=chip, gradient="exact", qpu_seconds=80, random_state=0)
    model.fit(table)
    assert chip.probabilities(model)[0, 1] == pytest.approx(0.3, abs=0.02)
    assert np.exp(model.score(table[:1])) == pytest.approx(0.125, abs=0.025)


def test_a_step_stays_where_a_circuits_expressions_have_a_value():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t").log(), 0)
    table = pd.DataFrame({"wet": [True] * 95 + [False] * 5})
    start = TabularQGAN(ansatz=circuit, epochs=1, random_state=0).fit(table).with_angles([0.5])
    steps = []
    model = TabularQGAN(generator_rate=500, epochs=20, callback=lambda m: steps.append(m.angles_))
    model.set_params(random_state=0).fit(table, init=start)
    assert 0 < min(steps) < 0.4


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    flags = np.cumsum(rng.random((1500, 26)) < 0.2, axis=1) % 2 == 1
    table = pd.DataFrame(flags).add_prefix("flag ")
    model = QuantumSynthesizer(max_two_qubit_gates=30, random_state=0).fit(table)
    assert model.ansatz_.num_qubits > 24
    return table, model


@pytest.mark.parametrize("gradient", ["parameter-shift", "exact"])
def test_a_grown_start_too_wide_for_a_state_vector_learns_a_chips_bias(wide, gradient):
    table, start = wide
    chip = Device("aer", noise=Noise.uniform(readout=(0.0, 0.15)), profile=PLAIN)
    settings = {"gradient": gradient, "epochs": 6, "discriminator_steps": 10}
    model = TabularQGAN(device=chip, random_state=0, **settings).fit(table, init=start)

    def error(model):
        return abs(model.sample(5000, device=chip, random_state=0).mean() - table.mean()).mean()

    assert model.ansatz_ == start.ansatz_ and error(model) < 0.75 * error(start)


def test_few_shots_do_not_spoil_a_wide_start_that_was_right(wide):
    table, start = wide
    settings = {"gradient": "exact", "epochs": 4, "batch_size": 60, "discriminator_steps": 10}
    chip, scores = Device("aer", profile=PLAIN), []
    model = TabularQGAN(device=chip, callback=lambda m: scores.append(m.score(table)), **settings)
    model.set_params(random_state=0).fit(table, init=start)
    assert scores[-1] > start.score(table) - 0.1


def test_training_goes_on_from_a_correction_and_keeps_its_place_on_the_chip():
    chip, table = Device("line", num_qubits=9), SIZES
    start = QuantumSynthesizer(random_state=0, max_qubits=5).fit(table)
    start = start.fine_tune(table, chip, rounds=1, shots=2000, random_state=0)
    model = gan(epochs=3, device=chip, gradient="exact", qpu_seconds=9).fit(table, init=start)
    assert model.correction_.layout == start.correction_.layout and model.trained_under_ is None
    np.testing.assert_array_equal(model.angles_, start.angles_)
    assert not np.array_equal(model.angles_for(model.placed_on(chip)), start.correction_.angles)
    unmoved = gan(epochs=1, device=chip, gradient="exact").fit(table, init=start)
    np.testing.assert_array_equal(unmoved.correction_.angles, start.correction_.angles)
    with pytest.warns(UserWarning, match="gets the ideal angles"):
        model.sample(10, device=chip, readout_mitigation=True)


def test_angles_that_make_up_for_noise_are_not_corrected_twice(tmp_path):
    chip = Device("aer", noise=Noise.uniform(readout=(0.02, 0.15)))
    gan(epochs=1, device=chip, gradient="exact").fit(SIZES).save(tmp_path / "model")
    model = qtabq.load(tmp_path / "model")
    for call in (
        lambda: model.sample(10, device=chip, readout_mitigation=True),
        lambda: model.submit(10, device=chip, readout_mitigation=True),
        lambda: qtabq.zero_noise_extrapolation(model, SIZES, chip, readout_mitigation=False),
    ):
        with pytest.raises(ValueError, match=r"noise of aer, so .* twice"):
            call()
    with pytest.warns(UserWarning, match="twice"):
        model.decode(model.encode(SIZES), readout_mitigation=True, device=chip, invalid="drop")
    forced = model.with_angles(model.angles_).sample(10, device=chip, readout_mitigation=True)
    assert len(forced) == 10
    for device in None, "aer":
        assert gan(epochs=1, device=device).fit(SIZES, init=model).trained_under_ is None


def test_a_checkpoint_of_another_run_says_what_differs(tmp_path):
    chip = Device("line", num_qubits=6)
    run = {"device": chip, "gradient": "exact", "discriminator": network(), "epochs": 1}
    run |= {"checkpoint": tmp_path / "run", "depth": 1, "discriminator_steps": 1}
    gan(**run).fit(SIZES)
    for change, name in [
        ({"device": chip.replace(noise=chip.noise.scaled(20))}, "device"),
        ({"device": chip.replace(twirling=True)}, "device"),
        ({"discriminator": None}, "discriminator"),
        ({"depth": 2}, "circuit"),
        ({"batch_size": 9}, "batch_size"),
        ({"random_state": 1}, "random_state or init"),
    ]:
        with pytest.raises(ValueError, match=rf"What differs: {name}\. "):
            gan(**run | change).fit(SIZES)


def test_a_start_with_another_circuit_than_ansatz_is_refused():
    own = {"ansatz": efficient_su2(4, reps=1), "columns": None, "epochs": 1}
    same = gan(**own).fit(SIZES)
    assert gan(**own).fit(SIZES, init=same).ansatz_ == same.ansatz_
    with pytest.raises(ValueError, match="init brings its own circuit"):
        gan(**own).fit(SIZES, init=gan(epochs=1).fit(SIZES))


def test_a_network_on_a_device_measures_its_outputs_and_their_jacobian():
    model, chip = gan(depth=1).fit(SIZES), Device("aer", noise=Noise.uniform(readout=(0.02, 0.25)))
    measured = model.neural_network(device=chip, shots=20_000, random_state=0)
    angles, places = model.angles_, measured.bits @ (1 << np.arange(6))

    def valid(angles):
        chances = chip.probabilities(model.ansatz_, angles)[:, places]
        return chances / chances.sum(axis=1, keepdims=True)

    steps = 1e-5 * np.eye(len(angles))
    outputs, slopes = measured.forward(None, angles), measured.backward(None, angles)[1]
    np.testing.assert_allclose(outputs, valid(angles), atol=0.012)
    assert np.abs(outputs - model.neural_network().forward(None, angles)).max() > 0.025
    true = (valid(angles + steps) - valid(angles - steps)).T / 2e-5
    np.testing.assert_allclose(slopes[0], true, atol=0.012)
    assert not np.array_equal(outputs, measured.forward(None, angles))
