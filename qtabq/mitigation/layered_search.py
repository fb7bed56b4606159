"""The layered circuits that `optimize_for` chooses among."""

from collections.abc import Callable, Iterator
from functools import cache

from qtabq.ansatz import Ansatz
from qtabq.ansatz.layered import WIRINGS
from qtabq.exact import MAX_STATES
from qtabq.mitigation.chip_search import ChipSearch
from qtabq.mitigation.correction import Correction
from qtabq.model import Model
from qtabq.table import Draft, Schema, paper_layout
from qtabq.training.progress import progress_bar

Shape = tuple[int, int, str]
"""Which of the ever narrower schemas, the depth, and the wiring."""


def layer_for_chip(
    search: ChipSearch,
    draft: Draft,
    widest: Schema,
    encoding: str,
    most_layers: int,
    train: Callable[[Schema, Ansatz], Model | None],
) -> tuple[Model, Correction]:
    """Try each wiring ever deeper, then ever fewer bits for numbers, then deeper again.

    `train` returns None for a circuit that is over the user's bounds.
    """
    first = widest.registers[0]
    sizes = range(0 if first.one_hot or encoding == "row-index" else first.size - 1, 0, -1)
    fewer = (paper_layout(draft, encoding, MAX_STATES, size) for size in sizes)
    schemas = list({schema.layout: schema for schema in (widest, *fewer)}.values())

    with progress_bar(None, "circuit", search.progress) as bar:

        @cache
        def loss(shape: Shape) -> float:
            schema, (depth, wiring) = schemas[shape[0]], shape[1:]
            bar.update()
            return search.loss(
                train(schema, Ansatz.layered(schema.registers, depth, wiring=wiring))
            )

        def deepened(size: int, depth: int, wiring: str) -> Shape:
            return _descend(((size, d, wiring) for d in range(depth, most_layers + 1)), loss)

        _, depth, wiring = min((deepened(0, 1, wiring) for wiring in WIRINGS), key=loss)
        deepened(*_descend(((size, depth, wiring) for size in range(len(schemas))), loss))
    return search.winner()


def _descend(shapes: Iterator[Shape], loss: Callable[[Shape], float]) -> Shape:
    """Follow `shapes` for as long as the loss does not rise, and return the best."""
    best = next(shapes)
    for shape in shapes:
        if loss(best) < loss(shape):
            break
        best = min(best, shape, key=loss)
    return best
