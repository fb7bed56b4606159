"""Order a circuit's blocks so that few qubits need to be held at once."""

from collections.abc import Sequence

import numpy as np


def light_cone_order(
    blocks: Sequence[Sequence[int]], starts: Sequence[bool], ends: Sequence[bool]
) -> list[int]:
    """Return an order of `blocks` (each the qubits it acts on) that keeps each qubit's own order.

    Block i takes a qubit into the state if `starts[i]`, and lets one go if `ends[i]`. The end that
    needs the fewest starts comes next, after just the blocks that it depends on.
    """
    latest: dict[int, int] = {}  # the blocks that each qubit depends on so far, as bits
    waiting = set()
    for index, qubits in enumerate(blocks):
        cone = latest.get(qubits[0], 0) | latest.get(qubits[-1], 0) | 1 << index
        latest |= dict.fromkeys(qubits, cone)
        if ends[index]:
            waiting.add(cone)
    starting = sum(1 << index for index, start in enumerate(starts) if start)
    order, left = [], (1 << len(blocks)) - 1
    while left:
        cone = min(
            waiting, key=lambda c: ((c & starting).bit_count(), c.bit_count(), c), default=left
        )
        order += _members(cone)
        left &= ~cone
        waiting = {other & left for other in waiting} - {0}
    return order


def _members(bits: int) -> list[int]:
    packed = np.frombuffer(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").nonzero()[0].tolist()
