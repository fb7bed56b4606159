"""One table grown at many widths and gate prices, in search of a small circuit.

Two things are traded. Fewer qubits make a column's own distribution cheaper and lose nothing of
it, as decoding draws within bins. A price per gate thins out the controlled rotations.
"""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import combinations, groupby

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.exact import engine_for
from qtabq.model import Model
from qtabq.table import Draft, Schema, grown_layout
from qtabq.table.encoding.schema import Field
from qtabq.training.bounds import Bounds
from qtabq.training.growth.grow import grow, growth_history
from qtabq.training.growth.prices import Prices
from qtabq.training.likelihood import maximise, tally

Widths = tuple[int, ...]
"""The most qubits for each column."""

FULL_WIDTH = 64  # more than any register has
WIDEST = (1, 2, 3, 4, FULL_WIDTH)  # past four bits, a column's own rotations outweigh its links
# At a discount of k, a gate costs 2^(-k/2) nats a row: from prohibitive to nearly free.
MOST_DISCOUNT = 40
USUAL_DISCOUNT = 18  # where the search starts; it leaves a few hundred gates
_ROWS_PER_FREE_ANGLE = 20  # with fewer, unpriced angles would fit noise
_MOST_FREE_CONTROLS = 5  # a rotation brings up to 2^controls free ones
_REFIT_STEPS = 25  # the start is already near the best


class PricedCircuits:
    """Grows each size once, and always from the same random state."""

    def __init__(self, draft: Draft, bounds: Bounds, rng: np.random.Generator) -> None:
        self.draft, self.bounds = draft, bounds
        self._rng = deepcopy(rng)
        self._layout = cache(lambda widest: grown_layout(draft, bounds.max_qubits, widest))
        self.at = cache(self._grow)

    def uniform(self, widest: int) -> Widths:
        return (widest,) * len(self.draft.columns)

    def fits(self, grown: Model) -> bool:
        return not self.bounds.excess(grown.ansatz)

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

    def _grow(self, widths: Widths, discount: float) -> Model:
        schema, prices = self._schema(widths), Prices(gate=2 ** (-discount / 2) * self.draft.rows)
        return grow(schema, self.draft, deepcopy(self._rng), prices)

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
