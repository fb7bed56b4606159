"""The methods of a fitted synthesizer that take shots from a device, or read them."""

import warnings
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tune, tuning_calls
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.mitigation.outlook import Outlook
from qtabq.mitigation.requests import check_static
from qtabq.mitigation.unfolding import read_errors
from qtabq.synthesis.decoding import Decoding, decode_distribution, decode_shots
from qtabq.synthesis.fitted import FittedCircuit
from qtabq.synthesis.jobs import SampleJob
from qtabq.synthesis.row_request import RowRequest
from qtabq.synthesis.sampling import check_size
from qtabq.synthesis.shot_formats import read_shots
from qtabq.table.checks import TableLike, as_frame

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike

_TWICE = "This model was trained to make up for the noise of {}, so {} would correct it twice."


class CircuitOnDevice(FittedCircuit):
    """The part of `Synthesizer` that works with shots."""

    def submit(
        self,
        n: int | None = None,
        *,
        device: "DeviceLike",
        conditions: Any = None,
        max_tries: int | None = None,
        invalid: str = "drop",
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        shots: int | None = None,
        keep_shots: bool = False,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> SampleJob:
        """Ask a device for rows without waiting for them.

        On IBM's hardware this is one priced request, which the same call collects again in a new
        process.

        Parameters
        ----------
        n : int, optional
            How many rows. By default, as many as the training table had.
        device : Device or str
            Where the circuit runs.
        conditions : dict, optional
            As for `sample`. They are met by rejecting shots.
        max_tries : int, optional
            The most shots to take: by default 100 a row plus 100,000.
        invalid : {"drop", "repair", "auto"}, default "drop"
            What becomes of shots that stand for no row. "repair" redraws their broken registers
            from the exact model, and "auto" does so only where too few shots would be left.
        restore : bool, optional
            Move as few cells as needed to give each column its training distribution. By default
            this is done only on the device of `optimize_for`.
        readout_mitigation : bool or array-like, default False
            Undo readout errors in the shots. True measures them in the same request, with a fifth
            of its shots. Or give them as for `decode`, and no shot goes to calibration.
        shots : int, optional
            Take so many shots, calibration included. By default enough for `n` rows are planned.
        keep_shots : bool, default False
            Keep every shot as a bitstring in ``attrs["raw_shots"]``, and the position there of
            each row's shot in ``attrs["row_shots"]``.
        allow_noisy : bool, default False
            Spend QPU time even if the rows are predicted to be worse than shuffled columns.
        random_state : int or numpy.random.Generator, optional
            Seeds simulated shots and decoding. On IBM's hardware it also names the request.

        Returns
        -------
        SampleJob
            Its `result` returns the rows. Their `attrs` hold backend, job_ids, shots, any
            calibration_shots, and those that `decode` lists.

        Raises
        ------
        NoisyCircuitError
            If the circuit is not worth sending and `allow_noisy` is false.
        BudgetError
            If the request would pass the device's budget.
        """
        table_of(conditions, n, device)
        n, restore = self._row_count(n), self._restores(restore, device)
        cures = invalid, restore, self._mitigation(readout_mitigation)
        options = max_tries, *cures, shots, keep_shots, allow_noisy, random_state
        return self._job(RowRequest(n, conditions, *options), device, wait=False)

    def decode(
        self,
        shots: Any,
        *,
        n: int | None = None,
        invalid: str | None = None,
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        device: "DeviceLike | None" = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Turn measurements of `circuit` into rows.

        Parameters
        ----------
        shots : counts, bitstrings, BitArray, bits or distribution
            Shots give a row each; bits are as `encode` returns them. A distribution is a dict of
            probabilities or quasi-probabilities, or an array with a probability for each outcome.
        n : int, optional
            The rows to draw from a distribution. By default, as many as the training table had.
        invalid : {"drop", "repair", "auto"}, optional
            As for `submit`. By default invalid shots are dropped with a warning.
        restore : bool, optional
            As for `submit`.
        readout_mitigation : bool or array-like, default False
            Undo readout errors in the shots. True takes them from the calibration of `device`. Or
            give P(read 1 | 0) and P(read 0 | 1) for each bit, or mthree's confusion matrices.
        device : Device or str, optional
            Where the shots came from. Nothing is run: its readout errors guide repairs.
        random_state : int or numpy.random.Generator, optional
            Seeds the values drawn within bins.

        Returns
        -------
        pandas.DataFrame
            Its `attrs` hold valid_share, flipped_share, repaired_share, restored_share,
            circuit_bits, decoded_bits, and the readout_errors that were undone.

        Raises
        ------
        TooFewRowsError
            If no shot is valid and `invalid` was not given.
        """
        model, rng, misread = self.model_, random_generator(random_state), None
        check_policy("drop" if invalid is None else invalid)
        mitigation = self._mitigation(readout_mitigation)
        if mitigation is not False and self.trained_under_:  # the shots are paid for, so go on
            warnings.warn(_TWICE.format(self.trained_under_, "readout mitigation"), stacklevel=2)
        if device is not None:
            misread = (placed := self.placed_on(device)).readout_errors(model.program())
            if mitigation is not False:
                check_static(placed)
        elif mitigation is True:
            raise ValueError(
                "readout_mitigation=True needs device=, for its calibration. Or give the errors "
                "themselves, such as an earlier sample's attrs['readout_errors']."
            )
        misread = mitigation if isinstance(mitigation, np.ndarray) else misread
        how = Decoding(invalid, self._restores(restore, device), misread, mitigation is not False)
        bits, chances = read_shots(shots, model.ansatz.num_qubits, rng)
        if chances is not None:
            check_size(n := self._row_count(n), model.schema)
            return decode_distribution(model, bits, chances, n, how, rng)
        if n is not None:
            raise ValueError(
                "n= is for probabilities. Shots and counts give one row for each shot."
            )
        return decode_shots(model, bits, how, rng)

    def fine_tune(
        self,
        table: TableLike | None,
        device: "DeviceLike",
        *,
        rounds: int = ROUNDS,
        shots: int = SHOTS,
        allow_noisy: bool = False,
        random_state: RandomState = None,
    ) -> Self:
        """Correct the angles for the noise that a device's shots show.

        Parameters
        ----------
        table : DataFrame, array or None
            The real rows that the shots should match. A model fitted with `epsilon` does not read
            them, and takes None.
        device : Device or str
            It runs `rounds` + 1 circuits, which are priced together first.
        rounds : int, default 2
            How often the angles are refitted and measured again.
        shots : int, default 20000
            The shots of each circuit. Only the valid ones are used.
        allow_noisy : bool, default False
            As for `submit`.
        random_state : int or numpy.random.Generator, optional
            Makes the result repeatable on a simulator.

        Returns
        -------
        Synthesizer
            A copy whose `correction_` has the angles whose own shots came closest to `table`.
            Those may be the ones it started from. `angles_` stay ideal.
        """
        model, device = self.model_, self.placed_on(device)
        rounds, shots = whole_number("rounds", rounds), whole_number("shots", shots)
        rng, restore = random_generator(device.seed(random_state)), self.restores_on(device)
        real = model.schema.encode(self._rows_to_match(table, rng))
        own = self.correction_  # another device's is replaced, which needs no warning
        start = own.angles if own and not own.mismatch(device, model.program()) else self.angles_
        allow_noisy = boolean("allow_noisy", allow_noisy)
        device.check_budget(model.program(), tuning_calls(rounds, shots))
        if not device.is_simulator:
            Outlook.of(model, device, start, restore=restore).check(allow_noisy=allow_noisy)
        tuned = deepcopy(self)
        tuned.correction_ = tune(
            model, start, real, device, rounds=rounds, shots=shots, restore=restore, rng=rng
        )
        return tuned

    def _row_count(self, n: int | None) -> int:
        if n is None and self.n_rows_ is None:
            _ = self.model_  # an unfitted model says so
            raise ValueError("This model's file does not say how long its table was. Pass n.")
        return whole_number("n", self.n_rows_ if n is None else n, least=0)

    def _restores(self, restore: bool | None, device: "DeviceLike | None") -> bool:
        return self.restores_on(device) if restore is None else boolean("restore", restore)

    def _mitigation(self, given: bool | ArrayLike) -> bool | np.ndarray:
        is_switch = isinstance(given, bool | np.bool_)
        return bool(given) if is_switch else read_errors(given, self.ansatz_.num_qubits)

    def _job(self, request: RowRequest, device: "DeviceLike", *, wait: bool) -> SampleJob:
        placed = self.placed_on(device)
        angles = self.angles_for(placed)
        if request.mitigates:
            check_ideal(self, "readout mitigation")
        if request.mitigates and not np.array_equal(angles, self.angles_):
            warnings.warn(
                "This model's correction already makes up for readout errors, so under readout "
                f"mitigation {placed.name} gets the ideal angles. The correction alone also makes "
                "up for gate errors, and usually does better.",
                stacklevel=3,
            )
            angles = self.angles_
        return SampleJob(self.model_, angles, placed, request, wait=wait)


def check_ideal(model: FittedCircuit, cure: str) -> None:
    """Refuse to take noise out of a model whose angles already make up for it."""
    if model.trained_under_:
        raise ValueError(
            f"{_TWICE.format(model.trained_under_, cure)} Sample without it, or train without a "
            "device. To do both all the same, use model.with_angles(model.angles_)."
        )


def table_of(conditions: Any, n: int | None, device: object) -> pd.DataFrame | None:
    """Return conditions that come as a table, with a row for each row to draw."""
    if not hasattr(conditions, "columns") and not isinstance(conditions, np.ndarray):
        return None
    given = as_frame(conditions)
    if device is not None:
        raise ValueError(
            "A device meets conditions by rejecting shots, so it takes a dict and not a table of "
            "them. Give each column's shares in a dict, or sample without a device."
        )
    if n is not None and n != len(given):
        raise ValueError(
            f"A table of conditions gives one row for each of its {len(given):,}; got n={n!r}. "
            "Leave n out, or repeat the table's rows."
        )
    return given
