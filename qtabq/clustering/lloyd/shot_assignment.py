"""Assigning rows to centres by shots, spent where the nearest centre is in doubt."""

import dataclasses
import math

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.clustering.encodings.built_in import Encoding
from qtabq.clustering.lloyd.assignment import Assigner, Assignment
from qtabq.clustering.shots.fidelity_estimator import Call, FidelityEstimator

# Shots for each pair in doubt, in the successive jobs of one iteration. Each cuts the error to
# about a third, so three jobs settle all rows but those on a boundary.
ROUNDS = (64, 512, 4096)
# A job's fixed cost is that of about 6,000 executions, so smaller ones than this save nothing.
_MIN_EXECUTIONS = 2048
_STANDARD_ERRORS = 2.0  # the usual 95% interval
# Amplitudes differ little and entangled circuits are noisy, so more of their rows are in doubt.
_ENTANGLED_ALLOWANCE = 8
_LEAST_PAIRS = 16  # so that the last round can settle a few rows even on a narrow device


class ShotAssigner:
    """Keeps an interval for the fidelity of every row with every centre, and narrows few of them.

    A row is in doubt while another centre's interval meets that of its nearest. When a centre
    moves, its intervals widen by the angle moved (the triangle inequality), so rows far from any
    boundary are not measured again. With a number of `shots`, every pair gets just that many in
    every iteration.
    """

    def __init__(
        self,
        estimator: FidelityEstimator,
        rows: np.ndarray,
        weights: np.ndarray,
        distance: str,
        clusters: int,
        shots: int | None,
    ) -> None:
        self._estimator, self._rows, self._weights, self._distance = (
            estimator,
            rows,
            weights,
            distance,
        )
        self._fixed_shots, self._centres = shots, np.zeros((clusters, rows.shape[1]))
        self._fidelity, self._variance, self._shots = np.zeros((3, clusters, len(rows)))
        self._drift = np.full((clusters, len(rows)), np.inf)  # moved since the last measurement

    def calls(self) -> list[Call]:
        """Return the most that one assignment can ask of the device."""
        everything = self._estimator.rows_for(self._drift.size)
        if self._fixed_shots:
            return [(everything, self._fixed_shots)]
        # Later rounds get as many executions as the first, and room for a few rows at least.
        allowance = max(everything * ROUNDS[0], _MIN_EXECUTIONS)
        encoding = self._estimator.encoding
        if not (isinstance(encoding, Encoding) and encoding.angle):
            allowance *= _ENTANGLED_ALLOWANCE
        least = self._estimator.rows_for(min(self._drift.size, _LEAST_PAIRS))
        rows = [min(everything, max(least, allowance // shots)) for shots in ROUNDS]
        return [
            (count, max(shots, math.ceil(_MIN_EXECUTIONS / count)))
            for count, shots in zip(rows, ROUNDS, strict=True)
        ]

    def __call__(self, centres: np.ndarray) -> Assignment:
        self._move_to(centres)
        euclidean = cdist(centres, self._rows, "sqeuclidean")
        if self._fixed_shots:
            self._drift[:] = np.inf
            self._measure(np.arange(euclidean.size), self._fixed_shots, 0)
        else:
            for turn, (rows, shots) in enumerate(self.calls()):
                doubts = self._doubts(euclidean)
                # The first round is too coarse to improve on a measurement that still stands.
                wanted = np.flatnonzero((doubts > 0) & (self._drift > 0 if turn == 0 else True))
                wanted = wanted[np.argsort(-doubts.flat[wanted], kind="stable")]
                if len(wanted):
                    self._measure(wanted[: self._estimator.pairs_in(rows)], shots, _MIN_EXECUTIONS)
        assign = Assigner(self._rows, self._weights, self._distance, None)
        assignment = assign.finish(assign(centres, np.sqrt(self._fidelity)))
        return dataclasses.replace(assignment, in_doubt=self._doubts(euclidean).max(axis=0) > 0)

    def _move_to(self, centres: np.ndarray) -> None:
        encoding, overlaps = self._estimator.encoding, np.zeros(len(centres))
        if isinstance(encoding, Encoding):
            # The shift turns a centre half as far, so the unshifted angle bounds its move.
            encoding = dataclasses.replace(encoding, shift=False)
        if encoding.can_simulate:
            overlaps = encoding.overlaps(centres, self._centres).diagonal()
        moved = (centres != self._centres).any(axis=1)
        self._drift[moved] += np.arccos(np.minimum(overlaps[moved, None], 1)) + 1e-7
        self._centres = centres

    def _doubts(self, euclidean: np.ndarray) -> np.ndarray:
        """Return how far each pair's interval meets its rival's, as a share of both widths."""
        error = _STANDARD_ERRORS * np.sqrt(self._variance)

        def cost(side: int) -> np.ndarray:
            angle = np.arcsin(np.sqrt(np.clip(self._fidelity + side * error, 0, 1)))
            overlap = np.sin(np.clip(angle + (side * self._drift if side else 0), 0, np.pi / 2))
            return (1 - overlap) * euclidean if self._distance == "weighted" else -overlap

        least, most, rows = cost(1), cost(-1), np.arange(euclidean.shape[1])
        best = cost(0).argmin(axis=0), rows
        widths = most - least + (most - least)[best]
        doubts = np.divide(
            most[best] - least, widths, out=np.zeros_like(euclidean), where=widths > 0
        )
        doubts[best] = 0
        doubts[best] = doubts.max(axis=0)
        return np.where(np.isinf(self._drift), 1, doubts)

    def _measure(self, pairs: np.ndarray, shots: int, executions: int) -> None:
        where = centre, row = np.unravel_index(pairs, self._drift.shape)
        fidelity, variance = self._estimator.measure(
            self._rows[row], self._centres[centre], shots, executions=executions, for_ranking=True
        )
        # Earlier shots count only if their centre has not moved since.
        kept = np.where(self._drift[where] > 0, 0, self._shots[where])
        share = shots / (shots + kept)
        self._fidelity[where] += share * (fidelity - self._fidelity[where])
        self._variance[where] = share**2 * variance + (1 - share) ** 2 * self._variance[where]
        self._shots[where], self._drift[where] = shots + kept, 0
