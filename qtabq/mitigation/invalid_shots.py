"""Turn noisy shots into register values that stand for rows."""

import numpy as np
import pandas as pd

from qtabq.arguments import one_of
from qtabq.engines import has_engine
from qtabq.table_circuit import TableCircuit

POLICIES = ("drop", "repair", "auto")
_LEAST_VALID_SHARE = 0.25  # below this, "auto" repairs: dropping would take four shots a row
_CELLS_PER_BATCH = 1 << 22  # 32 MB of candidates at a time
_FLIP_RANGE = 1e-9, 0.49  # keeps logarithms finite, and a reading better than a guess


class TooFewRowsError(ValueError):
    """The shots held too few usable rows.

    Attributes
    ----------
    rows : pandas.DataFrame
        The rows that they did hold.
    """

    def __init__(self, message: str, rows: pd.DataFrame | None = None) -> None:
        super().__init__(message)
        self.rows = rows


def check_policy(invalid: str) -> None:
    one_of("invalid", invalid, POLICIES)


def drops(invalid: str, valid_share: float) -> bool:
    """Say whether a policy drops the invalid shots, given the share of valid ones."""
    return invalid == "drop" or (invalid == "auto" and valid_share >= _LEAST_VALID_SHARE)


def drop_invalid(model: TableCircuit, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the valid shots, and which shots those are."""
    values = model.ansatz.to_values(bits)
    valid = model.schema.is_row(values)
    return values[valid], valid


def guess_invalid(
    model: TableCircuit, bits: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a valid shot for every shot, by chance alone, and which were valid as measured.

    A broken one-hot register takes one of its 1s, or any value if it has none. An unused index
    becomes any used one. This is the baseline against which dropping and repairing are judged.
    """
    ansatz, values = model.ansatz, model.ansatz.to_values(bits)
    valid = model.schema.is_row(values)
    for register in np.flatnonzero((values < 0).any(axis=0)).tolist():
        own = bits[broken := values[:, register] < 0][:, ansatz.spans[register]]
        values[broken, register] = (own + rng.random(own.shape)).argmax(axis=1)
    for register, used in model.schema.row_evidence().items():
        unused = ~used[values[:, register]]
        values[unused, register] = rng.choice(np.flatnonzero(used), unused.sum())
    return ansatz.to_bits(values), valid


def repair_invalid(
    model: TableCircuit, bits: np.ndarray, misread: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the values of all shots, with their broken registers redrawn by Bayes' rule.

    That weighs the model's chance of each value, given the rest of the shot, by the chance that
    noise turns it into the measured bits.
    """
    schema, ansatz = model.schema, model.ansatz
    values = ansatz.to_values(bits)
    broken = values < 0
    for register, used in schema.row_evidence().items():
        broken[:, register] = ~used[values[:, register]]
    readout = np.zeros((ansatz.num_qubits, 2)) if misread is None else misread
    # Gate errors flip bits as well: often enough to explain how many registers broke.
    sizes = [register.size for register in ansatz.registers]
    flips = np.maximum(readout, np.repeat(broken.mean(axis=0) / sizes, sizes)[:, None])
    repairer = _Repairer(model, flips.clip(*_FLIP_RANGE), rng)
    rows = np.flatnonzero(broken.any(axis=1))
    height = max(1, _CELLS_PER_BATCH // (max(sizes) * len(sizes)))
    for start in range(0, len(rows), height):
        batch = rows[start : start + height]
        values[batch] = repairer.repaired(values[batch], bits[batch], broken[batch])
    return values


class _Repairer:
    def __init__(self, model: TableCircuit, flips: np.ndarray, rng: np.random.Generator) -> None:
        self.ansatz, self.angles, self.rng = model.ansatz, model.angles, rng
        self.engine = model.engine if has_engine(model.ansatz) else None
        self.used, self.flips = model.schema.row_evidence(), flips

    def repaired(self, values: np.ndarray, bits: np.ndarray, broken: np.ndarray) -> np.ndarray:
        """Fill each broken register from its own bits, then redraw it given all the others."""
        options = {}
        for register in np.flatnonzero(broken.any(axis=0)).tolist():
            rows = np.flatnonzero(broken[:, register])
            candidates, fit = self._candidates(register, values[rows, register], bits[rows])
            values[rows, register] = self._draw(candidates, fit)
            options[register] = rows, candidates, fit
        if self.engine is None:  # then only the measured bits can speak
            return values
        for register, (rows, candidates, fit) in options.items():
            tried = np.repeat(values[rows], candidates.shape[1], axis=0)
            tried[:, register] = candidates.ravel()
            logs = fit + self.engine.log_probabilities(self.angles, tried).reshape(fit.shape)
            # Noise in the rest of the shot may have made every value impossible.
            possible = np.isfinite(logs).any(axis=1, keepdims=True)
            values[rows, register] = self._draw(candidates, np.where(possible, logs, fit))
        return values

    def _candidates(
        self, register: int, measured: np.ndarray, bits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a value for each qubit, and its log-likelihood, up to a constant for each row."""
        span = self.ansatz.spans[register]
        own, (up, down) = bits[:, span], self.flips[span].T
        odds_of_one = np.where(own, np.log((1 - down) / up), np.log(down / (1 - up)))
        if self.ansatz.registers[register].one_hot:
            return np.broadcast_to(np.arange(len(span)), own.shape), odds_of_one
        # An unused row index: one flip away is always a used one, by the top bit if no other.
        flipped = measured[:, None] ^ 1 << np.arange(len(span))[::-1]
        fit = np.where(own, -odds_of_one, odds_of_one)
        return flipped, np.where(self.used[register][flipped], fit, -np.inf)

    def _draw(self, candidates: np.ndarray, logs: np.ndarray) -> np.ndarray:
        chosen = (logs + self.rng.gumbel(size=logs.shape)).argmax(axis=1)
        return candidates[np.arange(len(candidates)), chosen]
