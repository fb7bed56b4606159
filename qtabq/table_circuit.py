"""What the code below `Model` may ask of one."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.engines import Engine
from qtabq.table import Schema

if TYPE_CHECKING:
    from qtabq.circuits import Program


class TableCircuit(Protocol):
    """A table's encoding and a circuit at its ideal angles.

    `Model` is the one implementation. Its methods call the sampling, decoding and mitigation code,
    which therefore names this type instead.
    """

    @property
    def schema(self) -> Schema: ...

    @property
    def ansatz(self) -> Ansatz: ...

    @property
    def angles(self) -> np.ndarray: ...

    @property
    def engine(self) -> Engine: ...

    def program(self) -> "Program": ...

    def rows(self, n: int, rng: np.random.Generator) -> pd.DataFrame: ...
