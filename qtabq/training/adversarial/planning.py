"""From the user's options to a plan: the settings, circuits and shots of so many epochs."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from math import ceil, sqrt
from typing import TYPE_CHECKING, Any

from qtabq.ansatz import Ansatz
from qtabq.arguments import one_of, positive_number, whole_number
from qtabq.storage import added, storable
from qtabq.training.adversarial.epoch import is_listed

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device

GRADIENTS = ("parameter-shift", "spsa", "exact")
LOSSES = ("likelihood", "bounded", "paper", "mmd")
OPTIMIZERS = ("natural", "sgd")

EXACT_BATCH = 8192  # its sampling error is below what the paper's circuits leave unfitted
_COUNTED_BATCH = 1 << 18  # few states are drawn as counts, so a large batch is free
_SHIFTED_BATCH = 256  # is paid for once for each shifted circuit
_PLAIN_RATE = 0.5
# In Gauss-Newton steps. The noise in a measured Jacobian shortens those, so a plan, which shrinks
# them again before it ends, can take more.
_NATURAL_RATE, _PLANNED_RATE = 1.0, 1.5


@storable
@dataclass(frozen=True)
class GanSettings:
    """What shapes an epoch. `optimizer` is "torch" for the user's own."""

    batch_size: int
    discriminator_steps: int
    generator_rate: float | None
    discriminator_rate: float
    generator_loss: str
    optimizer: str = added("sgd")
    gradient: str = added("parameter-shift")
    planned_epochs: int | None = added(None)

    @property
    def pooled(self) -> bool:
        """Whether an epoch's steps all see one fake batch and the whole table, and no new ones."""
        return self.optimizer != "sgd" or self.generator_loss == "mmd"


@dataclass(frozen=True, kw_only=True)
class GanOptions:
    """`TabularQGAN`'s arguments of the same names, checked whether or not they apply."""

    epochs: int | None
    batch_size: int | float | None
    generator_loss: str | None
    gradient: str | None
    optimizer: Any
    generator_rate: float | None
    discriminator: Any
    discriminator_steps: int | None
    discriminator_rate: float | None
    patience: int | None
    callback: Callable[[Any], object] | None
    device: "Device | None"
    qpu_seconds: float | None

    @classmethod
    def of(cls, gan: object, **changes: Any) -> "GanOptions":
        options = {field.name: getattr(gan, field.name) for field in fields(cls)} | changes
        if options["device"] is not None:
            from qtabq.hardware import check_device

            options["device"] = check_device(options["device"])
        return cls(**options)

    def __post_init__(self) -> None:
        checks: dict[str, Callable[[str, Any], object]] = {
            **dict.fromkeys(("epochs", "discriminator_steps", "patience"), whole_number),
            **dict.fromkeys(("generator_rate", "discriminator_rate"), positive_number),
            "qpu_seconds": positive_number,
            "batch_size": lambda name, size: _is_share(size) or whole_number(name, size),
            "generator_loss": lambda name, loss: one_of(name, loss, LOSSES),
            "gradient": lambda name, gradient: one_of(name, gradient, GRADIENTS),
            "optimizer": _check_optimizer,
            "discriminator": _check_discriminator,
            "callback": _check_callback,
        }
        for name, check in checks.items():
            if getattr(self, name) is not None:
                check(name, getattr(self, name))
        if self.generator_loss == "mmd" and self.discriminator is not None:
            raise ValueError("generator_loss='mmd' has no discriminator. Leave one of them out.")
        if self.qpu_seconds is not None and self.device is None:
            raise ValueError("qpu_seconds needs a device. For noiseless shots, pass device='aer'.")
        if self.qpu_seconds and self.device and self.device.settings.get("mode") == "session":
            raise ValueError(
                "A Session is billed by the clock, so no plan can keep it within qpu_seconds. Use "
                "mode='batch' or mode='job'."
            )

    @property
    def optimizer_name(self) -> str:
        if self.optimizer is None:  # the paper's loss, and a rate alone, ask for the paper's method
            return "sgd" if self.generator_loss == "paper" or self.generator_rate else "natural"
        return self.optimizer if isinstance(self.optimizer, str) else "torch"

    @property
    def most_epochs(self) -> int:
        """The paper's 3,000, or a tenth of that where the discriminator keeps up with each step."""
        return int(self.epochs or (3000 if self.optimizer_name == "sgd" else 300))

    def settings(self, ansatz: Ansatz, rows: int) -> GanSettings:
        """Fill in the defaults for training `ansatz` on so many `rows`, before any budget."""
        optimizer, planned = self.optimizer_name, self.qpu_seconds is not None
        gradient = self.gradient or ("parameter-shift" if self.device else "exact")
        plain, measured = optimizer == "sgd", self.device is not None or gradient != "exact"
        size = self.batch_size
        if size is None:
            counted = not measured and not plain and is_listed(ansatz)
            size = (
                _COUNTED_BATCH
                if counted
                else EXACT_BATCH
                if gradient == "exact"
                else _SHIFTED_BATCH
            )
        elif _is_share(size):
            size = max(1, round(size * rows))
        # Shifted circuits often give rare outcomes, whose odds would swamp the gradient.
        loss = self.generator_loss or ("bounded" if measured and not plain else "likelihood")
        rates = {"sgd": _PLAIN_RATE, "natural": _PLANNED_RATE if planned else _NATURAL_RATE}
        rate = self.generator_rate or rates.get(optimizer)
        # The odds are an exponential of the discriminator's output, so plain steps need it steady.
        own_rate = 0.01 if not plain else 0.1 if loss == "paper" else 0.003
        return GanSettings(
            int(size),
            int(self.discriminator_steps or (1 if plain else 20 if measured else 10)),
            rate and float(rate),
            float(self.discriminator_rate or own_rate),
            loss,
            optimizer,
            gradient,
        )


def _is_share(size: object) -> bool:
    return isinstance(size, float) and 0 < size <= 1


def _check_optimizer(name: str, value: object) -> None:
    import torch

    named = isinstance(value, str) and value in OPTIMIZERS
    if not (named or callable(value) or isinstance(value, torch.optim.Optimizer)):
        raise (ValueError if isinstance(value, str) else TypeError)(
            f"{name} must be one of {OPTIMIZERS} or a torch optimiser, such as "
            f"functools.partial(torch.optim.Adam, lr=0.05); got {value!r}."
        )


def _check_discriminator(name: str, value: object) -> None:
    import torch

    if not isinstance(value, torch.nn.Module):
        raise TypeError(f"{name} must be an instance of torch.nn.Module, or None; got {value!r}.")


def _check_callback(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function of the model, or None; got {value!r}.")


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
    from qtabq.hardware.pricing import Tariff
    from qtabq.noise.chip import REP_DELAY

    if device.num_qubits is None:
        return Tariff(REP_DELAY, circuits).price(circuits, shots)
    return device.estimate_seconds(program, [(circuits, shots)])
