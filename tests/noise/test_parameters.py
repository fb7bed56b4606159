import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtabq import Device, Noise
from qtabq.noise.parameters import NoiseParameters

BASES = {
    "none": Noise(),
    "uniform": Noise.uniform(one_qubit=1e-3, t1=1e-4, readout=0.02, zz=3e3),
    "reversed": Noise.uniform().replace(zz={(1, 0): 5e3}),
    "calibrated": Device("fake_fez").noise,
}


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(list(BASES)), st.integers(0, 10**6))
def test_a_vector_becomes_noise_and_comes_back(name, seed):
    parameters = NoiseParameters.on(BASES[name], [0, 1, 2], [(0, 1), (1, 2)])
    assert parameters.noise(parameters.vector()) == BASES[name]
    vector = parameters.figures("scale") * np.random.default_rng(seed).uniform(
        1, 2, len(parameters.rates)
    )
    noise = parameters.noise(vector)
    np.testing.assert_allclose(parameters.vector(noise), vector, rtol=1e-9)
    assert (noise.misread(5), noise.times(5)) == (BASES[name].misread(5), BASES[name].times(5))
    assert noise.error("cz", (1, 0)) == pytest.approx(noise.error("cz", (0, 1)))
    assert noise.error("x", (1,)) == pytest.approx(noise.error("sx", (1,)))
    assert noise.error("rz", (1,)) == 0


def test_rounding_hides_what_two_machines_would_disagree_on():
    parameters = NoiseParameters.on(BASES["calibrated"], [0, 1], [(0, 1)])
    vector = parameters.figures("scale") * np.pi
    assert parameters.noise(vector, rounded=True) == parameters.noise(
        vector * (1 + 1e-12), rounded=True
    )
