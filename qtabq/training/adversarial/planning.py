"""The circuits and shots of each epoch, and how many epochs fit a budget of QPU seconds."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, sqrt
from typing import TYPE_CHECKING

from qtabq.ansatz import Ansatz
from qtabq.training.adversarial.epoch import is_listed
from qtabq.training.adversarial.settings import GanOptions, GanSettings

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device

SPSA_DIRECTIONS = 32  # a job has a price of its own, which a single pair of circuits would waste
_SHIFTED_PER_REPEAT = 4  # so the discriminator gets a fifth of the shots
_LEAST_SHOTS = 16  # with fewer, a circuit's mean is little but noise
_SHOTS_PER_ANGLE = 8  # unshifted; fitting n angles to m shots costs a KL of about n / 2m
# More seconds buy both more steps and better ones. Ten minutes then lose a fifth to their jobs.
_EPOCHS_PER_ROOT_SECOND = 2.5


@dataclass(frozen=True)
class TrainingPlan:
    """At most `epochs` epochs. Each measures `circuits`, of which `repeats` are not shifted."""

    settings: GanSettings
    epochs: int
    circuits: int = 0
    repeats: int = 0

    def calls(self, done: int = 0) -> list[tuple[int, int]]:
        """Return the circuits and shots of each Sampler call that follows `done` epochs."""
        return [(self.circuits, self.settings.batch_size)] * (self.epochs - done)


def plan_training(options: GanOptions, ansatz: Ansatz, rows: int) -> TrainingPlan:
    """Plan to train `ansatz` on so many `rows`. Nothing is run."""
    plan = _sized(options, ansatz, rows)
    settings = plan.settings
    if not plan.circuits or is_listed(ansatz) or settings.optimizer != "natural":
        return plan
    # A whole step would fit every angle of a wide circuit to the noise in one epoch's shots.
    shots = plan.repeats * settings.batch_size
    rate = options.generator_rate or shots / (shots + _SHOTS_PER_ANGLE * ansatz.num_angles)
    return replace(plan, settings=replace(settings, generator_rate=float(rate)))


def _sized(options: GanOptions, ansatz: Ansatz, rows: int) -> TrainingPlan:
    settings, device = options.settings(ansatz, rows), options.device
    if device is None and settings.gradient == "exact":
        return TrainingPlan(settings, options.most_epochs)
    from qtabq.circuits import AnsatzProgram, shift_rule

    shifted = 2 * SPSA_DIRECTIONS * (settings.gradient == "spsa")
    if settings.gradient == "parameter-shift":
        shifted = len(shift_rule(ansatz).shifts)
    repeats = pooled_repeats(shifted) if settings.pooled else settings.discriminator_steps
    circuits = shifted + repeats
    if device is None or (seconds := options.qpu_seconds) is None:
        return TrainingPlan(settings, options.most_epochs, circuits, repeats)
    cost = partial(price, device, AnsatzProgram(ansatz), circuits)
    shots = settings.batch_size if options.batch_size else _LEAST_SHOTS
    if not (epochs := int(seconds // cost(shots))):
        from qtabq.hardware import BudgetError

        raise BudgetError(
            f"One epoch of {circuits:,} circuits with {shots:,} shots each needs {cost(shots):g} "
            f"QPU seconds; got qpu_seconds={seconds:g}. Raise it, or take fewer circuits with "
            "gradient='spsa' or gradient='exact'."
        )
    epochs = min(epochs, options.epochs or epochs)
    if not options.batch_size:
        epochs = min(epochs, ceil(_EPOCHS_PER_ROOT_SECOND * sqrt(seconds)))
        most = shots
        while cost(most) <= seconds / epochs:
            most *= 2
        shots = bisect_right(range(1, most), seconds / epochs, key=cost)
        fitting = int(seconds // cost(shots))  # may be more, as prices are whole seconds
        epochs = min(fitting, options.epochs or fitting)
    planned = replace(settings, batch_size=shots, planned_epochs=int(epochs))
    return TrainingPlan(planned, int(epochs), circuits, repeats)


def pooled_repeats(shifted: int) -> int:
    """Return how often to repeat the unshifted circuit beside so many shifted ones."""
    return max(1, ceil(shifted / _SHIFTED_PER_REPEAT))


def price(device: "Device", program: "Program", circuits: int, shots: int) -> float:
    """Return one call's QPU seconds. Aer has no chip, and is priced by IBM's rule of thumb."""
    from qtabq.hardware.chip import REP_DELAY
    from qtabq.hardware.pricing import Tariff

    if device.num_qubits is None:
        return Tariff(REP_DELAY, circuits).price(circuits, shots)
    return device.estimate_seconds(program, [(circuits, shots)])
