"""The generator's side of an epoch, from an exact engine."""

from functools import cache

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.engines import Engine, ListingEngine, engine_for, listing_engine
from qtabq.engines.draws import FLOOR
from qtabq.training.adversarial.epoch import (
    Batch,
    Epoch,
    Generator,
    Loss,
    NoValidShotsError,
    divergence,
    is_listed,
)
from qtabq.training.likelihood import tally

_NUDGE = 1e-7  # radians: the root of double precision, where a forward difference is best
_RESOLVED = 1e-10  # a smaller probability changes more by the nudge's square than by its slope


def exact_generator(ansatz: Ansatz, real: Batch, batch_size: int) -> Generator:
    """List the outcomes where they are few or the engine does so anyway, and else draw them."""
    engine = listing_engine(ansatz) if is_listed(ansatz) else engine_for(ansatz)
    if isinstance(engine, ListingEngine):
        return ListingGenerator(engine, real, batch_size)
    return SamplingGenerator(engine, real, batch_size)


class ListingGenerator:
    """Batches are drawn from the exact distribution, and the gradient is one adjoint sweep."""

    def __init__(self, engine: ListingEngine, real: Batch, batch_size: int) -> None:
        self.engine, self.shares, self.batch_size = engine, real.shares, batch_size
        self.real = engine.indices(engine.ansatz.to_values(real.bits))
        self.listed = (
            engine.bits(np.arange(engine.num_states)) if is_listed(engine.ansatz) else None
        )

    def run(self, angles: np.ndarray, rng: np.random.Generator, kept: object = None) -> Epoch:
        probabilities, pullback = self.engine.differentiate(angles)

        def draw() -> np.ndarray:
            return rng.multinomial(self.batch_size, probabilities / probabilities.sum())

        def batch(_: int) -> Batch:
            drawn = np.flatnonzero(counts := draw())
            bits = self.engine.bits(drawn) if self.listed is None else self.listed[drawn]
            return Batch(bits, counts[drawn] / self.batch_size)

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            if self.listed is not None:
                losses = loss(self.listed)
                return float(probabilities @ losses), pullback(losses)
            # Too many states to show the discriminator: estimate the same sum from a batch.
            drawn = np.flatnonzero(counts := draw())
            losses, shares = loss(self.engine.bits(drawn)), counts[drawn] / self.batch_size
            slopes = np.zeros(len(probabilities))
            slopes[drawn] = (losses - shares @ losses) * shares / probabilities[drawn]
            return float(shares @ losses), pullback(slopes)

        def metric(direction: np.ndarray) -> np.ndarray:
            size = _NUDGE / (np.linalg.norm(direction) or 1)
            nudged, pullback = self.engine.differentiate(angles + size * direction)
            return pullback((nudged - probabilities) / size / (probabilities + _RESOLVED))

        kl = divergence(self.shares, probabilities[self.real] + FLOOR)
        return Epoch(kl, batch, descend, metric)


class SamplingGenerator:
    """For a circuit of any width: every sum is over a batch."""

    def __init__(self, engine: Engine, real: Batch, batch_size: int) -> None:
        self.engine, self.shares, self.batch_size = engine, real.shares, batch_size
        self.real = engine.ansatz.to_values(real.bits)

    def run(self, angles: np.ndarray, rng: np.random.Generator, kept: object = None) -> Epoch:
        engine, to_bits = self.engine, self.engine.ansatz.to_bits

        def draw() -> tuple[np.ndarray, np.ndarray]:
            values = engine.sample(angles, self.batch_size, rng)
            if not (whole := (values >= 0).all(axis=1)).any():
                raise NoValidShotsError(
                    f"All {self.batch_size:,} shots broke a one-hot register. Use a circuit that "
                    "keeps them, or binary labels."
                )
            return tally(values[whole])

        def batch(_: int) -> Batch:
            values, shares = draw()
            return Batch(to_bits(values), shares)

        values, shares = draw()  # rows that the discriminator has not trained on
        logs = cache(lambda: engine.log_probabilities(angles, values))

        def descend(loss: Loss) -> tuple[float, np.ndarray]:
            losses = loss(to_bits(values))
            mean = float(shares @ losses)
            return mean, engine.log_likelihood(angles, values, shares * (losses - mean))[1]

        def metric(direction: np.ndarray) -> np.ndarray:
            size = _NUDGE / (np.linalg.norm(direction) or 1)
            slopes = (engine.log_probabilities(angles + size * direction, values) - logs()) / size
            return engine.log_likelihood(angles, values, shares * slopes)[1]

        kl = float(
            self.shares @ (np.log(self.shares) - engine.log_probabilities(angles, self.real))
        )
        return Epoch(kl, batch, descend, metric)
