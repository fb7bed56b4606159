"""A smooth stand-in for a numeric column, for tables too short to fit each split on its own.

A few hundred rows pin down a correlation, but not the thirty splits that express it. So an ordered
probit regression is fitted to the rows, and, where it explains them better than the splits do, it
labels many imagined rows for the circuit to learn from. It is dropped after training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from qtabq.training.growth.controls import Variable
from qtabq.training.growth.selection import forward_select

_PRICE = 3.0
_SHARPENING = 0.92  # a circuit of bounded size blurs what it is taught by about this much
_MOST_TERMS = 10
_PASSES = 6
_NORMAL = ndtri(np.arange(0.5, 16) / 16)
_MOST_INDICATORS = 32


@dataclass(frozen=True)
class Probit:
    """A latent score: the sum of `effects[parent][level]`, plus normal noise.

    `shares` and `scores` are each level's proportion and mean latent score.
    """

    effects: dict[int, np.ndarray]
    noise: float
    shares: np.ndarray
    scores: np.ndarray
    profit: float

    def label(self, levels: dict[int, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Draw the column's levels, in the real proportions, for rows of its parents' levels."""
        score = sum(effect[levels[parent]] for parent, effect in self.effects.items())
        ranks = np.argsort(rng.normal(score, self.noise)).argsort()
        return self.shares.cumsum()[:-1].searchsorted((ranks + 0.5) / len(ranks)).astype(np.uint32)


def fit_probit(
    levels: np.ndarray, rows: np.ndarray, parents: Sequence[Variable], scales: Sequence[np.ndarray]
) -> Probit | None:
    """Regress `levels[rows]` on the parents, whose ordered levels have the scores in `scales`."""
    tables = [_predictors(parent, scale) for parent, scale in zip(parents, scales, strict=True)]
    owners = [(i, k) for i, table in enumerate(tables) for k in range(table.shape[1])]
    design = np.hstack([t[p.levels[rows]] for t, p in zip(tables, parents, strict=True)])
    design -= design.mean(axis=0)
    gram, levels = design.T @ design, levels[rows]
    shares = np.bincount(levels) / len(rows)
    scores, noise, most = normal_scores(shares), 1.0, min(_MOST_TERMS, len(rows) // 10)
    # Each pass prices terms against the last one's noise, and moves the levels' scores to where
    # that fit puts them. A column with two humps so gets its gap back.
    for _ in range(_PASSES):
        slopes = design.T @ scores[levels]
        picked = forward_select(gram, slopes, np.full(len(slopes), _PRICE * noise**2), most)
        if not picked:
            return None
        weights = np.linalg.solve(gram[np.ix_(picked, picked)], slopes[picked])
        fitted = design[:, picked] @ weights
        noise = max(float(np.std(scores[levels] - fitted)), 0.01)
        latent = np.sort(fitted[:, None] + noise * _NORMAL, axis=None)
        edges = np.append(0, np.bincount(levels).cumsum()) * len(_NORMAL)
        scores = np.diff(np.append(0, latent.cumsum())[edges]) / np.diff(edges).clip(1)
        scores /= latent.std()
    effects: dict[int, np.ndarray] = {}
    for weight, (parent, k) in zip(weights, (owners[i] for i in picked), strict=True):
        effects[parent] = effects.get(parent, 0) + weight * tables[parent][:, k]
    cuts = np.array([-np.inf, *latent[edges[1:-1]], np.inf])
    upper, lower = ((cuts[levels + k] - fitted) / noise for k in (1, 0))
    log_likelihood = np.log(ndtr(upper) - ndtr(lower) + 0.01 / len(rows)).sum()
    noise = _matching_noise(fitted, _rank_correlation(fitted, levels), noise)
    # The weights, the choice of terms and the cuts were all fitted to these rows, so the fit is
    # too sure of itself, and samples would lean towards the training rows.
    noise *= _SHARPENING * (1 + (2 * len(picked) + len(shares)) / len(rows))
    return Probit(effects, noise, shares, scores, log_likelihood - _PRICE * len(picked))


def _matching_noise(fitted: np.ndarray, correlation: float, guess: float) -> float:
    """The noise at which a noisy score has the given rank correlation with the fitted one."""
    score = np.resize(fitted, max(2048 // len(fitted), 1) * len(fitted))
    normal = np.random.default_rng(0).normal(size=len(score))
    options = guess * np.geomspace(0.6, 1.5, 5)
    reached = [_rank_correlation(score, score + noise * normal) for noise in options]
    return float(np.interp(-correlation, -np.array(reached), options))


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def normal_scores(shares: np.ndarray) -> np.ndarray:
    """The mean of a standard normal within each of consecutive slices."""
    density = np.exp(-(ndtri(np.append(0, shares.cumsum()).clip(0, 1)) ** 2) / 2)
    return -np.diff(density) / np.sqrt(2 * np.pi) / np.maximum(shares, 1e-12)


def _predictors(parent: Variable, scale: np.ndarray) -> np.ndarray:
    """Per level: a score and a rank for ordered values, and an indicator for the others."""
    counts, ranked = np.bincount(parent.levels), len(scale)
    common = ranked + np.argsort(-counts[ranked:], kind="stable")[:_MOST_INDICATORS]
    table = np.zeros((len(counts), 2 + len(common)))
    table[common, 2 + np.arange(len(common))] = 1
    shares = counts[:ranked] / counts[:ranked].sum()
    table[:ranked, 0], table[:ranked, 1] = scale, 2 * shares.cumsum() - shares - 1
    return table
