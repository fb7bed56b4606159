"""The generators that the table benchmarks compare, each as `fit(table, seed) -> sample(n)`."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from qtabq import QuantumSynthesizer
from qtabq.evaluation import shuffle_columns
from qtabq.table import infer_type

Sampler = Callable[[int], pd.DataFrame]

_MOST_CODES = 10  # SDV's own detection takes whole numbers with so few values for labels


def comparable(table: pd.DataFrame) -> pd.DataFrame:
    """Drop identifiers, which no score counts, and parse dates, which SDV needs."""
    kinds = {name: infer_type(column).kind for name, column in table.items()}
    table = table.drop(columns=[name for name, kind in kinds.items() if kind == "identifier"])
    dates = [name for name, kind in kinds.items() if kind == "datetime"]
    return table.assign(**{name: pd.to_datetime(table[name]) for name in dates})


def ours(table: pd.DataFrame, seed: int) -> Sampler:
    rng = np.random.default_rng(seed)
    model = QuantumSynthesizer(progress=False, random_state=rng).fit(table)
    return lambda n: model.sample(n, random_state=rng)


def shuffled(table: pd.DataFrame, seed: int) -> Sampler:
    rng = np.random.default_rng(seed)
    return lambda n: shuffle_columns(table, random_state=rng).head(n)


def from_sdv(name: str, **options: object) -> Callable[[pd.DataFrame, int], Sampler]:
    """SDV fixes its own seed for sampling, and trains from the global ones."""
    import torch
    from sdv import single_table
    from sdv.metadata import Metadata

    def fit(table: pd.DataFrame, seed: int) -> Sampler:
        columns = {name: {"sdtype": _sdtype(column)} for name, column in table.items()}
        torch.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        with warnings.catch_warnings(action="ignore"):
            metadata = Metadata.load_from_dict({"tables": {"table": {"columns": columns}}})
            model = getattr(single_table, f"{name}Synthesizer")(metadata, **options)
            model.fit({"table": table})
        return lambda n: model.sample(num_rows=n)["table"]

    return fit


def _sdtype(column: pd.Series) -> str:
    kind = infer_type(column).kind
    if kind == "numeric" and (column.dtype.kind == "f" or column.nunique() > _MOST_CODES):
        return "numerical"
    return "datetime" if kind == "datetime" else "categorical"
