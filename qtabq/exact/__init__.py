"""Exact probabilities, gradients and samples of an ansatz, without a device."""

from qtabq.exact.chain import ChainEngine
from qtabq.exact.dense import MAX_STATES, DenseEngine
from qtabq.exact.engine import Engine, engine_for
from qtabq.exact.gate_angles import UndefinedAngleError

__all__ = [
    "MAX_STATES",
    "ChainEngine",
    "DenseEngine",
    "Engine",
    "UndefinedAngleError",
    "engine_for",
]
