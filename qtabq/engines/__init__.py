"""Exact probabilities, gradients, marginals and samples of an ansatz, without a device."""

from qtabq.engines.choice import engine_for, has_engine, listing_engine
from qtabq.engines.dense.engine import _MOST_STATES as MAX_STATES
from qtabq.engines.dense.engine import DenseEngine
from qtabq.engines.engine import Engine, ListingEngine

__all__ = [
    "MAX_STATES",
    "DenseEngine",
    "Engine",
    "ListingEngine",
    "engine_for",
    "has_engine",
    "listing_engine",
]
