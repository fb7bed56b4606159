"""A simulated chip whose shots differ from all that qtabq knows of it."""

import pickle

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit_aer.noise import NoiseModel, ReadoutError

from qtabq import Ansatz, Device, Noise
from qtabq.ansatz import Rotation
from tests.hardware.programs import distance, frequencies

PAIR, ANGLES = Ansatz("n2", [Rotation.ry(0), Rotation.ry(1, controls=[0])]), [2.0, 2.2]
PROFILES = ("heron", "heron_dynamic")


@pytest.mark.parametrize("profile", PROFILES)
def test_only_the_shots_know_the_actual_noise(profile):
    known = Device("fake_fez", profile=profile)
    actual = known.noise.replace(readout=(0.02, 0.3)).drifted(
        bad_qubits=known.layout(PAIR)[:1], random_state=0
    )
    device = pickle.loads(pickle.dumps(known.replace(actual_noise=actual)))
    assert device.compile(PAIR, ANGLES) == known.compile(PAIR, ANGLES)
    assert (device.setup, device.resources(PAIR)) == (known.setup, known.resources(PAIR))
    forecast = known.probabilities(PAIR, ANGLES)[0]
    assert (device.probabilities(PAIR, ANGLES)[0] == forecast).all()
    assert (
        distance(
            frequencies(device.simulate(PAIR, ANGLES, 20_000, random_state=0).bits[0]), forecast
        )
        < 0.02
    )
    shots = device.run(PAIR, ANGLES, 20_000, random_state=0).bits
    assert distance(frequencies(shots[0]), forecast) > 0.15
    assert (device.submit(PAIR, ANGLES, 20_000, random_state=0).result().bits == shots).all()
    assert (known.simulate(PAIR, ANGLES, 20_000, noise=actual, random_state=0).bits == shots).all()
    assert device.noise_signature(PAIR) != known.noise_signature(PAIR)


def test_feed_forward_makes_up_only_for_known_noise_and_says_when_that_is_all():
    noise, ideal = Noise.uniform(readout=(0, 0.1)), np.sin(1.0) ** 2
    hidden, known = (
        Device("aer", profile="heron_dynamic", **{k: noise}) for k in ("actual_noise", "noise")
    )
    ones = [
        d.run(PAIR, ANGLES, 50_000, random_state=0).bits[0, :, 0].mean() for d in (hidden, known)
    ]
    assert ones == pytest.approx([0.9 * ideal, ideal], abs=0.008)
    assert "make up for the very noise" in known.note and "make up" not in hidden.note


def test_actual_noise_is_decoupled_as_it_would_be_if_known():
    known = Device("fake_fez")
    noise = known.noise.replace(detuning=2e5)
    ansatz = Ansatz.layered("n3", depth=2)
    angles = np.ones(ansatz.num_angles)
    shots = [
        known.replace(**{k: noise}).run(ansatz, angles, 500, random_state=0).bits
        for k in ("noise", "actual_noise")
    ]
    assert (shots[0] == shots[1]).all()


def test_an_aer_model_can_be_the_actual_noise():
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0, 1], [0, 1]]))
    assert Device("line", actual_noise=model).run(PAIR, ANGLES, 50).bits.all()


@pytest.mark.parametrize("profile", PROFILES)
def test_placement_avoids_what_known_noise_shows_to_be_bad_and_ignores_its_level(profile):
    device = Device("fake_boston", profile=profile)
    layout = device.layout(PAIR)
    for even in (device.noise.scaled(4), device.noise.replace(readout=0.1)):
        assert device.replace(noise=even).layout(PAIR) == layout
    broken = device.noise.replace(readout=device.noise.readout | {layout[0]: (0.2, 0.3)})
    assert layout[0] not in device.replace(noise=broken).layout(PAIR)
    assert device.replace(noise=broken, layout=layout).run(PAIR, ANGLES, 5).bits.shape == (1, 5, 2)


def test_actual_noise_is_refused_where_shots_are_not_simulated():
    paying = {"instance": "mine", "run": "r", "max_qpu_seconds": 1}
    for target, settings in ((StatevectorSampler(), {}), ("ibm_fez", paying)):
        with pytest.raises(ValueError, match="actual_noise= is for simulated"):
            Device(target, actual_noise=Noise(), **settings)
    with pytest.raises(TypeError, match="actual_noise must be"):
        Device("line", actual_noise=0.1)
    with pytest.raises(ValueError, match="zz or detuning"):
        Device("heron_dynamic", actual_noise=Noise.uniform(zz=1e3))
