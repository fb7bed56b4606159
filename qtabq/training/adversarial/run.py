"""A whole adversarial run: its stopping rules, its log and its checkpoint."""

import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qtabq.exact import DenseEngine
from qtabq.model import Model
from qtabq.storage import StrPath, fingerprint, read_document, write_document
from qtabq.training.adversarial.discriminator import one_thread
from qtabq.training.adversarial.generators import ExactGenerator, ShotGenerator
from qtabq.training.adversarial.trainer import GanSettings, GanState, GanTrainer
from qtabq.training.likelihood import tally
from qtabq.training.progress import progress_bar

if TYPE_CHECKING:
    from qtabq.hardware import Device

_SECONDS_BETWEEN_CHECKPOINTS = 5  # where epochs are free; a paid one is saved at once
_LOGGED = ["kl", "generator_loss", "discriminator_loss"]


def train_adversarially(
    start: Model,
    values: np.ndarray,
    settings: GanSettings,
    rng: np.random.Generator,
    *,
    epochs: int,
    patience: int | None,
    device: "Device | None",
    checkpoint: StrPath | None,
    seeded: bool,
    progress: bool,
) -> Model:
    """Train `start` on the real `values`, and return it at the epoch of least logged KL.

    A run that is not `seeded` resumes from its checkpoint's start, whatever was drawn this time.
    """
    run = _Run(DenseEngine(start.ansatz), *tally(values), settings, device)
    run.begin(start.angles, rng, checkpoint, same_start=seeded)
    reason = run.train(epochs, patience, progress=progress)
    history = pd.DataFrame(run.log, columns=_LOGGED, dtype=float).rename_axis("epoch").reset_index()
    return Model(start.schema, start.ansatz, run.state.best_angles, history, reason)


class _Run:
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
        self.trainer = GanTrainer(generator, engine.ansatz.to_bits(values), shares, settings)
        self.task = fingerprint([engine.ansatz, values, shares, settings, device and device.name])
        self.log: list[tuple[float, ...]] = []
        self.exact_kl = device is None

    def begin(
        self,
        angles: np.ndarray,
        rng: np.random.Generator,
        checkpoint: StrPath | None,
        *,
        same_start: bool,
    ) -> None:
        """Start at `angles`, or where `checkpoint` left off if it is this run's."""
        self.state, self.checkpoint = self.trainer.start(angles, rng), checkpoint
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
        # Format 1 does not say, and logged the exact KL on a noiseless device too.
        self.exact_kl = saved.get("exact_kl", not self.shots or self.shots.device.target is None)

    def train(self, epochs: int, patience: int | None, *, progress: bool) -> str:
        """Train until a stopping rule holds, and return its name."""
        stops: tuple[type[BaseException], ...] = (KeyboardInterrupt,)
        if self.shots:
            from qtabq.hardware import BudgetError

            stops += (BudgetError,)
            calls = [(len(self.shots.offsets), self.shots.shots)] * (epochs - self.state.epoch)
            self.shots.device.check_budget(self.shots.program, calls)
        try:
            with one_thread(), self.shots.device.session() if self.shots else nullcontext():
                return self._run_epochs(epochs, patience, progress)
        except stops as error:
            if not self.state.epoch:
                raise  # there is no model to keep
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else "budget"
            warnings.warn(
                f"Training stopped after {self.state.epoch} epochs ({str(error) or reason}). "
                "The model keeps the best of them.",
                stacklevel=4,
            )
            return reason
        finally:
            del self.log[self.state.epoch :]
            self._save()

    def _run_epochs(self, epochs: int, patience: int | None, progress: bool) -> str:
        saved_at = time.monotonic()
        with progress_bar(epochs, "epoch", progress, self.state.epoch) as bar:
            while self.state.epoch < epochs:
                if self.shots and self.exact_kl:  # no estimate from shots would beat those figures
                    self.log = [(np.nan, *losses) for _, *losses in self.log]
                    self.state = replace(self.state, best_kl=np.inf, plateau_kl=np.inf)
                    self.exact_kl = False
                if patience and self.state.epoch - self.state.plateau_epoch > patience:
                    return "plateau"
                state, figures = self.trainer.run_epoch(self.state)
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
            saved |= {"log": np.array(self.log), "exact_kl": self.exact_kl}
            write_document(self.checkpoint, "checkpoint", saved)
