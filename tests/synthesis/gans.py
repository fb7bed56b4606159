"""A small table, and a quick TabularQGAN for it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq import Numeric, TabularQGAN
from qtabq.storage import fingerprint, read_document, write_document
from qtabq.training.adversarial.planning import GanSettings
from qtabq.training.likelihood import tally

_rng = np.random.default_rng(0)
_size = _rng.gamma(3, size=2000)
_big = _size + _rng.normal(size=2000) > 4
SIZES = pd.DataFrame(
    {"size": _size, "kind": np.where(_big, "big", _rng.choice(["a", "b"], 2000, p=[0.8, 0.2]))}
)


def gan(**settings):
    defaults = {"columns": {"size": Numeric(bits=3)}, "depth": 2, "epochs": 10, "random_state": 0}
    return TabularQGAN(**defaults | settings)


def as_format_1(file, model, **state):
    """Rewrite the checkpoint of `model` with what release 0.1.0 kept of it."""
    saved, model = read_document(file, "checkpoint")[1], model.fit(SIZES)
    settings = GanSettings(model.batch_size_, 1, 0.5, 0.003, "likelihood")
    task = fingerprint([model.ansatz_, *tally(model.schema_.encode(SIZES)), settings, model.device])
    kept = {"task": task, "start": saved["parts"]["random_state or init"], "log": saved["log"]}
    write_document(file, "checkpoint", kept | {"state": replace(saved["state"], **state)})
    return saved["state"]


def exact_kl(model, table=SIZES):
    shares = np.unique(model.encode(table), axis=0, return_counts=True)[1] / len(table)
    return shares @ np.log(shares) - model.score(table)
