"""TabularQGAN: the paper's circuit, trained adversarially."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from qtabq.ansatz import WIRINGS, Ansatz, is_own_ansatz
from qtabq.arguments import (
    RandomState,
    boolean,
    one_of,
    positive_number,
    random_generator,
    whole_number,
)
from qtabq.mitigation.outlook import Outlook
from qtabq.model import Model
from qtabq.storage import StrPath, check_writable
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.preparation import fixed_circuit, read_columns
from qtabq.table import ColumnSpec, Rule
from qtabq.table.checks import TableLike, as_frame
from qtabq.table.layouts.paper import ENCODINGS
from qtabq.table.specs import SubjectSpec
from qtabq.training.likelihood import STEPS, fit_angles, random_angles

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from qtabq.hardware import Device, DeviceLike
    from qtabq.training.adversarial.trainer import GanSettings

EXACT_BATCH = 8192  # an exact batch is drawn as counts, so a large one is free
SHOT_BATCH = 256  # is paid for once for each shifted circuit
# The odds are an exponential of the discriminator's output, so they need a steadier one.
DISCRIMINATOR_RATES = {"paper": 0.1, "likelihood": 0.003}


class TabularQGAN(Synthesizer):
    """A quantum generator trained against a classical discriminator (the paper's Algorithm 1).

    Parameters
    ----------
    columns : dict, optional
        `Numeric`, `Categorical` or `Identifier` for the columns whose inferred type is wrong.
    rules : list of Ordering or Sum, optional
        Relations that every row obeys.
    private : bool, default True
        Replace identifiers, and keep no label or number that only a few subjects have.
    subject : column name, list of names or False, optional
        What tells the rows of one subject, such as a patient. By default subjects are found from
        the table, and False says that there are none.
    depth : int, default 4
        The layers of the paper's circuit.
    wiring : {"star", "chain"}, default "star"
        "star" fits better, and "chain" needs no SWAP on a line of qubits.
    ansatz : QuantumCircuit or Ansatz, optional
        Your own parameterised circuit, such as ``efficient_su2(6)``, in place of the layered one.
        The table is fitted to its width, and `angles_` follow its `parameters`.
    encoding : {"boolean", "one-hot", "row-index"}, default "boolean"
        "boolean" puts a column of two labels on one qubit, and "one-hot" on two, as in the paper's
        non-Boolean design. "row-index" numbers all possible rows in one register.
    epochs : int, default 3000
        The most generator steps. Each uses one batch.
    batch_size : int or float, optional
        The rows of a batch, or their share of the table. On a device it is also the shots of each
        circuit. By default 8,192, or 256 on a device.
    discriminator_steps : int, default 1
        The discriminator's steps before each of the generator's: the paper's k_D.
    generator_rate : float, default 0.5
        The learning rate of plain gradient descent.
    discriminator_rate : float, optional
        Adam's learning rate. By default 0.003, or 0.1 for the paper's loss.
    generator_loss : {"likelihood", "paper"}, default "likelihood"
        "likelihood" weighs each outcome by the discriminator's odds. "paper" is Eq. 14, which can
        drop whole groups of rows.
    patience : int or None, default 1000
        Stop after this many epochs in which the KL divergence fell by under 1%.
    device : Device or str, optional
        Train from its shots, by parameter shift. It serves `fit` alone.
    allow_noisy : bool, default False
        Spend QPU time even if the circuit's best rows on `device` are predicted to be worse than
        shuffled columns.
    checkpoint : str or path-like, optional
        A file that is kept up to date, and resumed from if it exists.
    progress : bool, default True
        Show a bar once training has lasted two seconds.
    random_state : int or numpy.random.Generator, optional
        Makes training repeatable.

    Attributes
    ----------
    history_ : pandas.DataFrame
        Each epoch's KL divergence and losses. On a device they are all estimated from its shots.
    best_epoch_ : int
        The epoch of least KL divergence, whose angles the model has.
    stop_reason_ : {"epochs", "plateau", "interrupted", "budget"}
        Why training ended.
    schema_, ansatz_, angles_, n_rows_, correction_
        As for `qtabq.synthesis.Synthesizer`.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> gan = TabularQGAN(depth=1, epochs=20, random_state=0).fit(table)
    >>> len(gan.history_), gan.sample(5).shape
    (20, (5, 2))
    """

    def __init__(
        self,
        *,
        columns: Mapping[Hashable, ColumnSpec] | None = None,
        rules: Sequence[Rule] | None = None,
        private: bool = True,
        subject: SubjectSpec = None,
        depth: int = 4,
        wiring: str = "star",
        ansatz: "Ansatz | QuantumCircuit | None" = None,
        encoding: str = "boolean",
        epochs: int = 3000,
        batch_size: int | float | None = None,
        discriminator_steps: int = 1,
        generator_rate: float = 0.5,
        discriminator_rate: float | None = None,
        generator_loss: str = "likelihood",
        patience: int | None = 1000,
        device: "DeviceLike | None" = None,
        allow_noisy: bool = False,
        checkpoint: StrPath | None = None,
        progress: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.columns = columns
        self.rules = rules
        self.private = private
        self.subject = subject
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
        self.allow_noisy = allow_noisy
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state

    def fit(self, table: TableLike, y: None = None, *, init: Synthesizer | None = None) -> Self:
        """Learn a table.

        Parameters
        ----------
        table : DataFrame or array
            The real rows.
        y : None
            Ignored, and there for scikit-learn.
        init : Synthesizer, optional
            A fitted model to go on from. Its encoding and circuit are taken over.

        Returns
        -------
        TabularQGAN
            This model, fitted.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth the QPU time of `device` and `allow_noisy` is false.
        BudgetError
            If all the epochs would pass the budget of `device`.
        """
        from qtabq.training.adversarial.run import train_adversarially

        table = as_frame(table)
        self._check_settings()
        settings, device = self._epoch_settings(len(table)), self._checked_device()
        seed = self.random_state if device is None else device.seed(self.random_state)
        rng = random_generator(seed)
        start, values = self._start(table, init, rng)
        if device is not None and not device.is_simulator:
            # Judge the circuit at its best. The exact fit is free, and training never sees it.
            best = fit_angles(start.schema, start.ansatz, values, [start.angles], STEPS)
            Outlook.of(best, device, best.angles).check(allow_noisy=self.allow_noisy)
        model = train_adversarially(
            start,
            values,
            settings,
            rng,
            epochs=self.epochs,
            patience=self.patience,
            device=device,
            checkpoint=self.checkpoint,
            seeded=isinstance(seed, int | np.integer),
            progress=self.progress,
        )
        self._adopt(model)
        self.n_rows_, self.best_epoch_ = (
            len(table),
            int(model.history["kl"].fillna(np.inf).idxmin()),
        )
        return self

    def _start(
        self, table: TableLike, init: Synthesizer | None, rng: np.random.Generator
    ) -> tuple[Model, np.ndarray]:
        """Return the model that training starts from, and the table's register values."""
        if init is not None:
            start = model_of(init)
            return start, start.schema.encode(table)
        draft = read_columns(
            table,
            self.columns,
            self.rules,
            private=self.private,
            subject=self.subject,
            detect_rules=False,
        )
        circuit = "layered" if self.ansatz is None else self.ansatz
        schema, ansatz = fixed_circuit(draft, circuit, self.depth, self.wiring, self.encoding)
        return Model(schema, ansatz, random_angles(ansatz, rng)), schema.encode_raw(draft.raw)[0]

    def _check_settings(self) -> None:
        """Check also the settings that `ansatz` or `init` leaves unused: a typo must not pass."""
        if self.ansatz is not None and not is_own_ansatz(self.ansatz):
            raise TypeError(
                "ansatz must be a QuantumCircuit, an Ansatz, or None for the paper's; got "
                f"{self.ansatz!r}."
            )
        one_of("wiring", self.wiring, WIRINGS)
        one_of("encoding", self.encoding, ENCODINGS)
        for name in ("depth", "epochs", *["patience"] * (self.patience is not None)):
            whole_number(name, getattr(self, name))
        for name in ("private", "allow_noisy", "progress"):
            boolean(name, getattr(self, name))
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a file's path or None; got {self.checkpoint!r}.")
        if self.checkpoint is not None:
            check_writable(self.checkpoint)

    def _epoch_settings(self, rows: int) -> "GanSettings":
        from qtabq.training.adversarial.trainer import GanSettings

        loss = one_of("generator_loss", self.generator_loss, tuple(DISCRIMINATOR_RATES))
        size, rate = self.batch_size, self.discriminator_rate
        if size is None:
            size = EXACT_BATCH if self.device is None else SHOT_BATCH
        elif isinstance(size, float) and 0 < size <= 1:
            size = max(1, round(size * rows))
        return GanSettings(
            whole_number("batch_size", size),
            whole_number("discriminator_steps", self.discriminator_steps),
            positive_number("generator_rate", self.generator_rate),
            positive_number(
                "discriminator_rate", DISCRIMINATOR_RATES[loss] if rate is None else rate
            ),
            loss,
        )

    def _checked_device(self) -> "Device | None":
        if self.device is None:
            return None
        from qtabq.hardware import check_device

        return check_device(self.device)
