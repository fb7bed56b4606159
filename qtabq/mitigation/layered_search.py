"""The layered circuits that `optimize_for` chooses among."""

from collections.abc import Callable
from functools import cache

from qtabq.ansatz import Ansatz
from qtabq.ansatz.layered import WIRINGS
from qtabq.exact import MAX_STATES
from qtabq.mitigation.chip_search import ChipSearch
from qtabq.mitigation.correction import Correction
from qtabq.model import Model
from qtabq.table import Draft, Schema, paper_layout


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

    @cache
    def make(shape: tuple[int, int, str]) -> Model | None:
        schema, depth, wiring = schemas[shape[0]], *shape[1:]
        return train(schema, Ansatz.layered(schema.registers, depth, wiring=wiring))

    def deepened(size: int, depth: int, wiring: str) -> tuple[int, int, str]:
        deeper = ((size, layers, wiring) for layers in range(depth + 1, most_layers + 1))
        return search.walk(deeper, make, (size, depth, wiring))

    _, depth, wiring = min(
        (deepened(0, 1, wiring) for wiring in WIRINGS), key=lambda shape: search.loss(make(shape))
    )
    narrower = ((size, depth, wiring) for size in range(1, len(schemas)))
    deepened(*search.walk(narrower, make, (0, depth, wiring)))
    return search.winner()
