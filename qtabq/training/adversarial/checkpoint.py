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
    """`task` and `start` are fingerprints of what is trained and of the first state.

    `exact_kl` says whether the logged KL comes from the exact model. Format 1 does not say.
    An `older` run began when plain descent was the only optimiser.
    """

    task: str
    start: str
    state: GanState
    exact_kl: bool | None
    log: list[Figures] = field(default_factory=list)
    older: bool = False

    @classmethod
    def read(cls, path: StrPath | None) -> "Checkpoint | None":
        if path is None or not Path(path).expanduser().exists():
            return None
        saved = read_document(path, "checkpoint")[1]
        seconds = saved.get("qpu_seconds", np.full(len(saved["log"]), np.nan)).tolist()
        log = [Figures._make([*row, s]) for row, s in zip(saved["log"], seconds, strict=True)]
        known = saved["task"], saved["start"], saved["state"], saved.get("exact_kl")
        return cls(*known, log, saved.get("older", True))

    def write(self, path: StrPath) -> None:
        log = np.reshape(self.log, (-1, len(Figures._fields)))
        saved = vars(self) | {"log": log[:, :-1], "qpu_seconds": log[:, -1]}
        write_document(path, "checkpoint", saved)

    def forget_exact_kl(self) -> None:
        """Format 1 logged the exact KL on a noiseless device, and no estimate would beat that."""
        self.log = [figures._replace(kl=np.nan) for figures in self.log]
        self.state, self.exact_kl = replace(self.state, best_kl=np.inf, plateau_kl=np.inf), False


def task_of(
    ansatz: Ansatz,
    real: tuple[np.ndarray, np.ndarray],
    settings: GanSettings,
    device: "Device | None",
    *own_parts: object,
) -> str:
    """Hash what a run does, to the same value as format 1 for the runs that it knew."""
    if device is None and settings.gradient == "exact":
        settings = replace(settings, gradient=GanSettings.gradient)
    elif device is None:
        own_parts += ("shots",)
    return fingerprint([ansatz, *real, settings, device and device.name, *own_parts])
