"""Pick the cheapest engine that holds an ansatz. A new engine is a package, and a name here."""

from collections.abc import Callable
from functools import lru_cache

from qtabq.ansatz import Ansatz
from qtabq.engines.chain.engine import ChainEngine
from qtabq.engines.dense.engine import DenseEngine
from qtabq.engines.engine import Engine, ListingEngine
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.errors import TooLargeError

_ENGINES: tuple[Callable[[Ansatz], Engine], ...] = (ChainEngine, DenseEngine, TensorEngine)
_CHEAP = 1e7  # a cost of some milliseconds; to plan another engine would take longer than it saves


def engine_for(ansatz: Ansatz) -> Engine:
    """Return the cheapest engine, or raise a `TooLargeError` with each one's reason."""
    if isinstance(found := _cheapest(ansatz), str):
        raise TooLargeError(
            f"No exact engine holds this circuit. {found} Use fewer layers or shorter links, or "
            "train and sample it from shots, as TabularQGAN does with device=."
        )
    return found


def has_engine(ansatz: Ansatz) -> bool:
    return not isinstance(_cheapest(ansatz), str)


@lru_cache(maxsize=4)
def listing_engine(ansatz: Ansatz) -> ListingEngine:
    """Return an engine that lists every outcome, or raise a `TooLargeError`."""
    return DenseEngine(ansatz)


@lru_cache(maxsize=8)
def _cheapest(ansatz: Ansatz) -> Engine | str:
    engines, reasons = [], []
    for kind in _ENGINES:
        try:
            engines.append(kind(ansatz))
        except TooLargeError as error:
            reasons.append(str(error))
        if engines and engines[-1].cost < _CHEAP:
            break
    return min(engines, key=lambda engine: engine.cost) if engines else " ".join(reasons)
