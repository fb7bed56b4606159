"""One epoch: Algorithm 1 of the TabularQGAN paper, with its parts exchangeable."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import GateAngles, UndefinedAngleError
from qtabq.storage import added, storable
from qtabq.training.adversarial.discriminators import (
    Discriminator,
    OwnDiscriminator,
    PaperDiscriminator,
    mmd_slopes,
)
from qtabq.training.adversarial.epoch import Batch, Contrast, Epoch, Generator, Loss
from qtabq.training.adversarial.exact_generators import exact_generator
from qtabq.training.adversarial.optimizers import (
    NaturalGradient,
    Optimizer,
    PlainDescent,
    TorchOptimizer,
)
from qtabq.training.adversarial.planning import EXACT_BATCH, GanOptions, GanSettings, TrainingPlan

_PROGRESS = 0.01  # the relative fall in KL that ends a plateau
_SETTLING = 0.5  # the share of a plan in which steps shrink to nothing, to average out shot noise


@storable
@dataclass(frozen=True, eq=False)
class GanState:
    """All that the next epoch depends on. Epoch t draws from the seed (`seed`, t)."""

    seed: int
    epoch: int
    angles: np.ndarray
    memory: Any  # the discriminator's state; checkpoints fix this name
    best_angles: np.ndarray
    best_epoch: int = 0
    best_kl: float = np.inf
    plateau_kl: float = np.inf
    plateau_epoch: int = 0
    generator_state: Any = added(None)  # noqa: RUF009
    optimizer_state: Any = added(None)  # noqa: RUF009


class Figures(NamedTuple):
    kl: float
    generator_loss: float
    discriminator_loss: float
    qpu_seconds: float


@dataclass(frozen=True)
class GanTrainer:
    """The parts of a run, and the table's distinct rows. The MMD loss has no discriminator."""

    generator: Generator
    discriminator: Discriminator | None
    optimizer: Optimizer
    real: Batch
    settings: GanSettings
    formulas: GateAngles | None

    def start(self, angles: np.ndarray, rng: np.random.Generator) -> GanState:
        seed = int(rng.integers(1 << 62))
        memory = self.discriminator and self.discriminator.start(rng)
        return GanState(seed, 0, angles, memory, angles)

    def run_epoch(self, state: GanState) -> tuple[GanState, Figures]:
        """Return the next state, and the figures of this one."""
        rng = np.random.default_rng([state.seed, state.epoch])
        epoch = self.generator.run(state.angles, rng, state.generator_state)
        memory, rows, discriminator_loss = self._discriminate(state, epoch, rng)
        loss: Loss = partial(mmd_slopes, rows)
        if self.discriminator:
            kind = self.settings.generator_loss
            loss = partial(self.discriminator.generator_loss, memory, kind=kind)
        mean, gradient = epoch.descend(loss)
        scale = 2.0  # brings a discriminator's losses to the log-odds, near odds of one
        if not self.discriminator:
            mean, scale = _mmd_and_scale(rows, loss(rows.bits))
        if self.settings.optimizer == "natural":
            gradient = scale * gradient
        moments, change = self.optimizer.step(
            state.optimizer_state, state.angles, gradient, epoch.metric
        )
        if not np.isfinite(change).all():
            raise FloatingPointError(
                f"The step of epoch {state.epoch} is not finite. Lower the learning rates, or look "
                "for a NaN in your own discriminator or optimiser."
            )
        state = self._stepped(self._ranked(state, epoch.kl), change)
        state = replace(state, memory=memory, generator_state=epoch.kept, optimizer_state=moments)
        return state, Figures(epoch.kl, mean, discriminator_loss, epoch.seconds)

    def _discriminate(
        self, state: GanState, epoch: Epoch, rng: np.random.Generator
    ) -> tuple[Any, Contrast, float]:
        """Return the discriminator's next state, the last rows that it saw, and its loss."""
        settings, memory, loss = self.settings, state.memory, np.nan
        pool, steps = epoch.batch(0) if settings.pooled else None, settings.discriminator_steps
        whole = False
        for k in range(steps if self.discriminator else 1):
            if pool is None:
                rows = Contrast.of(self.real.draw(settings.batch_size, rng), epoch.batch(k))
            elif not whole:
                real, fake = self.real.manageable(rng), pool.manageable(rng)
                rows, whole = Contrast.of(real, fake), real is self.real and fake is pool
            if self.discriminator:
                number, rate = state.epoch * steps + k + 1, settings.discriminator_rate
                memory, loss = self.discriminator.step(memory, rows, rate, number)
        return memory, rows, loss

    def _ranked(self, state: GanState, kl: float) -> GanState:
        if kl < state.best_kl:
            state = replace(state, best_angles=state.angles, best_epoch=state.epoch, best_kl=kl)
        if kl < state.plateau_kl * (1 - _PROGRESS):
            state = replace(state, plateau_kl=kl, plateau_epoch=state.epoch)
        return state

    def _stepped(self, state: GanState, change: np.ndarray) -> GanState:
        if planned := self.settings.planned_epochs:
            change = change * min(1, (1 - state.epoch / planned) / _SETTLING)
        while not self._is_defined(angles := state.angles + change):
            change = change / 2
        if planned:  # it has too few shots to rank its epochs, and the last angles hold them all
            state = replace(state, best_angles=angles, best_epoch=state.epoch)
        return replace(state, epoch=state.epoch + 1, angles=angles)

    def _is_defined(self, angles: np.ndarray) -> bool:
        """Say whether each expression in a Qiskit circuit, such as log(t), has a value."""
        try:
            return self.formulas is None or bool(self.formulas.evaluate(angles))
        except UndefinedAngleError:
            return False


def _mmd_and_scale(rows: Contrast, slopes: np.ndarray) -> tuple[float, float]:
    """Return the squared MMD, and the factor that brings its `slopes` closest to the log-odds."""
    excess, both = (rows.fake - rows.real) @ slopes, (rows.fake + rows.real) / 2
    variance = both @ (slopes - both @ slopes) ** 2
    return excess / 2, excess / variance if variance else 0.0


def assemble_trainer(
    ansatz: Ansatz, real: Batch, options: GanOptions, plan: TrainingPlan, rng: np.random.Generator
) -> GanTrainer:
    settings = plan.settings
    discriminator: Discriminator | None = None
    if options.discriminator is not None:
        seed = int(rng.integers(1 << 62))
        discriminator = OwnDiscriminator(options.discriminator, ansatz.num_qubits, seed)
    elif settings.generator_loss != "mmd":
        discriminator = PaperDiscriminator(ansatz.num_qubits)
    rate = settings.generator_rate
    optimizer: Optimizer
    if settings.optimizer == "torch" or rate is None:
        optimizer = TorchOptimizer(options.optimizer, ansatz.num_angles, rate)
    else:
        optimizer = NaturalGradient(rate) if settings.optimizer == "natural" else PlainDescent(rate)
    generator = _generator(ansatz, real, options, plan)
    formulas = GateAngles(ansatz.gates) if ansatz.gates else None
    return GanTrainer(generator, discriminator, optimizer, real, settings, formulas)


def _generator(ansatz: Ansatz, real: Batch, options: GanOptions, plan: TrainingPlan) -> Generator:
    settings = plan.settings
    if not plan.circuits:
        return exact_generator(ansatz, real, settings.batch_size)
    # These load Qiskit, which exact training does not need.
    from qtabq.training.adversarial.shot_generators import (
        SHIFTS,
        Measurer,
        ShotGenerator,
        SimulatedJacobianGenerator,
    )

    shifts, exact = SHIFTS[settings.gradient](ansatz), settings.gradient == "exact"
    measurer = Measurer(shifts, options.device, settings.batch_size, plan.repeats)
    remembering = settings.optimizer == "natural" and not exact
    measured = ShotGenerator(measurer, real, pooled=settings.pooled, remembering=remembering)
    if not exact:
        return measured
    return SimulatedJacobianGenerator(measured, exact_generator(ansatz, real, EXACT_BATCH))
