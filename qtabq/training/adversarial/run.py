"""A whole adversarial run: its stopping rules, its log and its checkpoint."""

import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.exact import DenseEngine
from qtabq.storage import StrPath, fingerprint, read_document, write_document
from qtabq.training.adversarial.discriminator import one_thread
from qtabq.training.adversarial.generators import ExactGenerator, ShotGenerator
from qtabq.training.adversarial.trainer import Game, GanSettings, GanState
from qtabq.training.progress import progress_bar

if TYPE_CHECKING:
    from qtabq.hardware import Device

_SECONDS_BETWEEN_CHECKPOINTS = 5
_LOGGED = ["kl", "generator_loss", "discriminator_loss"]


class GanRun:
    state: GanState

    def __init__(
        self,
        engine: DenseEngine,
        values: np.ndarray,
        shares: np.ndarray,
        settings: GanSettings,
        device: "Device | None",
    ) -> None:
        size, steps = settings.batch_size, settings.discriminator_steps
        self.shots = device and ShotGenerator(engine, values, size, steps, device)
        generator = self.shots or ExactGenerator(engine, values, size)
        self.game = Game(generator, engine.ansatz.to_bits(values), shares, settings)
        self.task = fingerprint([engine.ansatz, values, shares, settings, device and device.name])
        self.log: list[tuple[float, float, float]] = []

    def begin(
        self,
        angles: np.ndarray,
        rng: np.random.Generator,
        checkpoint: StrPath | None,
        *,
        same_start: bool,
    ) -> None:
        """Start at `angles`, or where `checkpoint` left off if it is this run's."""
        self.state, self.checkpoint = self.game.start(angles, rng), checkpoint
        self.start = fingerprint(self.state)
        if checkpoint is None or not Path(checkpoint).expanduser().exists():
            self._save()  # a folder that cannot be written to shows now
            return
        saved = read_document(checkpoint, "checkpoint")[1]
        if saved["task"] != self.task or (same_start and saved["start"] != self.start):
            raise ValueError(
                f"The checkpoint {checkpoint} belongs to a run with other data, settings or seed. "
                "Restore those, or name another file."
            )
        self.state, self.start = saved["state"], saved["start"]
        self.log = [tuple(row) for row in saved["log"].tolist()]

    def train(self, epochs: int, patience: int | None, *, progress: bool) -> str:
        """Play until a stopping rule holds, and return its name."""
        stops: tuple[type[BaseException], ...] = (KeyboardInterrupt,)
        if self.shots:
            from qtabq.hardware import BudgetError

            stops += (BudgetError,)
            calls = [(len(self.shots.offsets), self.shots.shots)] * (epochs - self.state.epoch)
            self.shots.device.check_budget(self.shots.program, calls)
        try:
            with one_thread(), self.shots.device.session() if self.shots else nullcontext():
                return self._play(epochs, patience, progress)
        except stops as error:
            if not self.state.epoch:
                raise  # there is no model to keep
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else "budget"
            warnings.warn(
                f"Training stopped after {self.state.epoch} epochs ({str(error) or reason}). "
                "The model keeps the best of them.",
                stacklevel=3,
            )
            return reason
        finally:
            del self.log[self.state.epoch :]
            self._save()

    def history(self) -> pd.DataFrame:
        log = pd.DataFrame(self.log, columns=_LOGGED, dtype=float)
        return log.rename_axis("epoch").reset_index()

    def _play(self, epochs: int, patience: int | None, progress: bool) -> str:
        saved_at = time.monotonic()
        with progress_bar(epochs, "epoch", progress, self.state.epoch) as bar:
            while self.state.epoch < epochs:
                if patience and self.state.epoch - self.state.plateau_epoch > patience:
                    return "plateau"
                state, figures = self.game.play(self.state)
                self.log.append(figures)
                self.state = state
                bar.set_postfix_str(f"best KL {state.best_kl:.4f}", refresh=False)
                bar.update()
                if self.shots or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved_at = time.monotonic()
        return "epochs"

    def _save(self) -> None:
        if self.checkpoint is not None:
            saved = {"task": self.task, "start": self.start, "state": self.state}
            write_document(self.checkpoint, "checkpoint", saved | {"log": np.array(self.log)})
