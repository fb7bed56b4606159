"""Exact probabilities, gradients, marginals and samples of an ansatz, without a device."""

from qtabq.engines.choice import engine_for, has_engine, listing_engine
from qtabq.engines.engine import Engine, ListingEngine

__all__ = [
    "Engine",
    "ListingEngine",
    "engine_for",
    "has_engine",
    "listing_engine",
]
