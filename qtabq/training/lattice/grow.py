"""Grow circuits on a chip: choose designs by annealing, then fit their angles to all rows."""

from functools import partial

import numpy as np

from qtabq.ansatz import Ansatz, Rotation
from qtabq.ansatz.parts import Routes
from qtabq.engines.intrinsics import pack_rows
from qtabq.hardware import Device, TooLargeError
from qtabq.jit import compiled
from qtabq.model.model import Model
from qtabq.notices import progress_bar
from qtabq.table import Draft, Schema
from qtabq.table.layouts.grown import narrowed
from qtabq.table.layouts.linked import linked_layout
from qtabq.threads import thread_map
from qtabq.training.bounds import Bounds
from qtabq.training.growth.grow import growth_history, target_registers, training_rows
from qtabq.training.lattice.annealing import Annealing, first_design
from qtabq.training.lattice.bits import count_cells, fit_terms, offered_bits
from qtabq.training.lattice.objective import MOST_MISFIT
from qtabq.training.lattice.routing import NONE, ORDER, SITE, WALKER, Walks, terms_of
from qtabq.training.lattice.sites import Lattice, lattice_of

_MOST_ROWS = 100_000  # more would change the angles by less than any chip's noise does
_TARGET = 4.0  # times the importance of other columns; more starves their own relations
_NARROW_TABLE = 8  # columns; up to this many, a fourth bit can be worth its gates
# What each search multiplies the chip's errors by. Under 1, as the correction undoes part of the
# harm. Simulation then picks among the results, which gains about 0.001 in score over one search.
_CAUTIONS = np.array([0.5, 0.7, 0.35, 0.9])
# Past this many columns those grow in step: chains of links get longer, and a flip that travels
# down one does more harm than the search's linear model sees.
_WIDE_TABLE = 24
# Any bit may control any other, so moves go by pairs of bits. The cap keeps a fit near a minute.
_MOVES_PER_PAIR, _MOST_MOVES = 300, 600_000
_MANY_BITS = 80  # past this a move is slow, and two searches do for four
_TEMPERATURES = 0.035, 0.0007  # from the worth of a middling link to that of one gate
_STAGES = 20  # of a search, between which it can be interrupted
_FINAL_STEPS = np.int64(60)  # of Fisher scoring, which is slow near a probability of 0


def grow_on_chip(
    draft: Draft,
    device: Device,
    bounds: Bounds,
    rng: np.random.Generator,
    *,
    progress: bool = False,
    quick: bool = False,
) -> tuple[list[Model], Lattice]:
    """Return a few circuits with their routes, and the lattice that they were grown on.

    If `quick`, there is one search, of a quarter of the length.
    There are none if a column's stated bits depend on each other more than walks can express.
    """
    schema = linked_layout(draft, 3 + (len(draft.columns) <= _NARROW_TABLE))
    if not schema.registers:
        raise ValueError("No column varies, so there is no circuit to optimise. Add one that does.")
    layout = Ansatz(schema.registers, ())
    values, subjects = training_rows(schema, draft, rng)
    flags = layout.to_bits(values[:_MOST_ROWS]).T
    stated = [bool(draft.spec(field.name).bits) for field in schema.fields]
    emphasis = np.where(target_registers(schema, draft), _TARGET, 1.0)
    bits = offered_bits(flags, subjects, layout, stated, emphasis, rng)
    least = int(bits.required.sum())
    wanted = len(flags) if device.chip.all_to_all else min(len(flags), least + len(stated))
    lattice = lattice_of(device, wanted)
    most_qubits = _most_qubits(least, len(lattice.qubits), bounds, device.name)

    cautions = _CAUTIONS * max(1, len(stated) / _WIDE_TABLE)
    searches = [
        Annealing(first_design(bits, lattice, most_qubits, rng), bits, lattice, caution, rng)
        for caution in cautions[: 1 if quick else 2 if len(flags) > _MANY_BITS else None].tolist()
    ]
    moves = min(_MOVES_PER_PAIR * len(flags) ** 2, _MOST_MOVES) // (4 if quick else 1)
    run = partial(Annealing.run, most_qubits=most_qubits, most_gates=bounds.max_two_qubit_gates)
    with progress_bar(_STAGES, "stage", progress) as bar:
        for temperatures in np.array_split(np.geomspace(*_TEMPERATURES, moves), _STAGES):
            list(thread_map(partial(run, temperatures=temperatures), searches))
            bar.update()
    fitting = (search for search in searches if search.worst_misfit <= MOST_MISFIT)
    return [fitted_model(search, schema, flags, device.chip.name) for search in fitting], lattice


def _most_qubits(least: int, sites: int, bounds: Bounds, backend: str) -> int:
    if least > sites:
        raise TooLargeError(
            f"This table needs at least {least} qubits, and {backend} has {sites} that work "
            "together. Select fewer columns, state fewer bits, or use a larger chip."
        )
    if least > (bounds.max_qubits or least):
        raise ValueError(
            f"This table needs at least {least} qubits, but max_qubits is {bounds.max_qubits}. "
            "Raise it, select fewer columns, or state fewer bits."
        )
    return min(sites, bounds.max_qubits or sites)


def fitted_model(search: Annealing, schema: Schema, flags: np.ndarray, backend: str) -> Model:
    """Fit the angles of a finished design, as rotations that act where their controls are 1."""
    design, bits = search.design, search.bits
    used = design[:, SITE] != NONE
    schema = narrowed(schema, np.bincount(bits.column[used]).tolist())
    order, qubit_of = design[used[design[:, ORDER]], ORDER].tolist(), (used.cumsum() - 1).tolist()
    values, rows = pack_rows(flags), pack_rows(np.ones_like(flags[:1]))[0]
    rotations, angles, log_likelihood = [], [], 0.0
    for bit in order:
        controls, terms, found, weights = _fit_bit(bit, design, search.walks, values, rows)
        log_likelihood += found / flags.shape[1]
        for term in terms.tolist():
            own = [qubit_of[control] for i, control in enumerate(controls) if term >> i & 1]
            rotations.append(Rotation.ry(qubit_of[bit], controls=own))
            angles.append((-2) ** len(own) * weights[terms & term == term].sum())
    ansatz = Ansatz(schema.registers, rotations, _routes(search, order, backend))
    history = growth_history(np.array([-bits.entropy[used].sum(), log_likelihood]))
    return Model(schema, ansatz, np.array(angles), history, "converged")


@compiled
def _fit_bit(
    bit: int, design: np.ndarray, walks: Walks, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """Compiled, as a cached function that compiled code calls can fail to return an array here."""
    controls, terms = terms_of(bit, design, walks)
    found, weights = fit_terms(count_cells(values, rows, bit, controls), terms, _FINAL_STEPS)
    return controls, terms, found, weights


def _routes(search: Annealing, order: list[int], backend: str) -> Routes:
    """Name each qubit, and each partner in its walk, by the site where its wire began."""
    began = list(range(len(search.lattice.qubits)))
    starts, partners = {}, {}
    for bit in order:
        starts[bit], own = began[search.walks.birthplace[bit]], []
        for _, _, here, there, moves in search.steps[search.steps[:, WALKER] == bit].tolist():
            own.append((began[there], bool(moves)))
            if moves:
                began[here], began[there] = began[there], began[here]
        partners[bit] = own
    sites = [starts[bit] for bit in sorted(order)]
    sites += sorted({site for own in partners.values() for site, _ in own} - set(sites))
    walks = (tuple((sites.index(s), moves) for s, moves in partners[b]) for b in sorted(order))
    return Routes(backend, tuple(search.lattice.qubits[sites].tolist()), tuple(walks))
