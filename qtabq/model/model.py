"""The value that every way of training returns, and that everything after training takes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.engines import Engine, engine_for
from qtabq.table import Schema

if TYPE_CHECKING:
    from qtabq.circuits import Program


@dataclass(frozen=True, eq=False)
class Model:
    """A table's encoding, a circuit and its ideal angles, with a log of how they were found."""

    schema: Schema
    ansatz: Ansatz
    angles: np.ndarray
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    stop_reason: str = "given"

    @property
    def engine(self) -> Engine:
        return engine_for(self.ansatz)

    def program(self) -> "Program":
        """Return what a `Device` runs."""
        from qtabq.circuits import AnsatzProgram

        return AnsatzProgram(self.ansatz)

    def rows(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return `n` exact rows, without conditions."""
        proposal = self.engine.condition(self.angles, self.schema.row_evidence())
        return self.schema.decode(proposal.draw(n, rng), rng)
