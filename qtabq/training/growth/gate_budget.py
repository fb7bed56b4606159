"""Grow the best circuit that stays within a number of two-qubit gates.

Two things are traded. Fewer qubits make a column's own distribution cheaper and lose nothing of
it, as decoding draws within bins. A price per gate thins out the controlled rotations.
"""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import combinations, groupby

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.engines import engine_for
from qtabq.model.given import ConditionalModel
from qtabq.model.model import Model
from qtabq.table import Draft, Schema, grown_layout
from qtabq.table.schema import Field
from qtabq.training.bounds import Bounds
from qtabq.training.growth.drift import without_drift
from qtabq.training.growth.grow import dependence, grow, growth_history
from qtabq.training.growth.term_search import Prices
from qtabq.training.likelihood import maximise, tally

Widths = tuple[int, ...]
"""The most qubits for each column."""

_FULL_WIDTH = 64  # more than any register has
_WIDEST = (1, 2, 3, 4, _FULL_WIDTH)  # past four bits, a column's own rotations outweigh its links
# At a discount of k, a gate costs 2^(-k/2) nats a row: from prohibitive to nearly free.
_MOST_DISCOUNT = 40
_USUAL_DISCOUNT = 18  # where the search starts; it leaves a few hundred gates
_ROWS_PER_FREE_ANGLE = 20  # with fewer, unpriced angles would fit noise
_MOST_FREE_CONTROLS = 5  # a rotation brings up to 2^controls free ones
_REFIT_STEPS = 25  # the start is already near the best
_GATES_PER_DISCOUNT = 1.3  # how much a circuit usually grows from one price to the next
_NEARLY_FULL = 1.15  # half such a step


class PricedCircuits:
    """Grows each size once, and always from the same random state."""

    def __init__(
        self, draft: Draft, bounds: Bounds, rng: np.random.Generator, prices: Prices
    ) -> None:
        self.draft, self.bounds, self._prices = draft, bounds, prices
        self._rng = deepcopy(rng)
        self._layout = cache(lambda widest: grown_layout(draft, bounds.max_qubits, widest))
        self.at = cache(self._grow)

    def uniform(self, widest: int) -> Widths:
        return (widest,) * len(self.draft.columns)

    def fits(self, grown: Model) -> bool:
        return not self.bounds.excess(self._on_qubits(grown))

    def gates(self, grown: Model) -> int:
        from qtabq.circuits import two_qubit_count

        return two_qubit_count(self._on_qubits(grown))

    def trimmed(self, widths: Widths, discount: float) -> Model:
        """Grow, then grow again without the trailing qubits that link to no other column."""
        grown = self.at(widths, discount)
        ansatz, home = grown.ansatz, grown.ansatz.register_of
        needed = [register.size if register.one_hot else 1 for register in ansatz.registers]
        for rotation in ansatz.rotations:
            if len({home[qubit] for qubit in rotation.qubits}) > 1:
                for qubit in rotation.qubits:
                    depth = qubit + 1 - ansatz.spans[home[qubit]].start
                    needed[home[qubit]] = max(needed[home[qubit]], depth)
        spare = {
            field.name: needed[field.register]
            for field in grown.schema.fields
            if needed[field.register] < ansatz.registers[field.register].size
        }
        widths = tuple(map(spare.get, self.draft.columns, widths))
        return self.at(widths, discount)

    def with_free_angles(self, grown: Model) -> Model:
        """Add the rotations that take no further gate, where there are rows enough to fit them.

        A rotation's gates also serve any rotation on some of its controls.
        """
        if self.draft.given:  # its controls take no gates, so the search has had its pick of them
            return grown
        angle_of = dict(zip(grown.ansatz.rotations, grown.angles, strict=True))
        rotations = []
        for _, run in groupby(grown.ansatz.rotations, lambda r: (r.kind, r.targets)):
            rotations += _completed(list(run), grown.ansatz)
        ansatz = Ansatz(grown.ansatz.registers, rotations, borrows=True)
        too_many = ansatz.num_angles * _ROWS_PER_FREE_ANGLE > self.draft.rows
        if too_many or not len(angle_of) == grown.ansatz.num_angles < ansatz.num_angles:
            return grown
        if self.bounds.excess(ansatz):
            return grown
        steps: list[tuple[np.ndarray, float]] = []
        start = np.array([angle_of.get(rotation, 0.0) for rotation in rotations])
        values = tally(grown.schema.encode_raw(self.draft.raw)[0], self.draft.weights)
        maximise(engine_for(ansatz), start, *values, _REFIT_STEPS, lambda *x: steps.append(x))
        history = growth_history(np.append(grown.history["log_likelihood"], steps[-1][1]))
        return replace(grown, ansatz=ansatz, angles=steps[-1][0], history=history)

    def _on_qubits(self, grown: Model) -> Ansatz:
        given = self.draft.given
        return ConditionalModel.of(grown, given).folded if given else grown.ansatz

    def _grow(self, widths: Widths, discount: float) -> Model:
        prices = replace(self._prices, gate=2 ** (-discount / 2) * self.draft.rows)
        return grow(self._schema(widths), self.draft, deepcopy(self._rng), prices)

    def _schema(self, widths: Widths) -> Schema:
        """Take each column from the layout of its own width."""
        columns, registers = [], []
        fields: list[Field] = []
        for name, widest in zip(self.draft.columns, widths, strict=True):
            layout = self._layout(widest)
            columns.append(layout.by_name[name])
            for field in layout.fields:
                if field.name == name:
                    fields.append(replace(field, register=len(fields)))
                    registers.append(layout.registers[field.register])
        return Schema(
            tuple(columns),
            self.draft.rules,
            tuple(registers),
            tuple(fields),
            self.draft.level_names,
        )


def _completed(run: list[Rotation], ansatz: Ansatz) -> list[Rotation]:
    """Extend a run until its angle can be any function of each rotation's controls."""
    used = [[qubit for qubit, _ in rotation.controls] for rotation in run]
    one_hot = any(ansatz.registers[ansatz.register_of[q]].one_hot for own in used for q in own)
    if one_hot or max(map(len, used)) > _MOST_FREE_CONTROLS:
        return run
    subsets = {s for own in used for k in range(len(own) + 1) for s in combinations(own, k)}
    taken = set(map(tuple, used))
    missing = sorted(subsets - taken, key=lambda subset: (len(subset), subset))
    return run + [replace(run[0], controls=tuple((q, 1) for q in subset)) for subset in missing]


def grow_within(
    draft: Draft,
    bounds: Bounds,
    rng: np.random.Generator,
    *,
    prices: Prices | None = None,
    progress: bool = False,
) -> Model:
    """Lay the draft out and grow it, at the widths and price that explain most within `bounds`."""
    max_qubits, max_gates = bounds.max_qubits, bounds.max_two_qubit_gates
    circuits = PricedCircuits(draft, bounds, rng, prices or Prices())
    # A priced circuit is quick to grow, and if it does not fit, the free one will not either.
    if max_gates is None or circuits.fits(
        circuits.at(circuits.uniform(_FULL_WIDTH), _USUAL_DISCOUNT)
    ):
        schema = grown_layout(draft, max_qubits)
        free = grow(schema, draft, rng, prices, progress=progress)
        if max_gates is None or circuits.fits(free):
            return without_drift(free, draft)
    found: list[Model] = []
    discount = _USUAL_DISCOUNT
    for widths in map(circuits.uniform, _WIDEST):
        if (discount := _lowest_price(circuits, widths, discount, max_gates)) < 0:
            break
        found.append(circuits.with_free_angles(_filled(circuits, widths, discount, max_gates)))
        if len(found) > 1 and dependence(found[-1]) < dependence(found[-2]):
            break
    if not found:
        raise ValueError(
            f"No circuit has the stated bits and max_two_qubit_gates={max_gates}. "
            "Raise the bound, or state fewer bits."
        )
    return without_drift(max(found, key=dependence), draft)


def _lowest_price(circuits: PricedCircuits, widths: Widths, guess: int, max_gates: int) -> int:
    """Return the discount of about the cheapest price that fits, or -1 if none does."""
    fitting, failing, stride = -1, _MOST_DISCOUNT + 1, 1
    while failing - fitting > 1:
        guess = min(max(guess, fitting + 1), failing - 1)
        grown = circuits.trimmed(widths, guess)
        room = (max_gates + 0.5) / (circuits.gates(grown) + 0.5)
        # The stride is for stretches where the price changes nothing.
        jump = max(round(abs(np.log(room)) / np.log(_GATES_PER_DISCOUNT)), stride // 2, 1)
        if not circuits.fits(grown):
            failing, guess = guess, guess - jump
        elif room < _NEARLY_FULL:
            return guess
        else:
            fitting, guess = guess, guess + jump
        stride += 1
    return fitting


def _filled(circuits: PricedCircuits, widths: Widths, discount: float, max_gates: int) -> Model:
    """Where the next discount overshoots and this one leaves much unused, try prices in between."""
    grown = circuits.trimmed(widths, discount)
    for step in (0.5, 0.25, 0.125) if discount < _MOST_DISCOUNT else ():
        if circuits.gates(grown) * _GATES_PER_DISCOUNT >= max_gates:
            break
        if circuits.fits(richer := circuits.trimmed(widths, discount + step)):
            grown, discount = richer, discount + step
    return grown
