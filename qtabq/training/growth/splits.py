"""The yes-or-no splits that prepare one register, in the order of the circuit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qtabq.training.growth.controls import Variable, fewest_literals


@dataclass(frozen=True, eq=False)
class Split:
    """One qubit's answer on neighbouring branches of the code tree, which share rotations.

    Branch b holds the levels from `edges[b]` up to `edges[b + 1]`, and those from `middles[b]` on
    say yes. `branches` has its literals, and `shared` those of all branches together. `depth` bits
    of the register come before this one.
    """

    kind: str
    targets: tuple[int, ...]
    depth: int
    edges: np.ndarray
    middles: np.ndarray
    branches: np.ndarray
    shared: np.ndarray


def splits_of(variable: Variable) -> Iterator[Split]:
    return _ladder(variable) if variable.register.one_hot else _tree(variable)


def _ladder(variable: Variable) -> Iterator[Split]:
    codes, free = variable.codes, np.zeros((1, variable.register.size), np.uint8)
    for position in range(int(codes[-1])):
        low, middle = codes.searchsorted([position, position + 1])
        targets = (variable.first + position, variable.first + position + 1)
        edges = np.array([low, len(codes)])
        yield Split("givens", targets, 0, edges, np.array([middle]), free, free[0])


def _tree(variable: Variable) -> Iterator[Split]:
    codes, size, ranked = variable.codes, variable.register.size, len(variable.values)
    for depth in range(size):
        prefixes, lows = np.unique(codes >> size - depth, return_index=True)
        edges = np.append(lows, len(codes))
        middles = codes.searchsorted((2 * prefixes + 1) << size - depth - 1)
        left, right = middles - lows, edges[1:] - middles
        # Halves of ordered values respond alike to other columns; a spike beside a range does not.
        alike = (left > 0) & (right > 0) & ((left > 1) == (right > 1)) & (edges[1:] <= ranked)
        groups = [g for g in _groups(prefixes, alike, 0, len(lows)) if right[g[0] : g[1]].any()]
        if not groups:
            continue
        spans = np.array([int(prefixes[a] ^ prefixes[b - 1]).bit_length() for a, b in groups])
        masks = (1 << size) - (1 << size - depth + np.append(np.zeros_like(lows), spans))
        values = codes[np.append(lows, [lows[first] for first, _ in groups])] & masks
        literals = fewest_literals(codes, size, masks, values)
        for (first, stop), shared in zip(groups, literals[len(lows) :], strict=True):
            own = edges[first : stop + 1], middles[first:stop], literals[first:stop]
            yield Split("ry", (variable.first + depth,), depth, *own, shared)


def _groups(
    prefixes: np.ndarray, alike: np.ndarray, first: int, stop: int
) -> list[tuple[int, int]]:
    """Return the largest subtrees whose branches are all alike, and the other branches singly."""
    if stop - first == 1 or alike[first:stop].all():
        return [(first, stop)]
    shift = int(prefixes[first] ^ prefixes[stop - 1]).bit_length() - 1
    middle = int(prefixes.searchsorted(prefixes[stop - 1] >> shift << shift))
    return _groups(prefixes, alike, first, middle) + _groups(prefixes, alike, middle, stop)
