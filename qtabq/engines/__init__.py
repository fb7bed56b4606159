"""Exact probabilities, gradients and samples of an ansatz, without a device."""

from qtabq.ansatz.gate_angles import UndefinedAngleError
from qtabq.engines.chain.engine import ChainEngine
from qtabq.engines.dense.engine import MAX_STATES, DenseEngine
from qtabq.engines.engine import Engine, engine_for

__all__ = [
    "MAX_STATES",
    "ChainEngine",
    "DenseEngine",
    "Engine",
    "UndefinedAngleError",
    "engine_for",
]
