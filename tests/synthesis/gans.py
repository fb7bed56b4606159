"""A small table, and a quick TabularQGAN for it."""

import numpy as np
import pandas as pd

from qtabq import Numeric, TabularQGAN

_rng = np.random.default_rng(0)
_size = _rng.gamma(3, size=2000)
_big = _size + _rng.normal(size=2000) > 4
SIZES = pd.DataFrame(
    {"size": _size, "kind": np.where(_big, "big", _rng.choice(["a", "b"], 2000, p=[0.8, 0.2]))}
)


def gan(**settings):
    defaults = {"columns": {"size": Numeric(bits=3)}, "depth": 2, "epochs": 10, "random_state": 0}
    return TabularQGAN(**defaults | settings)


def exact_kl(model, table=SIZES):
    shares = np.unique(model.encode(table), axis=0, return_counts=True)[1] / len(table)
    return shares @ np.log(shares) - model.score(table)
