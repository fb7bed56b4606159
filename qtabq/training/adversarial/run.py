"""A whole adversarial run: its start, its checkpoints, its stopping rules and its result."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.model.model import Model
from qtabq.notices import progress_bar, warn
from qtabq.storage import StrPath, fingerprint, read_document, write_document
from qtabq.training.adversarial.discriminators import OwnDiscriminator, one_thread
from qtabq.training.adversarial.epoch import Batch, NoValidShotsError
from qtabq.training.adversarial.optimizers import TorchOptimizer
from qtabq.training.adversarial.planning import GanOptions, GanSettings, plan_training, price
from qtabq.training.adversarial.trainer import Figures, GanState, GanTrainer, assemble_trainer
from qtabq.training.likelihood import tally

if TYPE_CHECKING:
    from qtabq.hardware import Device

_START = "random_state or init"


@dataclass(frozen=True, eq=False)
class RunTask:
    """All that shapes a run, which a checkpoint must share in order to go on."""

    ansatz: Ansatz
    real: tuple[np.ndarray, np.ndarray]
    trainer: GanTrainer
    first: GanState
    device: "Device | None"

    def parts(self) -> dict[str, str]:
        """Hash each part, by the name that users know."""
        trainer, device, first = self.trainer, self.device, self.first
        parts: dict[str, object] = {"table": list(self.real), "circuit": self.ansatz}
        parts |= {"device": None, "discriminator": None}
        if device is not None:  # hardware is recalibrated, so only the settings count
            parts["device"] = [device.name, device.setup, device.settings.get("layout")]
        parts |= {n.replace("planned_", "planned "): v for n, v in vars(trainer.settings).items()}
        if isinstance(trainer.optimizer, TorchOptimizer):
            parts["optimizer"] = trainer.optimizer.identity
        if isinstance(trainer.discriminator, OwnDiscriminator):
            parts["discriminator"] = trainer.discriminator.identity
            first = replace(first, memory=None)  # built again after a restart, it has other weights
        return {name: fingerprint(value) for name, value in (parts | {_START: first}).items()}

    def as_in_format_1(self) -> str:
        """Return the one hash that format 1 kept of a run; it knew one gradient for each place."""
        settings, device = self.trainer.settings, self.device
        usual = settings.gradient == ("parameter-shift" if device else "exact")
        settings = replace(settings, gradient=GanSettings.gradient if usual else "other")
        return fingerprint([self.ansatz, *self.real, settings, device and device.name])


@dataclass
class Checkpoint:
    """`parts` are those of the run's `RunTask`.

    An `older` run began when plain descent was the only optimiser. Its file may have only `task`
    and `start`, which hash fewer things together, and may not say whether the logged KL is exact.
    """

    parts: dict[str, str]
    state: GanState
    exact_kl: bool | None
    log: list[Figures] = field(default_factory=list)
    older: bool = False
    task: str = ""
    start: str = ""

    @classmethod
    def read(cls, path: StrPath | None) -> "Checkpoint | None":
        if path is None or not Path(path).expanduser().exists():
            return None
        saved = read_document(path, "checkpoint")[1]
        seconds = saved.get("qpu_seconds", np.full(len(saved["log"]), np.nan)).tolist()
        log = [Figures._make([*row, s]) for row, s in zip(saved["log"], seconds, strict=True)]
        known = saved.get("parts", {}), saved["state"], saved.get("exact_kl"), log
        return cls(*known, saved.get("older", True), saved["task"], saved["start"])

    def write(self, path: StrPath) -> None:
        log = np.reshape(self.log, (-1, len(Figures._fields)))
        saved = vars(self) | {"log": log[:, :-1], "qpu_seconds": log[:, -1]}
        write_document(path, "checkpoint", saved)

    def check_task(self, task: RunTask, path: StrPath | None, *, seeded: bool) -> None:
        """Refuse another run, and name what differs. Unless it is `seeded`, its start may."""
        parts = task.parts()
        kept = self.parts or parts | {"discriminator": fingerprint(None), _START: self.start}
        changed = [name for name in parts if parts[name] != kept[name]]
        if not self.parts and self.task != task.as_in_format_1():
            changed.append("table, circuit, device or settings")
        # Other parts change the start too, so that is named only where it alone differs.
        if named := [name for name in changed if name != _START] or changed * seeded:
            raise ValueError(
                f"The checkpoint {path} belongs to a run with other data, settings or seed. What "
                f"differs: {', '.join(named)}. Restore that, or name another file."
            )
        self.parts = kept

    def fill_unrecorded(self, device: "Device | None", price: float) -> None:
        """Format 1 did not say whether its KL was exact, and its epochs count at their `price`."""
        if self.exact_kl is None:
            self.exact_kl = device is None or device.target is None
        self.log = [
            row._replace(qpu_seconds=price) if np.isnan(row.qpu_seconds) else row
            for row in self.log
        ]

    def forget_exact_kl(self) -> None:
        """Format 1 logged the exact KL on a noiseless device, and no estimate would beat that."""
        self.log = [figures._replace(kl=np.nan) for figures in self.log]
        self.state, self.exact_kl = replace(self.state, best_kl=np.inf, plateau_kl=np.inf), False


_SECONDS_BETWEEN_CHECKPOINTS = 5  # where epochs are free; a paid one is saved at once


class GanRun:
    """Trains `start` on the real `values`, or goes on from the file at `path` if there is one.

    Training begins at `angles`, which differ from the model's where those were corrected for the
    device. A run that is not `seeded` resumes from its file's start, whatever was drawn this time.
    `helped` says that a simulator had a part in the start.
    """

    def __init__(
        self,
        start: Model,
        angles: np.ndarray,
        values: np.ndarray,
        options: GanOptions,
        rng: np.random.Generator,
        *,
        path: StrPath | None,
        seeded: bool,
        helped: bool,
    ) -> None:
        saved, ansatz, real = Checkpoint.read(path), start.ansatz, tally(values)
        if saved and saved.older and options.optimizer is None:
            options = replace(options, optimizer="sgd")
        self.start, self.options, self.path, self.device = start, options, path, options.device
        self.plan, self.helped = plan_training(options, ansatz, len(values)), helped
        rows = Batch(ansatz.to_bits(real[0]), real[1])
        with one_thread():
            self.trainer = assemble_trainer(ansatz, rows, options, self.plan, rng)
        self._price = 0.0
        if self.device is not None:
            self._price = price(self.device, start.program(), *self.plan.calls()[0])
        first = self.trainer.start(start.angles, rng)
        task = RunTask(ansatz, real, self.trainer, first, self.device)
        if saved is not None:
            saved.check_task(task, path, seeded=seeded)
            saved.fill_unrecorded(self.device, self._price)
        state = replace(first, angles=angles, best_angles=angles)
        self.now = saved or Checkpoint(task.parts(), state, exact_kl=self.device is None)

    @property
    def used_simulator(self) -> bool:
        """Whether the exact model gave the start or the gradient, or chose the best epoch."""
        return self.helped or self.plan.settings.gradient == "exact" or bool(self.now.exact_kl)

    @property
    def noisy_device(self) -> str | None:
        """The name of the device, if it has noise that the angles learn to make up for."""
        if self.device is None:
            return None
        from qtabq.hardware import Noise

        noiseless = self.device.is_simulator and (self.device.noise or Noise()) == Noise()
        return None if noiseless else self.device.name

    def discriminator(self) -> Any:
        """Return the trained copy of the user's module, if they gave one."""
        own = self.trainer.discriminator
        return own.copy_at(self.now.state.memory) if isinstance(own, OwnDiscriminator) else None

    def model(self, angles: np.ndarray, reason: str) -> Model:
        log = np.reshape(self.now.log, (-1, len(Figures._fields)))
        columns = {"epoch": np.arange(len(log)), **dict(zip(Figures._fields, log.T, strict=True))}
        seconds = columns.pop("qpu_seconds")
        if self.device is not None:
            columns["qpu_seconds"] = seconds.cumsum()
            columns["used_simulator"] = np.full(len(log), self.used_simulator)
        return Model(self.start.schema, self.start.ansatz, angles, pd.DataFrame(columns), reason)

    def train(self, after_epoch: Callable[[], bool], *, progress: bool) -> str:
        """Train until a stopping rule holds or `after_epoch` says so, and return the reason."""
        reasons = {KeyboardInterrupt: "interrupted", NoValidShotsError: "invalid shots"}
        self._save()  # a folder that cannot be written to shows now
        if self.device is not None:
            from qtabq.hardware import BudgetError

            reasons[BudgetError] = "budget"
            self.device.check_budget(self.start.program(), self.plan.calls(self.now.state.epoch))
        try:
            with one_thread(), self.device.session() if self.device else nullcontext():
                return self._run_epochs(after_epoch, progress)
        except tuple(reasons) as error:
            if not self.now.state.epoch:
                raise  # there is no model to keep
            reason = next(name for kind, name in reasons.items() if isinstance(error, kind))
            warn(
                f"Training stopped after {self.now.state.epoch} epochs ({str(error) or reason}). "
                "The model keeps the best of them."
            )
            return reason
        finally:
            del self.now.log[self.now.state.epoch :]
            self._save()

    def _run_epochs(self, after_epoch: Callable[[], bool], progress: bool) -> str:
        now, patience, saved_at = self.now, self.options.patience, time.monotonic()
        with progress_bar(self.plan.epochs, "epoch", progress, now.state.epoch) as bar:
            while now.state.epoch < self.plan.epochs:
                if self.device and now.exact_kl:
                    now.forget_exact_kl()
                if patience and now.state.epoch - now.state.plateau_epoch > patience:
                    return "plateau"
                self._check_spending()
                state, figures = self.trainer.run_epoch(now.state)
                now.log.append(figures)
                now.state = state
                bar.set_postfix_str(f"best KL {state.best_kl:.4f}", refresh=False)
                bar.update()
                if self.device or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved_at = time.monotonic()
                if after_epoch():
                    return "callback"
        return "epochs"

    def _check_spending(self) -> None:
        """Stop a plan short where the chip bills more than it was priced at."""
        if (budget := self.options.qpu_seconds) is None:
            return
        from qtabq.hardware import BudgetError

        bills = [row.qpu_seconds for row in self.now.log]
        if sum(bills) + max([self._price, *bills]) > budget:
            raise BudgetError(
                f"epochs priced at {self._price:g} QPU seconds were billed up to {max(bills):g}, "
                f"so another might pass qpu_seconds={budget:g}"
            )

    def _save(self) -> None:
        if self.path is not None:
            self.now.write(self.path)
