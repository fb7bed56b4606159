"""The amplitudes of whole rows, with their slopes by the tensors.

Many rows agree on any short stretch of sites. So a stretch is multiplied out once, as a *block*
with a matrix for each combination of its digits, and a row then takes one product for all of it.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from qtabq.engines.tensor.products import multiply, transpose
from qtabq.jit import compiled

_LONGEST = 12  # sites of a block; even amplitudes of 1e-17 a site then stay within a double's range
_TINY = 1e-50  # a shorter vector is scaled up
# What takes as long as so many multiplications in a large matrix product.
_ROW_PRICE, _ENTRY_PRICE, _CALL_PRICE = 100, 12, 2000


class Blocks(NamedTuple):
    """A tree of tensors over the sites. Block k has the sites `edges[k]` to `edges[k + 1]`.

    Each of `nodes` is (start, digits, left bond, right bond, first child, second child). The sites
    come first, and have no children. The others follow block by block, with each root last, and the
    first child's digit counts fastest. `roots[k]` is the whole of block k.
    """

    edges: np.ndarray
    nodes: np.ndarray
    roots: np.ndarray
    room: int


def plan_blocks(dims: Sequence[int], bonds: Sequence[int], rows: int) -> Blocks:
    """Find the blocks that take the least work for so many `rows`."""

    @cache
    def merging(first: int, end: int) -> tuple[int, int]:
        """Return a stretch's digits, and the price of multiplying it out."""
        if end - first == 1:
            return dims[first], 0
        middle = (first + end) // 2
        (fast, one), (slow, other) = merging(first, middle), merging(middle, end)
        entries = fast * slow * bonds[first] * bonds[end]
        return fast * slow, one + other + entries * (bonds[middle] + _ENTRY_PRICE)

    def price(first: int, end: int) -> int:
        (digits, own), left, right = merging(first, end), bonds[first], bonds[end]
        each = left * right + _ENTRY_PRICE * (left + right) // 2 + _ROW_PRICE
        return own + rows * each + _CALL_PRICE * min(digits, rows)

    best = [(0, 0)]  # for the sites before each cut: their price, and where their last block begins
    for end in range(1, len(dims) + 1):
        firsts = range(max(end - _LONGEST, 0), end)
        best.append(min((best[first][0] + price(first, end), first) for first in firsts))
    edges = [len(dims)]
    while edges[-1]:
        edges.append(best[edges[-1]][1])
    edges.reverse()
    starts = np.cumsum([0, *(size * bonds[t] * bonds[t + 1] for t, size in enumerate(dims))])
    nodes = [(starts[t], size, bonds[t], bonds[t + 1], -1, -1) for t, size in enumerate(dims)]
    room = 0

    def node(first: int, end: int) -> int:
        nonlocal room
        if end - first == 1:
            return first
        children = node(first, (first + end) // 2), node((first + end) // 2, end)
        nodes.append((room, digits := merging(first, end)[0], bonds[first], bonds[end], *children))
        room += digits * bonds[first] * bonds[end]
        return len(nodes) - 1

    roots = list(map(node, edges, edges[1:]))
    return Blocks(np.array(edges), np.array(nodes), np.array(roots), room)


@compiled
def row_logs(
    flat: np.ndarray,
    blocks: Blocks,
    digits: np.ndarray,
    weights: np.ndarray,
    floors: np.ndarray,
    slopes: np.ndarray,
) -> np.ndarray:
    """Carry a vector for each row along the blocks, and back if there are `weights`.

    At each block the rows are grouped by their digit, so that each digit is one matrix product.
    """
    nodes, roots, rows = blocks.nodes, blocks.roots, digits.shape[1]
    bonds = np.append(nodes[:, 2][roots], 1)
    starts = blocks.room + rows * (bonds.cumsum() - bonds)
    work = np.empty(starts[-1] + rows, flat.dtype)  # as one, malloc keeps its pages between calls
    work[starts[0] : starts[1]] = 1
    members, scales = np.empty((len(roots), rows), np.uint32), np.empty((len(roots), rows))
    bounds = np.zeros((len(roots), nodes[:, 1].max() + 2), np.int32)
    is_scaled, logs = np.zeros(len(roots), np.bool_), np.zeros(rows)
    for k, root in enumerate(roots):
        for node in _inner_nodes(blocks, k):
            _merge(nodes, node, flat, work)
        tensor = _tensor(nodes, root, flat, work)
        old = _matrix(work, starts[k], rows, bonds[k])
        new = _matrix(work, starts[k + 1], rows, bonds[k + 1])
        is_scaled[k] = _scale_up(old, scales[k], logs)
        _group_rows(_codes(blocks, k, digits), members[k], bounds[k, : len(tensor) + 2])
        for digit in range(len(tensor)):
            first, end = bounds[k, digit], bounds[k, digit + 1]
            if first < end:
                multiply(new, old, tensor[digit], False, members[k, first:end], None)
    amplitudes = work[starts[-1] :]
    for row, amplitude in enumerate(amplitudes):
        logs[row] += 2 * np.log(abs(amplitude))
        if len(weights) and amplitude != 0:
            amplitudes[row] = 2 * weights[row] / (1 + np.exp(floors[row] - logs[row])) / amplitude
    room = np.empty(nodes[:, 2].max() ** 2, flat.dtype)
    for k in range(len(roots) - 1 if len(weights) else -1, -1, -1):
        tensor = _tensor(nodes, roots[k], flat, work)
        old = _matrix(work, starts[k], rows, bonds[k])  # gives way to the slopes by it
        back = _matrix(work, starts[k + 1], rows, bonds[k + 1])
        for digit in range(len(tensor)):
            own = members[k, bounds[k, digit] : bounds[k, digit + 1]]
            turned = transpose(tensor[digit], room)
            # A merged tensor is not needed again, so its slopes take its place.
            multiply(_tensor(nodes, roots[k], slopes, work)[digit], old.T, back, False, None, own)
            multiply(old, back, turned, False, own, None)
        for row in range(rows * is_scaled[k]):
            for i in range(bonds[k]):
                old[row, i] *= scales[k, row]
        inner = _inner_nodes(blocks, k)
        for node in range(inner.stop - 1, inner.start - 1, -1):
            _unmerge(nodes, node, flat, work, slopes, room)
    return logs


@compiled
def _inner_nodes(blocks: Blocks, k: int) -> range:
    end = blocks.roots[k] + 1
    return range(end - (blocks.edges[k + 1] - blocks.edges[k] - 1), end)


@compiled
def _tensor(nodes: np.ndarray, node: int, sites: np.ndarray, merged: np.ndarray) -> np.ndarray:
    start, size, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3]
    flat = sites if nodes[node, 4] < 0 else merged
    return flat[start : start + size * left * right].reshape(size, left, right)


@compiled
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@compiled
def _merge(nodes: np.ndarray, node: int, flat: np.ndarray, work: np.ndarray) -> None:
    second = _tensor(nodes, nodes[node, 5], flat, work)
    first = _tensor(nodes, nodes[node, 4], flat, work).reshape(-1, second.shape[1])
    out = _tensor(nodes, node, flat, work).reshape(len(second), len(first), -1)
    for digit in range(len(second)):
        multiply(out[digit], first, second[digit], False, None, None)


@compiled
def _unmerge(
    nodes: np.ndarray,
    node: int,
    flat: np.ndarray,
    work: np.ndarray,
    slopes: np.ndarray,
    room: np.ndarray,
) -> None:
    """Pass the slopes by a merged tensor on to its children."""
    second = _tensor(nodes, nodes[node, 5], flat, work)
    first = _tensor(nodes, nodes[node, 4], flat, work).reshape(-1, second.shape[1]).copy()
    by_both = _tensor(nodes, node, slopes, work).reshape(len(second), len(first), -1)
    by_first = _tensor(nodes, nodes[node, 4], slopes, work).reshape(first.shape)
    by_second = _tensor(nodes, nodes[node, 5], slopes, work)
    for digit in range(len(second)):
        multiply(by_first, by_both[digit], transpose(second[digit], room), digit > 0, None, None)
        multiply(by_second[digit], first.T, by_both[digit], False, None, None)


@compiled
def _codes(blocks: Blocks, k: int, digits: np.ndarray) -> np.ndarray:
    codes, stride = np.zeros(digits.shape[1], np.uint32), np.uint32(1)
    for t in range(blocks.edges[k], blocks.edges[k + 1]):
        own = digits[t]
        for row in range(len(codes)):
            codes[row] += stride * np.uint32(own[row])
        stride = np.uint32(stride * blocks.nodes[t, 1])
    return codes


@compiled
def _group_rows(digits: np.ndarray, members: np.ndarray, bounds: np.ndarray) -> None:
    """List the rows by their digits, with digit d from `bounds[d]` on."""
    counts, ends = bounds[2:], bounds[1:]
    for digit in digits:
        counts[digit] += 1
    for k in range(2, len(bounds)):
        bounds[k] += bounds[k - 1]
    for row, digit in enumerate(digits):
        members[np.uint32(ends[digit])] = row
        ends[digit] += 1


@compiled
def _scale_up(vectors: np.ndarray, scales: np.ndarray, logs: np.ndarray) -> bool:
    """Say whether any vector was tiny. It is multiplied by its scale, and its log makes up."""
    scales[:], found = 1, False
    for row in range(len(vectors)):
        length = 0.0
        for i in range(vectors.shape[1]):
            length = max(length, abs(vectors[row, i].real), abs(vectors[row, i].imag))
            if length > _TINY:
                break
        if 1e-300 < length < _TINY:
            scales[row], found = 1 / length, True
            logs[row] += 2 * np.log(length)
            for i in range(vectors.shape[1]):
                vectors[row, i] *= scales[row]
    return found
