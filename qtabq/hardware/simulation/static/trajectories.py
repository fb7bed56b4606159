"""Sample a circuit shot by shot, holding only the qubits that must stay in superposition.

Every other qubit is a classical bit. Qubits that have not met are held in separate groups, and
shots share a group's state vector until a measurement or an error tells them apart.

In the compiled loops, `states` has one such vector in each row. A block's quantum inputs are the
bits `low` and `high` of an amplitude's index (`_NO_BIT` if absent), and `offsets` lists their
patterns. It is a tuple, so that its loops are unrolled.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from qtabq.hardware.simulation.execution.idling import draw_offsets, node_counts
from qtabq.hardware.simulation.static.instruments import Instrument
from qtabq.jit import compiled
from qtabq.threads import thread_map

_NO_BIT = 62

_compiled = compiled(error_model="numpy", fastmath=True)

_BATCH_AMPLITUDES = 1 << 19  # 8 MiB: bounds the memory, and outweighs Python's share of a block
_CHUNK_SHOTS = 5_000  # for one thread; fixed, so that shots do not depend on the number of threads
SHOT_SECONDS, _AMPLITUDE_SECONDS = 2.5e-8, 8e-9  # of one block, measured on one core


@_compiled
def _spread(index: int, low: int, high: int) -> np.uint64:
    """Insert a zero at bit `low`, and then at bit `high`."""
    index += index >> low << low
    return np.uint64(index + (index >> high << high))


@_compiled
def _draw_jumps(
    states: np.ndarray,
    owner: np.ndarray,
    offsets: tuple[np.uint64, ...],
    low: int,
    high: int,
    effects: np.ndarray,
    outputs: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    stride: int,
    uniform: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each shot's jump and its chance, and overwrite the classical inputs with outputs.

    `first` and `second` hold the two classical inputs, and 0 for a quantum one. Row
    `stride * first + second` of `effects` has the real and imaginary parts of each jump's K†K.
    """
    d, choices = len(offsets), effects.shape[1]
    reduced = np.empty((len(states), 2 * d * d))
    for state in range(len(states)):
        for i in range(d):
            for j in range(i + 1):
                total = 0j
                for rest in range(states.shape[1] // d):
                    base = _spread(rest, low, high)
                    total += (
                        states[state, base + offsets[i]]
                        * states[state, base + offsets[j]].conjugate()
                    )
                here, there = 2 * (i * d + j), 2 * (j * d + i)
                reduced[state, there], reduced[state, there + 1] = total.real, -total.imag
                reduced[state, here], reduced[state, here + 1] = total.real, total.imag
    jumps, chances = np.empty(len(owner), np.uint32), np.empty(len(owner))
    for shot in range(len(owner)):
        state, value, left = (
            owner[shot],
            np.uint64(stride * first[shot] + second[shot]),
            uniform[shot],
        )
        jump, chance = 0, 1.0
        for candidate in range(choices):
            weight = 0.0
            for i in range(2 * d * d):
                weight += effects[value, candidate, i] * reduced[state, i]
            if weight > 0:  # if rounding leaves something over, the last possible jump gets it
                jump, chance, left = candidate, weight, left - weight
                if left < 0:
                    break
        output = outputs[value, np.uint64(jump)]
        first[shot], second[shot] = output >> 1, output & 1
        jumps[shot], chances[shot] = np.int64(value) * choices + jump, chance
    return jumps, chances


@_compiled
def branch(owner: np.ndarray, count: int, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs of owner and label. Return each shot's, and a shot for each."""
    newest, older = np.full(count, -1, np.int32), np.empty(len(owner), np.int32)
    new_owner, examples, made = np.empty_like(owner), np.empty_like(owner), 0
    for shot in range(len(owner)):
        child = newest[owner[shot]]
        while child >= 0 and label[examples[np.uint32(child)]] != label[shot]:
            child = older[np.uint32(child)]
        if child < 0:
            child, made = made, made + 1
            examples[child], older[child], newest[owner[shot]] = shot, newest[owner[shot]], child
        new_owner[shot] = child
    return new_owner, examples[:made]


@_compiled
def _apply_jumps(
    states: np.ndarray,
    owner: np.ndarray,
    offsets: tuple[np.uint64, ...],
    low: int,
    high: int,
    operators: np.ndarray,
    jumps: np.ndarray,
    chances: np.ndarray,
    shots: np.ndarray,
) -> np.ndarray:
    """Return the normalised states of `shots`, with the quantum outputs as the highest bits."""
    rests = states.shape[1] // len(offsets)
    after = np.empty((len(shots), operators.shape[1], rests), np.complex128)
    for child in range(len(shots)):
        shot = shots[child]
        state, jump, scale = owner[shot], jumps[shot], 1 / np.sqrt(chances[shot])
        for output in range(operators.shape[1]):
            for rest in range(rests):
                base, total = _spread(rest, low, high), 0j
                for i in range(len(offsets)):
                    total += operators[jump, output, i] * states[state, base + offsets[i]]
                after[child, output, rest] = complex(total.real * scale, total.imag * scale)
    return after.reshape(len(shots), -1)


class _Stage(NamedTuple):
    """An instrument in its place. It joins the groups `joined`, and leaves the group `left`.

    A group is named by its wires, from the lowest bit of a state's index to the highest.
    """

    instrument: Instrument
    joined: tuple[tuple[int, ...], ...]
    left: tuple[int, ...]

    @property
    def held(self) -> list[int]:
        return [wire for group in self.joined for wire in group]

    @property
    def width(self) -> int:
        return max(sum(map(len, self.joined)), len(self.left))

    @property
    def turns(self) -> list[tuple[int, int, float]]:
        """The wire, its bit in the joined group and the angle, for each detuned qubit."""
        held, own = self.held, self.instrument
        pairs = zip(own.wires, own.detuning, strict=True)
        return [(w, held.index(w), angle) for w, angle in pairs if angle and w in own.before]


class _Group(NamedTuple):
    """Which of the `states` each shot has. They are built on demand, as all may not fit."""

    owner: np.ndarray
    states: int
    build: Callable[[np.ndarray], np.ndarray]

    def of(self, shots: np.ndarray) -> "_Group":
        used, owner = np.unique(self.owner[shots], return_inverse=True)
        return _Group(owner.astype(np.uint32), len(used), lambda ids: self.build(used[ids]))

    def join(self, upper: "_Group") -> "_Group":
        keys = self.owner.astype(np.int64) * upper.states + upper.owner
        used, owner = np.unique(keys, return_inverse=True)

        def build(ids: np.ndarray) -> np.ndarray:
            low, high = np.divmod(used[ids], upper.states)
            return (upper.build(high)[:, :, None] * self.build(low)[:, None]).reshape(len(ids), -1)

        return _Group(owner.astype(np.uint32), len(used), build)

    def turned(self, bit: int, angles: np.ndarray, drawn: np.ndarray) -> "_Group":
        """Turn a qubit about Z by the one of the `angles` that each shot has `drawn`."""
        owner, examples = branch(self.owner, self.states, drawn)

        def build(ids: np.ndarray) -> np.ndarray:
            shots = examples[ids]
            states = self.build(self.owner[shots])
            ones = states.reshape(len(ids), -1, 2, 1 << bit)[:, :, 1]
            ones *= np.exp(1j * angles[drawn[shots]])[:, None, None]
            return states

        return _Group(owner, len(examples), build)


class Trajectories:
    """A circuit with fixed angles, in which at most `width` qubits are entangled at once."""

    def __init__(self, instruments: list[Instrument]) -> None:
        self._stages = []
        group_of: dict[int, tuple[int, ...]] = {}
        for instrument in instruments:
            joined = tuple(dict.fromkeys(group_of[wire] for wire in instrument.before))
            others = [w for group in joined for w in group if w not in instrument.before]
            left = (*others, *instrument.after[::-1])
            group_of |= dict.fromkeys(left, left)
            self._stages.append(_Stage(instrument, joined, left))
        self.width = max(stage.width for stage in self._stages)
        self._wires = 1 + max(max(instrument.wires) for instrument in instruments)
        self._nodes = node_counts((w, angle) for s in self._stages for w, _, angle in s.turns)

    def seconds(self, shots: int) -> float:
        """Estimate the computing time on one core."""
        used: set[int] = set()
        histories: dict[tuple[int, ...], tuple[int, float]] = {}  # random bits, expected errors
        total, undrawn = 0.0, dict(self._nodes)
        for stage in self._stages:
            wires, before, after, *_, error = stage.instrument
            earlier = [histories[group] for group in stage.joined]
            bits = len(used & {*wires}) - len(before) + 2 - len(after) + sum(b for b, _ in earlier)
            bits += sum(undrawn.pop(wire, 1).bit_length() - 1 for wire, *_ in stage.turns)
            histories[stage.left] = bits, (errors := error + sum(e for _, e in earlier))
            used.update(wires)
            states = min(shots, min(2**bits, shots) + shots * errors)
            total += shots * SHOT_SECONDS + states * 2.0**stage.width * _AMPLITUDE_SECONDS
        return total

    def sample(self, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return the final bits, as (wires, shots)."""
        size, tables = max(_CHUNK_SHOTS, 1 << self.width), [*map(_Table, self._stages)]
        counts = [min(size, shots - start) for start in range(0, shots, size)]
        chunks = list(
            zip(
                counts,
                map(np.random.default_rng, rng.integers(1 << 63, size=len(counts))),
                strict=True,
            )
        )
        return np.hstack([*thread_map(lambda chunk: self._run(tables, *chunk), chunks)]).view(bool)

    def _run(self, tables: list["_Table"], shots: int, rng: np.random.Generator) -> np.ndarray:
        final = np.zeros((self._wires, shots), np.uint8)
        offsets = {wire: draw_offsets(nodes, shots, rng) for wire, nodes in self._nodes.items()}
        groups: dict[tuple[int, ...], _Group] = {}
        batches = [(0, np.arange(shots), final.copy(), groups)]
        while batches:
            start, members, bits, groups = batches.pop()
            alone = _Group(np.zeros(len(members), np.uint32), 1, lambda _: np.ones((1, 1), complex))
            for index in range(start, len(tables)):
                stage = self._stages[index]
                group = reduce(_Group.join, [groups[name] for name in stage.joined] or [alone])
                for wire, bit, angle in tables[index].turns:
                    values, drawn = offsets[wire]
                    group = group.turned(bit, angle * values, drawn[members])
                if group.states > 1 and group.states << stage.width > _BATCH_AMPLITUDES:
                    # With the smaller half first, at most log2(shots) batches wait.
                    lower = group.owner < group.states // 2
                    for half in sorted((lower, ~lower), key=np.count_nonzero, reverse=True):
                        own = {name: each.of(half) for name, each in groups.items()}
                        batches.append((index, members[half], bits.compress(half, axis=1), own))
                    break
                for name in stage.joined:
                    del groups[name]
                if after := tables[index].advance(group, bits, rng):
                    groups[stage.left] = after
            else:
                final[:, members] = bits
        return final


class _Table:
    """A stage in the form that the compiled loops take."""

    def __init__(self, stage: _Stage) -> None:
        self._wires, self._goes_on = stage.instrument.wires, bool(stage.left)
        self.turns, held = stage.turns, stage.held
        positions = [held.index(wire) for wire in stage.instrument.before]
        offsets = [0]
        for position in reversed(positions):
            offsets += [offset | 1 << position for offset in offsets]
        self._place = tuple(map(np.uint64, offsets)), *[*sorted(positions), _NO_BIT, _NO_BIT][:2]
        jumps, self._outputs = stage.instrument.jumps()
        effects = jumps.conj().swapaxes(2, 3) @ jumps
        self._effects = effects.reshape(*jumps.shape[:2], -1).view(float)
        self._operators = jumps.reshape(-1, *jumps.shape[2:])[: None if self._goes_on else 0].copy()
        self._stride = 1 if self._wires[1] in stage.instrument.before else 2

    def advance(self, group: _Group, bits: np.ndarray, rng: np.random.Generator) -> _Group | None:
        """Draw a jump for each shot, update `bits`, and return the group that is left, if any."""
        source = group.build(np.arange(group.states)), group.owner, *self._place
        first, second = (bits[wire] for wire in self._wires)
        uniform = rng.random(len(first))
        jumps, chances = _draw_jumps(
            *source, self._effects, self._outputs, first, second, self._stride, uniform
        )
        if not self._goes_on:
            return None
        owner, examples = branch(group.owner, group.states, jumps)
        return _Group(
            owner,
            len(examples),
            lambda ids: _apply_jumps(*source, self._operators, jumps, chances, examples[ids]),
        )
