"""Stepwise selection in a quadratic model, where each term must pay a price."""

import numpy as np

_LEAST_NEW_ROWS = 0.2  # a term that differs from the others by less is their sum, up to rounding


def forward_select(
    gram: np.ndarray, slopes: np.ndarray, prices: np.ndarray, most: int
) -> list[int]:
    """Pick up to `most` terms, each time the one whose gain most exceeds its price.

    A term gains slope^2 / (2 gram) once the terms picked before it are projected out.
    """
    left, slopes = gram.diagonal().copy(), slopes.copy()
    factor = np.empty((most, len(slopes)))
    picked: list[int] = []
    while len(picked) < most:
        profit = (
            np.where(left > _LEAST_NEW_ROWS, slopes**2 / (2 * np.maximum(left, _LEAST_NEW_ROWS)), 0)
            - prices
        )
        best, done = int(profit.argmax()), factor[: len(picked)]
        if profit[best] <= 0:
            break
        row = factor[len(picked)] = (gram[best] - done[:, best] @ done) / np.sqrt(left[best])
        slopes -= row * slopes[best] / row[best]
        left -= row**2
        picked.append(best)
    return picked


def backward_select(
    inverse: np.ndarray, weights: np.ndarray, prices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drop terms that no longer pay. Return which stay, and weights that make up for the rest."""
    weights, kept = weights.copy(), np.ones(len(weights), bool)
    left, dropped = inverse.diagonal().copy(), np.empty((0, len(weights)))
    while True:
        profit = np.where(kept, weights**2 / (2 * (left + ~kept)) - prices, np.inf)
        worst = profit.argmin()
        if profit[worst] >= 0:
            return kept, weights[kept]
        row = (inverse[worst] - dropped[:, worst] @ dropped) / np.sqrt(left[worst])
        weights -= row * weights[worst] / row[worst]
        left, dropped = left - row**2, np.vstack([dropped, row])
        kept[worst] = False
