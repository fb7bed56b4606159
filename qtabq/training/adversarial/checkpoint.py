"""Where a run has got to, and the file that lets it go on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.storage import StrPath, fingerprint, read_document, write_document
from qtabq.training.adversarial.settings import GanSettings
from qtabq.training.adversarial.trainer import Figures, GanState

if TYPE_CHECKING:
    from qtabq.hardware import Device


@dataclass
class Checkpoint:
    """`parts` has a fingerprint of each thing that shapes the run, by the name that users know.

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

    def forget_exact_kl(self) -> None:
        """Format 1 logged the exact KL on a noiseless device, and no estimate would beat that."""
        self.log = [figures._replace(kl=np.nan) for figures in self.log]
        self.state, self.exact_kl = replace(self.state, best_kl=np.inf, plateau_kl=np.inf), False


def run_parts(
    ansatz: Ansatz,
    real: tuple[np.ndarray, np.ndarray],
    settings: GanSettings,
    device: "Device | None",
    own: dict[str, object],
) -> dict[str, str]:
    """Hash what shapes a run. Hardware is recalibrated, so of a device only its settings count."""
    parts: dict[str, object] = {"table": list(real), "circuit": ansatz}
    parts |= {"device": None, "discriminator": None}
    if device is not None:
        parts["device"] = [device.name, device.setup, device.settings.get("layout")]
    parts |= {name.replace("planned_", "planned "): v for name, v in vars(settings).items()} | own
    return {name: fingerprint(value) for name, value in parts.items()}


def older_task(
    ansatz: Ansatz,
    real: tuple[np.ndarray, np.ndarray],
    settings: GanSettings,
    device: "Device | None",
) -> str:
    """Return the one hash that format 1 kept of a run; it knew one gradient for each place."""
    usual = settings.gradient == ("parameter-shift" if device else "exact")
    settings = replace(settings, gradient=GanSettings.gradient if usual else "other")
    return fingerprint([ansatz, *real, settings, device and device.name])
