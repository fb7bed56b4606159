"""Small tables and models for the tests of noisy devices."""

from functools import cache

import numpy as np
import pandas as pd

from qtabq import Device, Noise, QuantumSynthesizer


def weather(rows=4000):
    """Three linked columns: one one-hot register and two qubits."""
    rng = np.random.default_rng(0)
    sky = rng.choice(["blue", "grey", "black"], rows, p=[0.6, 0.3, 0.1])
    wet = rng.random(rows) < pd.Series(sky).map({"blue": 0.1, "grey": 0.6, "black": 0.9})
    return pd.DataFrame({"sky": sky, "wet": wet, "coat": rng.random(rows) < 0.15 + 0.6 * wet})


def pairs(count, rows=4000):
    """Linked pairs of yes-or-no columns, which a device simulates one pair at a time."""
    rng, columns = np.random.default_rng(0), {}
    for index in range(count):
        first = columns[f"a{index}"] = rng.random(rows) < 0.7
        columns[f"b{index}"] = rng.random(rows) < 0.3 + 0.45 * first
    return pd.DataFrame(columns)


@cache
def weather_model(ansatz="grown"):
    return QuantumSynthesizer(ansatz=ansatz, depth=2, restarts=2, random_state=0).fit(weather())


def noisy(**rates):
    return Device("aer", noise=Noise.uniform(**rates))


def distance(first, second):
    """Total variation between whole rows."""
    shares = first.value_counts(normalize=True), second.value_counts(normalize=True)
    return shares[0].sub(shares[1], fill_value=0).abs().sum() / 2
