"""TabularQGAN: the paper's circuit, trained adversarially."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz, as_ansatz, is_own_ansatz
from qtabq.arguments import RandomState, boolean, random_generator
from qtabq.engines import has_engine
from qtabq.engines.draws import tally
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.forecast import Forecast
from qtabq.model import Model
from qtabq.storage import StrPath, check_writable
from qtabq.synthesis.base import Synthesizer, model_of
from qtabq.synthesis.fitting import TableSettings, ignored_settings, read_columns
from qtabq.table import ColumnSpec, Rule
from qtabq.table.frames import TableLike, as_frame
from qtabq.table.specs import SubjectSpec
from qtabq.training.adversarial.planning import GanOptions
from qtabq.training.fitting import CircuitSettings
from qtabq.training.likelihood import STEPS, fit_angles
from qtabq.training.starts import random_angles
from qtabq.training.wide import column_angles, is_wide

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from torch.nn import Module

    from qtabq.hardware import Device, DeviceLike
    from qtabq.training.adversarial.run import GanRun


class TabularQGAN(Synthesizer):
    """A quantum generator trained against a classical discriminator, exactly or from shots.

    Parameters
    ----------
    columns : dict, optional
        `Numeric`, `Categorical` or `Identifier` for the columns whose inferred type is wrong.
    rules : list of Ordering, Sum, Formula, OnlyIf, FixedBy or Unique, optional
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
    epochs : int, optional
        The most generator steps: by default 300, or 3,000 with "sgd", or what `qpu_seconds` buys.
    batch_size : int or float, optional
        The fake rows of a batch, or their share of the table. From shots, those of each circuit.
    generator_loss : {"likelihood", "bounded", "paper", "mmd"}, optional
        The discriminator's odds (the default); the same up to a bound (the default from shots,
        except with "sgd"); Eq. 14; or the maximum mean discrepancy, which needs no discriminator.
    gradient : {"parameter-shift", "spsa", "exact"}, optional
        By default "exact", or "parameter-shift" on a device. On a device "exact" measures the
        distribution and takes its Jacobian from a simulator.
    optimizer : {"natural", "sgd"} or torch optimiser, optional
        By default the natural gradient, or the paper's "sgd" if its loss or `generator_rate` is
        given. A torch optimiser can be a class, a function of the parameters, or an instance.
    generator_rate : float, optional
        The optimiser's learning rate: by default 0.5 for "sgd".
    discriminator : torch.nn.Module, optional
        Takes rows of -1 and 1, one for each qubit, to their log-odds of being real. A copy of it
        is trained in place of the paper's network.
    discriminator_steps : int, optional
        The discriminator's steps before each of the generator's: the paper's k_D. By default 10,
        or 20 from shots, or 1 with "sgd".
    discriminator_rate : float, optional
        Its learning rate under Adam: by default 0.01. With "sgd" it is 0.003, or 0.1 for Eq. 14.
    patience : int or None, default 1000
        Stop after this many epochs in which the KL divergence fell by under 1%.
    callback : callable, optional
        Called after each epoch with a fitted copy at the present angles. Return True to stop.
    device : Device or str, optional
        Train from its shots. It serves `fit` alone.
    qpu_seconds : float, optional
        Choose the epochs, shots and step sizes to fit this much time on `device`, real or not.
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
        Each epoch's KL divergence and losses. On a device they are estimated from its shots, and
        there are also the `qpu_seconds` spent so far and `used_simulator`.
    best_epoch_ : int
        The epoch whose angles the model has: that of least KL, or the last under `qpu_seconds`.
    stop_reason_ : {"epochs", "plateau", "callback", "interrupted", "budget", "invalid shots"}
        Why training ended.
    epochs_, batch_size_ : int
        The most epochs and the batch size that were chosen.
    used_simulator_ : bool or None
        Whether the exact model had a part in the gradient or in `init`; None if it is not known.
    discriminator_ : torch.nn.Module or None
        The trained copy of `discriminator`. It is not saved.
    schema_, ansatz_, angles_, n_rows_, correction_, trained_under_
        As for `qtabq.synthesis.Synthesizer`.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> gan = TabularQGAN(depth=1, epochs=20, random_state=0).fit(table)
    >>> len(gan.history_), gan.sample(5).shape
    (20, (5, 2))
    """

    used_simulator_: bool | None = None
    discriminator_: "Module | None" = None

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
        epochs: int | None = None,
        batch_size: int | float | None = None,
        generator_loss: str | None = None,
        gradient: str | None = None,
        optimizer: Any = None,
        generator_rate: float | None = None,
        discriminator: "Module | None" = None,
        discriminator_steps: int | None = None,
        discriminator_rate: float | None = None,
        patience: int | None = 1000,
        callback: "Callable[[TabularQGAN], object] | None" = None,
        device: "DeviceLike | None" = None,
        qpu_seconds: float | None = None,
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
        self.generator_loss = generator_loss
        self.gradient = gradient
        self.optimizer = optimizer
        self.generator_rate = generator_rate
        self.discriminator = discriminator
        self.discriminator_steps = discriminator_steps
        self.discriminator_rate = discriminator_rate
        self.patience = patience
        self.callback = callback
        self.device = device
        self.qpu_seconds = qpu_seconds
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
            A fitted model to go on from. Its encoding and circuit are taken over. If it has a
            correction for `device`, that is what is trained, and its ideal angles stay.

        Returns
        -------
        TabularQGAN
            This model, fitted.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth the QPU time of `device` and `allow_noisy` is false.
        BudgetError
            If all the epochs would pass the budget of `device`, or one would pass `qpu_seconds`.
        """
        from qtabq.training.adversarial.run import GanRun

        given = model_of(init)
        helped = given is not None and getattr(init, "used_simulator_", None) is not False
        self._forget()
        table, (reading, circuit) = as_frame(table), self._checked_settings()
        options = GanOptions.of(self)
        ignored = ignored_settings(circuit.kind, init=given is not None)
        ignored.pop("ansatz", None)  # one that differs from that of `init` is refused
        self._warn_if_changed(ignored, init)
        device = options.device
        seed = self.random_state if device is None else device.seed(self.random_state)
        rng = random_generator(seed)
        start, values = _start(table, reading, circuit, given, rng, exact=device is None)
        angles, corrected = start.angles, None
        if device is not None and given is not None:
            options = replace(options, device=(device := given.placed_on(device)))
            if (usable := given.correction_on(device)) is not None:
                angles, corrected = usable.angles, replace(given, correction=usable)
        seeded = isinstance(seed, int | np.integer)
        run = GanRun(
            start, angles, values, options, rng, path=self.checkpoint, seeded=seeded, helped=helped
        )
        if device is not None and not device.is_simulator:
            correction = corrected.correction if corrected else None
            _forecast(start, values, device, correction).check(allow_noisy=self.allow_noisy)

        def call_back() -> bool:
            if self.callback is None:
                return False
            present = type(self)(**self.get_params(deep=False))
            present._hold_run(run, run.now.state.angles, "callback", len(table), corrected)
            answer = self.callback(present)
            return isinstance(answer, bool | np.bool_) and bool(answer)

        reason = run.train(call_back, progress=self.progress)
        return self._hold_run(run, run.now.state.best_angles, reason, len(table), corrected)

    def _hold_run(
        self, run: "GanRun", angles: np.ndarray, reason: str, rows: int, init: Model | None
    ) -> Self:
        """Training the correction of `init` gives a new one, beside the same ideal angles."""
        model = replace(
            run.model(angles.copy(), reason), trained_under=run.noisy_device, n_rows=rows
        )
        if init is not None and init.correction is not None:
            trained = replace(init.correction, angles=model.angles, stop_reason=reason, rounds=[])
            model = replace(
                model, angles=init.angles, correction=trained, trained_under=init.trained_under
            )
        return self._hold(
            model_=model,
            best_epoch_=run.now.state.best_epoch,
            epochs_=run.plan.epochs,
            batch_size_=run.plan.settings.batch_size,
            used_simulator_=run.used_simulator,
            discriminator_=run.discriminator(),
        )

    def _stored(self) -> dict[str, Any]:
        return super()._stored() | {"discriminator_": None}  # a torch module is code

    def _checked_settings(self) -> tuple[TableSettings, CircuitSettings]:
        if self.ansatz is not None and not is_own_ansatz(self.ansatz):
            raise TypeError(
                "ansatz must be a QuantumCircuit, an Ansatz, or None for the paper's; got "
                f"{self.ansatz!r}."
            )
        boolean("allow_noisy", self.allow_noisy)
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a file's path or None; got {self.checkpoint!r}.")
        if self.checkpoint is not None:
            check_writable(self.checkpoint)
        reading = TableSettings(
            columns=self.columns,
            rules=self.rules,
            subject=self.subject,
            private=self.private,
            detect_rules=False,
        )
        circuit = CircuitSettings(
            ansatz="layered" if self.ansatz is None else self.ansatz,
            depth=self.depth,
            wiring=self.wiring,
            encoding=self.encoding,
            progress=self.progress,
        )
        return reading, circuit


def _start(
    table: pd.DataFrame,
    reading: TableSettings,
    circuit: CircuitSettings,
    init: Model | None,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> tuple[Model, np.ndarray]:
    """Return the model that training starts from, and the table's register values."""
    if init is None:
        schema, ansatz = circuit.circuit_for(draft := read_columns(table, reading))
        values = schema.encode_raw(draft.raw)[0]
        if is_wide(ansatz):
            angles = column_angles(ansatz, *tally(values), rng, exact=exact)
        else:
            angles = random_angles(ansatz, rng)
        return Model(schema, ansatz, angles), values
    own = as_ansatz(circuit.ansatz) if circuit.kind == "own" else None
    if own and (own.rotations, own.gates) != (init.ansatz.rotations, init.ansatz.gates):
        raise ValueError(
            f"init brings its own circuit, {init.ansatz!r}, which is not the one in "
            "ansatz=. Leave one of them out, or fit init with the same ansatz."
        )
    return init, init.schema.encode(table)


def _forecast(
    start: Model, values: np.ndarray, device: "Device", correction: Correction | None
) -> Forecast:
    """Judge the circuit at its best. The exact fit is free, and training never sees it."""
    if correction is not None:
        return Forecast.of(start, device, correction.angles, restore=correction.restore)
    best = start
    if has_engine(start.ansatz):
        best = fit_angles(start.schema, start.ansatz, values, [start.angles], STEPS)
    return Forecast.of(best, device, best.angles)
