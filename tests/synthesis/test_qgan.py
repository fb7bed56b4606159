from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from qiskit_machine_learning.connectors import TorchConnector

import qtabq
from qtabq import Ansatz, Device, Numeric, QuantumSynthesizer, TabularQGAN
from qtabq.exact import DenseEngine
from qtabq.storage import read_document, write_document
from qtabq.training.adversarial import generators
from qtabq.training.adversarial.discriminator import Discriminator
from qtabq.training.adversarial.trainer import GanTrainer


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    size = rng.gamma(3, size=2000)
    kind = np.where(
        size + rng.normal(size=2000) > 4, "big", rng.choice(["a", "b"], 2000, p=[0.8, 0.2])
    )
    return pd.DataFrame({"size": size, "kind": kind})


def gan(**settings):
    defaults = {"columns": {"size": Numeric(bits=3)}, "depth": 2, "epochs": 60, "random_state": 0}
    return TabularQGAN(**defaults | settings)


@pytest.mark.parametrize("loss", ["paper", "likelihood"])
@pytest.mark.parametrize("listed_states", [0, 4096], ids=["sampled", "listed"])
def test_training_lowers_kl_and_keeps_the_best_epoch(table, loss, listed_states, monkeypatch):
    monkeypatch.setattr(generators, "_MOST_LISTED_STATES", listed_states)
    model = gan(epochs=300, generator_loss=loss, discriminator_steps=2).fit(table)
    kl = model.history_.kl
    assert len(kl) == 300 and kl.min() < 0.6 * kl[0] and model.best_epoch_ == kl.idxmin()
    shares = np.unique(model.encode(table), axis=0, return_counts=True)[1] / len(table)
    assert shares @ np.log(shares) - model.score(table) == pytest.approx(kl.min(), abs=1e-6)


def test_the_discriminator_steps_as_torchs_own_layers_and_adam_do():
    rng = np.random.default_rng(0)
    ours = Discriminator(3)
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
        state, loss = ours.step(state, bits, shares, 0.01, step)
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
        if state.epoch == 25:
            raise KeyboardInterrupt
        return run_epoch(self, state)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="after 25 epochs"):
        patch.setattr(GanTrainer, "run_epoch", interrupted)
        stopped = gan(checkpoint=tmp_path / "run", random_state=seed).fit(table)
    assert (stopped.stop_reason_, len(stopped.sample())) == ("interrupted", 2000)
    resumed = gan(checkpoint=tmp_path / "run", random_state=seed).fit(table)
    pd.testing.assert_frame_equal(resumed.history_[:25], stopped.history_)
    assert len(resumed.history_) == 60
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
    model = gan(depth=1, epochs=80, device=Device("aer")).fit(table)
    assert len(calls) == 80
    assert model.history_.kl.min() < model.history_.kl[0] / 2


def test_training_from_shots_never_consults_the_exact_distribution(table, monkeypatch):
    start = gan(epochs=50).fit(table)
    monkeypatch.delattr(DenseEngine, "differentiate")
    clean, faint = (
        gan(epochs=6, generator_rate=1e-9, device=device).fit(table, init=start)
        for device in ("aer", Device("aer", noise=qtabq.Noise.uniform(readout=1e-9)))
    )
    assert clean.history_.kl.nunique() == 6 and clean.best_epoch_ == clean.history_.kl.idxmin()
    assert clean.history_.kl.mean() == pytest.approx(faint.history_.kl.mean(), abs=0.04)


def test_exact_figures_in_an_old_checkpoint_do_not_outrank_those_from_shots(table, tmp_path):
    settings = {"depth": 1, "device": "aer", "checkpoint": tmp_path / "run"}
    gan(epochs=2, **settings).fit(table)
    saved = read_document(tmp_path / "run", "checkpoint")[1]
    del saved["exact_kl"]
    saved["state"] = replace(saved["state"], best_kl=1e-6)
    write_document(tmp_path / "run", "checkpoint", saved)
    resumed = gan(epochs=4, **settings).fit(table)
    assert resumed.history_.kl.isna().tolist() == [True, True, False, False]
    assert not np.array_equal(resumed.angles_, saved["state"].best_angles)


def test_the_shot_gradient_converges_to_the_adjoint_one():
    rng = np.random.default_rng(0)
    engine = DenseEngine(Ansatz.layered("n2,c3", 2))  # has every kind of gate
    angles, real = rng.uniform(-2, 2, engine.ansatz.num_angles), np.zeros((1, 2), int)
    weights = rng.normal(size=5)

    def gradient(generator):
        return generator.run(angles, rng).descend(lambda bits: np.sin(bits @ weights * 2))[1]

    exact = gradient(generators.ExactGenerator(engine, real, 1))
    coarse, fine = (
        np.abs(gradient(generators.ShotGenerator(engine, real, shots, 1, Device("aer"))) - exact)
        for shots in (100, 40_000)
    )
    assert fine.max() < 0.012 < np.abs(exact).mean() / 3
    assert fine.mean() < coarse.mean() / 8


def test_torch_connector_trains_the_generator_under_a_users_loss(table):
    model = gan(epochs=1).fit(table)
    network = model.neural_network()
    target = torch.tensor(network.distribution(model.encode(table))).float()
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
    rows = TabularQGAN(epochs=600, random_state=0).fit(iris).sample(5000, random_state=0)
    assert overall_score(iris, rows) > overall_score(iris, shuffle_columns(iris, 5000)) + 0.1
