"""Algorithm 1 of the TabularQGAN paper."""

from dataclasses import dataclass, replace

import numpy as np

from qtabq.storage import storable
from qtabq.training.adversarial.discriminator import Discriminator
from qtabq.training.adversarial.generators import Generator

_PROGRESS = 0.01  # the relative fall in KL that ends a plateau


@storable
@dataclass(frozen=True)
class GanSettings:
    batch_size: int
    discriminator_steps: int
    generator_rate: float
    discriminator_rate: float
    generator_loss: str


@storable
@dataclass(frozen=True, eq=False)
class GanState:
    """All that the next epoch depends on. Epoch t draws from the seed (`seed`, t)."""

    seed: int
    epoch: int
    angles: np.ndarray
    memory: np.ndarray  # the discriminator's state; checkpoints fix this name
    best_angles: np.ndarray
    best_epoch: int = 0
    best_kl: float = np.inf
    plateau_kl: float = np.inf
    plateau_epoch: int = 0


class GanTrainer:
    """The generator, the discriminator, and the distinct real rows as `bits` and `shares`."""

    def __init__(
        self, generator: Generator, bits: np.ndarray, shares: np.ndarray, settings: GanSettings
    ) -> None:
        self.generator, self.bits, self.shares, self.settings = generator, bits, shares, settings
        self.discriminator = Discriminator(bits.shape[1])

    def start(self, angles: np.ndarray, rng: np.random.Generator) -> GanState:
        seed = int(rng.integers(1 << 62))
        return GanState(seed, 0, angles, self.discriminator.start(rng), angles)

    def run_epoch(self, state: GanState) -> tuple[GanState, tuple[float, float, float]]:
        """Return the next state, and this one's KL, generator loss and discriminator loss."""
        settings, weights = self.settings, state.memory
        rng = np.random.default_rng([state.seed, state.epoch])
        epoch = self.generator.run(state.angles, rng)
        for k in range(settings.discriminator_steps):
            counts = rng.multinomial(settings.batch_size, self.shares)
            drawn = np.flatnonzero(counts)
            fake_bits, fake_shares = epoch.batch(k)
            shares = np.zeros((2, len(drawn) + len(fake_bits)))
            shares[0, : len(drawn)] = counts[drawn] / settings.batch_size
            shares[1, len(drawn) :] = fake_shares
            weights, discriminator_loss = self.discriminator.step(
                weights,
                np.concatenate([self.bits[drawn], fake_bits]),
                shares,
                settings.discriminator_rate,
                state.epoch * settings.discriminator_steps + k + 1,
            )
        loss, gradient = epoch.descend(
            lambda bits: self.discriminator.generator_loss(weights, bits, settings.generator_loss)
        )
        kl = float(self.shares @ np.log(self.shares / epoch.seen))
        if kl < state.best_kl:
            state = replace(state, best_angles=state.angles, best_epoch=state.epoch, best_kl=kl)
        if kl < state.plateau_kl * (1 - _PROGRESS):
            state = replace(state, plateau_kl=kl, plateau_epoch=state.epoch)
        angles = state.angles - settings.generator_rate * gradient
        state = replace(state, epoch=state.epoch + 1, angles=angles, memory=weights)
        return state, (kl, loss, discriminator_loss)
