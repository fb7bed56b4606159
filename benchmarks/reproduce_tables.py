"""The four tables of the TabularQGAN paper, binned, and what the paper says about each."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.datasets import binned, load, paper_stays
from qtabq.table import Categorical, Numeric


class Design(NamedTuple):
    """A table's columns with their bits (None for labels), its circuit, and its row of Table 4."""

    bits: dict[str, int | None]
    layout: str
    depth: int
    batch_size: float
    generator_rate: float
    discriminator_rate: float

    @property
    def columns(self) -> dict[str, Numeric | Categorical]:
        """Numbers arrive as bin numbers, so each gets a state whether or not a row has it."""
        return {
            name: Numeric(bits=bits, bounds=(0, 2**bits)) if bits else Categorical()
            for name, bits in self.bits.items()
        }


_STAY = {"age": 6, "gender": None, "admission_type": None}
DESIGNS = {
    "adult10": Design({"age": 5, "income": None, "workclass": None}, "n6,c4", 4, 0.2, 0.2, 0.05),
    "adult15": Design(
        {"age": 5, "education": None, "workclass": None}, "n5,c6,c4", 4, 0.1, 0.2, 0.1
    ),
    "mimic10": Design(_STAY, "n7,c3", 4, 0.2, 0.1, 0.05),
    "mimic15": Design(_STAY | {"admission_time": 5}, "n12,c3", 1, 0.1, 0.2, 0.2),
}
# Table 3: overall score, overlap, downstream score and parameters.
PAPER = {
    "adult10": {
        "TabularQGAN": (0.949, 0.869, 0.026, 80),
        "CTGAN": (0.855, 0.953, 0.112, 131_072),
        "CopulaGAN": (0.845, 0.953, 0.105, 65_536),
    },
    "adult15": {
        "TabularQGAN": (0.930, 0.820, 0.038, 104),
        "CTGAN": (0.848, 0.925, 0.117, 131_072),
        "CopulaGAN": (0.836, 0.913, 0.096, 60),
    },
    "mimic10": {
        "TabularQGAN": (0.983, 0.973, 0.006, 88),
        "CTGAN": (0.888, 0.984, 0.068, 65_536),
        "CopulaGAN": (0.887, 0.981, 0.062, 131_072),
    },
    "mimic15": {
        "TabularQGAN": (0.964, 0.784, 0.133, 37),
        "CTGAN": (0.938, 0.770, 0.107, 262_144),
        "CopulaGAN": (0.924, 0.757, 0.118, 131_072),
    },
}
_MIMIC_FILES = {
    "ADMISSIONS.csv": ["subject_id", "admittime", "admission_type"],
    "PATIENTS.csv": ["subject_id", "gender", "dob"],
}
_DEMO_ROWS = 129, 100
_STAND_IN_ROWS = 300


def paper_table(name: str, *, mimic: Path | None, quick: bool) -> tuple[pd.DataFrame, str]:
    """Return one of `DESIGNS`, and where its rows come from."""
    from_folder = mimic is not None and name.startswith("mimic")
    if quick and not from_folder:
        return _stand_in(DESIGNS[name]), "a generated stand-in, not the paper's data"
    if name.startswith("adult"):
        return load(name), "UCI Adult"
    if from_folder:
        files = [_read(mimic / file, columns) for file, columns in _MIMIC_FILES.items()]
    else:
        files = [load("mimic_admissions"), load("mimic_patients")]
    demo = tuple(map(len, files)) == _DEMO_ROWS
    source = "the open MIMIC-III demo, not the paper's data" if demo else f"the files in {mimic}"
    return _stays(*files)[list(DESIGNS[name].bits)], source


def _read(path: Path, columns: list[str]) -> pd.DataFrame:
    table = pd.read_csv(path, usecols=lambda name: name.lower() in columns)
    table = table.rename(columns=str.lower)
    if lacking := [name for name in columns if name not in table or table[name].hasnans]:
        raise ValueError(f"{path} needs a value in every row of {lacking}, as in MIMIC-III.")
    return table


def _stays(admissions: pd.DataFrame, patients: pd.DataFrame) -> pd.DataFrame:
    stays = paper_stays(admissions, patients)
    for name, count in ("gender", 2), ("admission_type", 3):
        if len(labels := sorted(stays[name].unique())) != count:
            raise ValueError(f"The paper's circuit needs {count} labels in {name!r}; got {labels}.")
    return stays


def _stand_in(design: Design) -> pd.DataFrame:
    """Rows in a design's layout, whose columns all follow one hidden number."""
    labels = {"income": 2, "gender": 2, "admission_type": 3, "workclass": 4, "education": 6}
    rng = np.random.default_rng(0)
    hidden, table = rng.normal(size=_STAND_IN_ROWS), {}
    for name, bits in design.bits.items():
        values = pd.Series(hidden + rng.normal(scale=0.5, size=_STAND_IN_ROWS))
        if bits:
            table[name] = binned(values, bits)
        else:
            table[name] = pd.qcut(values, labels[name], list("abcdef")[: labels[name]]).astype(str)
    return pd.DataFrame(table)
