"""The bits that a table offers to a circuit, and what a search needs to know of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from qtabq.ansatz import Ansatz
from qtabq.exact.bitsets import pack_rows

_SEARCH_ROWS = 8192  # enough to see a gain of 0.001 nats a row, which is the price of one gate
_FRIENDS = 64  # draws for each bit; links to bits at random leave a wide search 10% less worth
_KINSHIP = 0.06  # of its other friends, for each bit of its own column, which `news` never relates
# A bit covers half the rows of the one before, so its covariances count for less. Equal weights
# spend 30% more gates for the same score.
_NEXT_BIT = 0.7


class Bits(NamedTuple):
    """Bits, column after column and most significant first.

    `values` and `rows` are sets of rows, packed into words. A bit's `entropy` is conditional on
    the bits before it in its column. `repeats` is how many rows tell as much of a bit as one
    independent row would, which is over 1 where a subject's rows are alike. `friends[bit]` lists
    other bits, each the more often the more the two are correlated. An error in `covariance[a, b]`
    adds about `importance[a, b]` times itself to the total variation between their columns,
    unless it is under `blur`, the error of sampling.
    """

    values: np.ndarray
    rows: np.ndarray
    num_rows: int
    column: np.ndarray
    required: np.ndarray
    share: np.ndarray
    entropy: np.ndarray
    repeats: np.ndarray
    friends: np.ndarray
    covariance: np.ndarray
    importance: np.ndarray
    blur: float


def offered_bits(
    flags: np.ndarray,
    subjects: np.ndarray | None,
    layout: Ansatz,
    stated: list[bool],
    emphasis: np.ndarray,
    rng: np.random.Generator,
) -> Bits:
    """Describe `flags` (bits, rows in random order), given each row's subject.

    A `stated` column needs all of its bits, and `emphasis` multiplies a column's importance.
    """
    column, sample = np.array(layout.register_of), flags[:, :_SEARCH_ROWS]
    depth = np.array([bit - span[0] for span in layout.spans for bit in span])
    entropy, news = np.zeros(len(flags)), np.zeros(sample.shape, np.float32)
    for span in layout.spans:
        prefix = np.zeros(sample.shape[1], int)
        for bit in span:
            rows = np.bincount(prefix)
            chance = np.bincount(prefix, sample[bit]) / rows.clip(1)
            entropy[bit] = rows @ (entr(chance) + entr(1 - chance)) / len(prefix)
            news[bit], prefix = sample[bit] - chance[prefix], 2 * prefix + sample[bit]
    tiny, kin = np.finfo(np.float32).eps, column[:, None] == column
    # A bit counts only for what the earlier bits of its column leave open.
    weight = emphasis[column] * _NEXT_BIT**depth * news.std(axis=1) / (sample.std(axis=1) + tiny)
    news /= np.linalg.norm(news, axis=1, keepdims=True) + tiny
    repeats = np.ones(len(flags))
    if subjects is not None:
        sums = np.array([np.bincount(subjects[:_SEARCH_ROWS], own) for own in news])
        repeats = np.square(sums).sum(axis=1).clip(min=1)
    affinity = np.abs(news @ news.T).astype(float) * ~kin + tiny
    affinity += _KINSHIP * kin * affinity.sum(axis=1, keepdims=True)
    friends = [rng.choice(len(flags), _FRIENDS, p=row / row.sum()) for row in affinity]
    return Bits(
        values=pack_rows(sample),
        rows=pack_rows(np.ones_like(sample[:1]))[0],
        num_rows=sample.shape[1],
        column=column,
        required=(depth == 0) | np.array(stated)[column],
        share=flags.mean(axis=1),
        entropy=entropy,
        repeats=repeats,
        friends=np.array(friends),
        covariance=np.atleast_2d(np.cov(flags, bias=True, dtype=np.float32)),
        importance=(2 * np.outer(weight, weight) * ~kin).astype(np.float32),
        # The standard error of the covariance of two fair and unrelated bits. Gates that chase
        # smaller errors are missed by the links that predict a column.
        blur=float(0.25 * np.sqrt(np.median(repeats) / flags.shape[1])),
    )
