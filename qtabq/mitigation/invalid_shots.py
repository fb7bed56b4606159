"""Turn noisy shots into register values that stand for rows."""

import numpy as np
from scipy.special import softmax

from qtabq.ansatz import Ansatz
from qtabq.exact import engine_for
from qtabq.table import Schema

POLICIES = ("auto", "drop", "repair")
LEAST_VALID_SHARE = 0.25  # below this, "auto" repairs: dropping would take four shots a row
_CELLS_PER_BATCH = 1 << 22
_DOUBT = 0.02  # the rest of a shot is noisy too, so no value is ruled out by it


def check_policy(invalid: str) -> None:
    if invalid not in POLICIES:
        raise ValueError(f"invalid must be one of {POLICIES}; got {invalid!r}.")


def valid_values(
    schema: Schema,
    ansatz: Ansatz,
    angles: np.ndarray,
    bits: np.ndarray,
    *,
    invalid: str = "auto",
    misread: np.ndarray | None = None,
    random_state: int | np.random.Generator | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return values (rows, registers) for `schema.decode`, and which shots were valid as measured.

    "drop" leaves broken shots out. "repair" redraws only their broken registers, by Bayes' rule:
    the model's chance of each value given the rest of the shot, times the chance that noise turns
    it into the measured bits. "auto" drops, unless under a quarter of the shots are valid.
    `misread` is `Device.readout_errors`.
    """
    check_policy(invalid)
    values = ansatz.to_values(bits)
    valid = schema.is_row(values)
    enough = valid.sum() >= LEAST_VALID_SHARE * len(valid)
    if valid.all() or invalid == "drop" or (invalid == "auto" and enough):
        return values[valid], valid
    rng = np.random.default_rng(random_state)
    broken = values < 0
    for register, used in schema.row_evidence().items():
        broken[:, register] = ~used[values[:, register]]
    readout = np.zeros((ansatz.num_qubits, 2)) if misread is None else misread
    # Gate errors flip bits as well: often enough to explain how many registers broke.
    sizes = [register.size for register in ansatz.registers]
    flips = np.maximum(readout, np.repeat(broken.mean(axis=0) / sizes, sizes)[:, None])
    repairer = _Repairer(schema, ansatz, angles, flips.clip(1e-9, 0.49), rng)
    rows, height = np.flatnonzero(~valid), max(1, _CELLS_PER_BATCH // (max(sizes) * len(sizes)))
    for start in range(0, len(rows), height):
        batch = rows[start : start + height]
        values[batch] = repairer.repaired(values[batch], bits[batch], broken[batch])
    return values, valid


class _Repairer:
    def __init__(
        self,
        schema: Schema,
        ansatz: Ansatz,
        angles: np.ndarray,
        flips: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.ansatz, self.angles, self.rng = ansatz, angles, rng
        self.engine, self.used = engine_for(ansatz), schema.row_evidence()
        self.flips, self.typical = flips, self.engine.sample(angles, 4096, rng)

    def repaired(self, values: np.ndarray, bits: np.ndarray, broken: np.ndarray) -> np.ndarray:
        """Fill each broken register from its own bits, then redraw it given all the others."""
        options = {}
        for register in np.flatnonzero(broken.any(axis=0)).tolist():
            rows = np.flatnonzero(broken[:, register])
            candidates, fit = self._candidates(register, values[rows, register], bits[rows])
            seen = np.sort(self.typical[:, register])
            counts = seen.searchsorted(candidates, "right") - seen.searchsorted(candidates) + 0.5
            usual = counts / counts.sum(axis=1, keepdims=True)
            values[rows, register] = self._draw(candidates, fit + np.log(usual))
            options[register] = rows, candidates, fit, usual
        for register, (rows, candidates, fit, usual) in options.items():
            tried = np.repeat(values[rows], candidates.shape[1], axis=0)
            tried[:, register] = candidates.ravel()
            logs = self.engine.log_probabilities(self.angles, tried).reshape(candidates.shape)
            known = np.isfinite(logs).any(axis=1, keepdims=True)
            prior = known * softmax(np.where(known, logs, 0), axis=1) + _DOUBT * usual
            values[rows, register] = self._draw(candidates, fit + np.log(prior))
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
