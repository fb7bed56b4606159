import numpy as np
import pandas as pd
import pytest
import torch
from qiskit_machine_learning.connectors import TorchConnector

import qtabq
from qtabq import Device, QuantumSynthesizer, TabularQGAN
from qtabq.engines.dense.engine import DenseEngine
from qtabq.training.adversarial import epoch
from qtabq.training.adversarial.discriminators import PaperDiscriminator
from qtabq.training.adversarial.trainer import GanTrainer
from tests.synthesis.gans import SIZES, as_format_1, gan


@pytest.fixture
def table():
    return SIZES


@pytest.mark.parametrize(
    "method",
    [
        {"generator_loss": "paper", "epochs": 200, "discriminator_steps": 2},
        {"optimizer": "sgd", "epochs": 200, "discriminator_steps": 2},
        {"epochs": 15},
        {"generator_loss": "bounded", "epochs": 15},
        {"generator_loss": "mmd", "epochs": 15},
    ],
    ids=str,
)
@pytest.mark.parametrize("listed_states", [0, 4096], ids=["sampled", "listed"])
def test_training_lowers_kl_and_keeps_the_best_epoch(table, method, listed_states, monkeypatch):
    monkeypatch.setattr(epoch, "LISTED_STATES", listed_states)
    model = gan(**method).fit(table)
    kl = model.history_.kl
    assert len(kl) == method["epochs"] and kl.min() < 0.6 * kl[0]
    assert model.best_epoch_ == kl.idxmin()
    shares = np.unique(model.encode(table), axis=0, return_counts=True)[1] / len(table)
    assert shares @ np.log(shares) - model.score(table) == pytest.approx(kl.min(), abs=1e-6)


def test_the_discriminator_steps_as_torchs_own_layers_and_adam_do():
    rng = np.random.default_rng(0)
    ours = PaperDiscriminator(3)
    state, bits, shares = ours.start(rng), rng.random((8, 3)) < 0.5, rng.dirichlet([1] * 8, 2)
    layers = [torch.nn.Linear(*shape) for shape in [(3, 6), (6, 12), (12, 1)]]
    parts = torch.tensor(state[0]).split([18, 6, 72, 12, 12, 1])
    for k, layer in enumerate(layers):
        layer.weight.data = parts[2 * k].view(layer.in_features, -1).T.clone()
        layer.bias.data = parts[2 * k + 1].clone()
    leak = torch.nn.LeakyReLU(0.2)
    network = torch.nn.Sequential(layers[0], leak, layers[1], leak, layers[2], torch.nn.Sigmoid())
    adam = torch.optim.Adam(network.parameters(), 0.01, betas=(0.5, 0.999))
    real, fake = torch.tensor(shares).float()
    for step in range(1, 6):
        verdict = network(torch.tensor(2.0 * bits - 1).float())[:, 0]
        np.testing.assert_allclose(
            ours.generator_loss(state, bits, "paper"), -verdict.log().detach(), atol=1e-5
        )
        expected = -real @ verdict.log() - fake @ (1 - verdict).log()
        adam.zero_grad()
        expected.backward()
        adam.step()
        state, loss = ours.step(state, epoch.Contrast(bits, *shares), 0.01, step)
        assert loss == pytest.approx(expected.item(), abs=1e-5)


def test_a_plateau_stops_training(table):
    model = gan(epochs=500, generator_rate=1e-9, patience=20).fit(table)
    assert (model.stop_reason_, len(model.history_)) == ("plateau", 21)


def test_it_starts_from_a_fitted_model(table):
    start = QuantumSynthesizer(ansatz="layered", depth=2, restarts=1, random_state=0).fit(table)
    model = gan(epochs=10).fit(table, init=start)
    assert model.ansatz_ == start.ansatz_
    assert model.score(table) >= start.score(table) - 1e-9


@pytest.mark.parametrize("seed", [0, None])
def test_an_interrupt_leaves_a_model_and_a_checkpoint_resumes_exactly(
    table, tmp_path, monkeypatch, seed
):
    run_epoch = GanTrainer.run_epoch

    def interrupted(self, state):
        if state.epoch == 5:
            raise KeyboardInterrupt
        return run_epoch(self, state)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="after 5 epochs"):
        patch.setattr(GanTrainer, "run_epoch", interrupted)
        stopped = gan(checkpoint=tmp_path / "run", random_state=seed).fit(table)
    assert (stopped.stop_reason_, len(stopped.sample())) == ("interrupted", 2000)
    resumed = gan(checkpoint=tmp_path / "run", random_state=seed).fit(table)
    pd.testing.assert_frame_equal(resumed.history_[:5], stopped.history_)
    assert len(resumed.history_) == 10
    if seed is not None:
        straight = gan().fit(table)
        pd.testing.assert_frame_equal(resumed.history_, straight.history_, check_exact=True)
        np.testing.assert_array_equal(resumed.angles_, straight.angles_)


def test_another_runs_checkpoint_is_left_alone(table, tmp_path):
    gan(checkpoint=tmp_path / "run", epochs=3).fit(table)
    saved = (tmp_path / "run").read_bytes()
    for other, rows in [({"depth": 3}, 2000), ({"random_state": 1}, 2000), ({}, 1500)]:
        with pytest.raises(ValueError, match="other data, settings or seed"):
            gan(checkpoint=tmp_path / "run", **other).fit(table[:rows])
    assert (tmp_path / "run").read_bytes() == saved


def test_shots_lower_kl_with_one_sampler_call_an_epoch(table, monkeypatch):
    calls, run = [], Device.run
    monkeypatch.setattr(Device, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
    model = gan(depth=1, epochs=20, device=Device("aer")).fit(table)
    assert len(calls) == 20
    assert model.history_.kl.min() < model.history_.kl[0] / 2


def test_training_from_shots_never_consults_the_exact_distribution(table, monkeypatch):
    start = gan(epochs=10).fit(table)
    monkeypatch.delattr(DenseEngine, "differentiate")
    clean, faint = (
        gan(epochs=6, generator_rate=1e-9, device=device).fit(table, init=start)
        for device in ("aer", Device("aer", noise=qtabq.Noise.uniform(readout=1e-9)))
    )
    assert clean.history_.kl.nunique() == 6 and clean.best_epoch_ == clean.history_.kl.idxmin()
    assert clean.history_.kl.mean() == pytest.approx(faint.history_.kl.mean(), abs=0.04)


def test_exact_figures_in_an_old_checkpoint_do_not_outrank_those_from_shots(table, tmp_path):
    settings = {"depth": 1, "device": "aer", "checkpoint": tmp_path / "run"}
    first = gan(epochs=2, optimizer="sgd", **settings).fit(table)
    state = as_format_1(tmp_path / "run", first, best_kl=1e-6)
    resumed = gan(epochs=4, **settings).fit(table)
    assert resumed.history_.kl.isna().tolist() == [True, True, False, False]
    assert not np.array_equal(resumed.angles_, state.best_angles)
    assert resumed.history_.qpu_seconds.diff()[1:].tolist() == [resumed.history_.qpu_seconds[0]] * 3


def test_torch_connector_trains_the_generator_under_a_users_loss(table):
    model = gan(epochs=1).fit(table)
    network = model.neural_network()
    target = torch.tensor(network.distribution(model.encode(table))).float()
    assert network.distribution(table) == pytest.approx(target.numpy())
    layer = TorchConnector(network, initial_weights=model.angles_)
    adam = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(60):
        adam.zero_grad()
        ((layer() - target) ** 2).sum().backward()
        adam.step()
    assert model.with_angles(layer.weight.detach()).score(table) > model.score(table) + 0.3


def test_a_loaded_model_has_the_same_rows_history_and_settings(table, tmp_path):
    model = gan(epochs=3, device=Device("aer")).fit(table)
    model.save(tmp_path / "gan.qtabq")
    loaded = qtabq.load(tmp_path / "gan.qtabq")
    pd.testing.assert_frame_equal(*(m.sample(99, random_state=3) for m in (model, loaded)))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    assert loaded.get_params() == model.get_params() | {"device": None}


def test_global_state_is_left_alone(table):
    before = torch.get_rng_state(), torch.get_num_threads()
    gan(epochs=2).fit(table)
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == torch.get_num_threads()


@pytest.mark.parametrize(
    "setting",
    {
        "epochs": 0,
        "batch_size": 2.5,
        "generator_rate": -1,
        "generator_loss": [],
        "encoding": "gray",
        "depth": -5,
        "wiring": "nonsense",
        "private": "no",
        "device": 5,
        "checkpoint": 5,
        "gradient": "adjoint",
        "optimizer": "adam",
        "discriminator": torch.nn.Linear,
        "callback": 5,
        "qpu_seconds": -1,
        "random_state": -1,
    }.items(),
    ids=str,
)
def test_bad_settings_are_named_even_where_they_do_not_apply(table, setting):
    start = QuantumSynthesizer(ansatz="layered", depth=1, restarts=1, steps=1).fit(table)
    with pytest.raises((TypeError, ValueError), match=f"{setting[0]} must be"):
        gan(**dict([setting])).fit(table, init=start)


def test_the_defaults_beat_shuffled_columns_on_separate_groups():
    from sklearn.datasets import load_iris

    from qtabq.evaluation import overall_score, shuffle_columns

    iris = load_iris(as_frame=True).frame.iloc[:, 2:]
    rows = TabularQGAN(epochs=120, random_state=0).fit(iris).sample(5000, random_state=0)
    assert overall_score(iris, rows) > overall_score(iris, shuffle_columns(iris, 5000)) + 0.1
