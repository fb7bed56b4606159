"""TabularQGAN: the paper's circuit, trained adversarially."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, positive_number, whole_number
from qtabq.exact import DenseEngine
from qtabq.mitigation.outlook import Outlook
from qtabq.model import Model
from qtabq.storage import StrPath
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.jobs import check_device
from qtabq.synthesis.preparation import fixed_circuit, read_columns
from qtabq.table import ColumnSpec, Rule
from qtabq.training.likelihood import STEPS, fit_angles, random_angles, tally

if TYPE_CHECKING:
    from qtabq.hardware import Device

EXACT_BATCH = 8192
SHOT_BATCH = 256
DISCRIMINATOR_RATES = {"paper": 0.1, "likelihood": 0.003}


class TabularQGAN(Synthesizer):
    """A quantum generator against a classical discriminator (Algorithm 1 of the paper).

    Parameters
    ----------
    columns, rules, private : as for `QuantumSynthesizer`.
    depth, wiring : of the layered ansatz; see `Ansatz.layered`.
    ansatz : your own `Ansatz`, in place of the layered one.
    encoding : "boolean" puts two-label columns on one qubit, "one-hot" on two (the paper's
        non-Boolean design), and "row-index" numbers all rows in one register.
    epochs : the most generator steps. Each uses one batch.
    batch_size : rows per batch, or a share of the table; on a device, also the shots per
        circuit. By default 8,192, or 256 on a device.
    discriminator_steps : the paper's k_D.
    generator_rate, discriminator_rate : for plain gradient descent and for Adam. The second is by
        default 0.003, or 0.1 for the paper's loss.
    generator_loss : "likelihood" weighs each outcome by the discriminator's odds. "paper" is
        Eq. 14, which can drop whole groups of rows.
    patience : stop after this many epochs in which KL fell by under 1%; None never stops.
    device : train from its shots, by parameter shift. It serves `fit` alone.
    checkpoint : a file that is kept up to date, and resumed from if it exists.
    progress : show a bar once training has lasted two seconds.

    After `fit`, `history_` has each epoch's KL divergence and losses, the model has the angles of
    `best_epoch_`, and `stop_reason_` is "epochs", "plateau", "interrupted" or "budget".
    """

    def __init__(
        self,
        *,
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        rules: Sequence[Rule] | None = None,
        private: bool = True,
        depth: int = 4,
        wiring: str = "star",
        ansatz: Ansatz | None = None,
        encoding: str = "boolean",
        epochs: int = 3000,
        batch_size: int | float | None = None,
        discriminator_steps: int = 1,
        generator_rate: float = 0.5,
        discriminator_rate: float | None = None,
        generator_loss: str = "likelihood",
        patience: int | None = 1000,
        device: "Device | None" = None,
        checkpoint: StrPath | None = None,
        progress: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.columns = columns
        self.rules = rules
        self.private = private
        self.depth = depth
        self.wiring = wiring
        self.ansatz = ansatz
        self.encoding = encoding
        self.epochs = epochs
        self.batch_size = batch_size
        self.discriminator_steps = discriminator_steps
        self.generator_rate = generator_rate
        self.discriminator_rate = discriminator_rate
        self.generator_loss = generator_loss
        self.patience = patience
        self.device = device
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state

    def fit(self, table: pd.DataFrame, y: None = None, *, init: Synthesizer | None = None) -> Self:
        """Learn `table`. With `init`, go on from that model's encoding, circuit and angles."""
        from qtabq.training.adversarial.run import GanRun
        from qtabq.training.adversarial.trainer import GanSettings

        epochs = whole_number("epochs", self.epochs)
        patience = None if self.patience is None else whole_number("patience", self.patience)
        if self.generator_loss not in DISCRIMINATOR_RATES:
            raise ValueError(
                f"generator_loss must be 'paper' or 'likelihood'; got {self.generator_loss!r}."
            )
        if not isinstance(self.ansatz, Ansatz | None):
            raise TypeError(
                f"ansatz must be an Ansatz, or None for the paper's; got {self.ansatz!r}."
            )
        if self.device is not None:
            check_device(self.device)
        seed = self.device.seed(self.random_state) if self.device else self.random_state
        rng = np.random.default_rng(seed)
        if init is None:
            draft = read_columns(
                table, self.columns, self.rules, private=self.private, detect_rules=False
            )
            schema, ansatz = fixed_circuit(
                draft, self.ansatz or "layered", self.depth, self.wiring, self.encoding
            )
            values, angles = schema.encode_raw(draft.raw)[0], random_angles(ansatz, rng)
        else:
            start = model_of(init)
            schema, ansatz, angles = start.schema, start.ansatz, start.angles
            values = schema.encode(table)
        settings = GanSettings(
            self._batch_rows(len(values)),
            whole_number("discriminator_steps", self.discriminator_steps),
            positive_number("generator_rate", self.generator_rate),
            positive_number("discriminator_rate", self._discriminator_rate()),
            self.generator_loss,
        )
        if self.device and not self.device.is_simulator:
            _warn_if_hopeless(Model(schema, ansatz, angles), values, self.device)
        run = GanRun(DenseEngine(ansatz), *tally(values), settings, self.device)
        # An unseeded run resumes from its checkpoint's start, whatever was drawn this time.
        run.begin(angles, rng, self.checkpoint, same_start=isinstance(seed, int | np.integer))
        reason = run.train(epochs, patience, progress=self.progress)
        self._adopt(Model(schema, ansatz, run.state.best_angles, run.history(), reason))
        self.best_epoch_ = run.state.best_epoch
        return self

    def _discriminator_rate(self) -> float:
        given = self.discriminator_rate
        return DISCRIMINATOR_RATES[self.generator_loss] if given is None else given

    def _batch_rows(self, rows: int) -> int:
        if self.batch_size is None:
            return SHOT_BATCH if self.device else EXACT_BATCH
        if isinstance(self.batch_size, float) and 0 < self.batch_size <= 1:
            return max(1, round(self.batch_size * rows))
        return whole_number("batch_size", self.batch_size)


def _warn_if_hopeless(start: Model, values: np.ndarray, device: "Device") -> None:
    """Before QPU time is spent, judge the circuit at its best: fitted exactly, for free."""
    best = fit_angles(start.schema, start.ansatz, values, [start.angles], STEPS)
    Outlook.of(best, device, best.angles).warn()
