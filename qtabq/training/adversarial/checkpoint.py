"""Where a run has got to, and the file that lets it go on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.storage import StrPath, fingerprint, read_document, write_document
from qtabq.training.adversarial.optimizers import TorchOptimizer
from qtabq.training.adversarial.own_discriminator import OwnDiscriminator
from qtabq.training.adversarial.settings import GanSettings
from qtabq.training.adversarial.trainer import Figures, GanState, GanTrainer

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
