"""Put a trainer together from the parts that a plan names."""

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.exact.gate_angles import GateAngles
from qtabq.training.adversarial.discriminator import Discriminator, PaperDiscriminator
from qtabq.training.adversarial.epoch import Batch, Generator
from qtabq.training.adversarial.exact_generators import exact_generator
from qtabq.training.adversarial.optimizers import (
    NaturalGradient,
    Optimizer,
    PlainDescent,
    TorchOptimizer,
)
from qtabq.training.adversarial.own_discriminator import OwnDiscriminator
from qtabq.training.adversarial.planning import TrainingPlan
from qtabq.training.adversarial.settings import EXACT_BATCH, GanOptions
from qtabq.training.adversarial.trainer import GanTrainer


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
    from qtabq.training.adversarial.measuring import SHIFTS, Measurer
    from qtabq.training.adversarial.shot_generators import ShotGenerator, SimulatedJacobianGenerator

    shifts, exact = SHIFTS[settings.gradient](ansatz), settings.gradient == "exact"
    measurer = Measurer(shifts, options.device, settings.batch_size, plan.repeats)
    remembering = settings.optimizer == "natural" and not exact
    measured = ShotGenerator(measurer, real, pooled=settings.pooled, remembering=remembering)
    if not exact:
        return measured
    return SimulatedJacobianGenerator(measured, exact_generator(ansatz, real, EXACT_BATCH))
