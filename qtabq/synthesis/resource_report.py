"""What a model takes on a device: gates, time, fidelity, shots and QPU seconds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from qtabq.arguments import boolean, whole_number
from qtabq.display.report import BaseReport, Block, Table, short_number
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, tuning_calls
from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import check_policy
from qtabq.model.decoding import RowBits, row_bits
from qtabq.model.jobs import planned_shots, request_size
from qtabq.synthesis.base import Synthesizer
from qtabq.synthesis.qgan import TabularQGAN
from qtabq.training.adversarial.planning import GanOptions, TrainingPlan, plan_training

if TYPE_CHECKING:
    from qtabq.hardware import CircuitResources, DeviceLike

_COUNTS = ("qubits", "gates", "two_qubit_gates", "depth", "two_qubit_depth")


@dataclass(frozen=True, eq=False, repr=False)
class ResourceReport(BaseReport):
    """What a model takes on a device, and how good its rows should be there.

    Attributes
    ----------
    circuit : CircuitResources
        The gate counts, layout, duration and estimated fidelity.
    costs : pandas.DataFrame
        Circuits, shots and QPU seconds of "sampling", "fine-tuning" and "parameter shift".
    outlook : Forecast
        The predicted score, that of shuffled columns, and the share of valid shots.
    bits : RowBits
        The `circuit_bits` of a row that the circuit supplies, and the `decoded_bits` that
        decoding draws.
    note : str
        What must be said of the device's results, if anything.
    """

    circuit: "CircuitResources"
    costs: pd.DataFrame
    outlook: Forecast
    bits: RowBits
    note: str

    @property
    def gates(self) -> pd.DataFrame:
        """The circuit's size before and after transpiling."""
        sides = {"logical": self.circuit.logical, "transpiled": self.circuit.transpiled}
        counts = {side: [getattr(found, name) for name in _COUNTS] for side, found in sides.items()}
        return pd.DataFrame(counts, index=list(_COUNTS))

    def _headline(self) -> str:
        return f"Resources on {self.circuit.backend} (profile {self.circuit.profile})"

    def _blocks(self) -> Iterator[Block]:
        from qtabq.hardware import FeedForwardResources

        circuit, costs = self.circuit, self.costs
        yield Table(self.gates)
        yield Table(
            costs.assign(**{name: costs[name].map("{:,.0f}".format) for name in costs.columns[1:]})
        )
        yield (
            f"One shot takes {short_number(circuit.duration * 1e6)} microseconds, at an estimated "
            f"fidelity of {circuit.fidelity:.3g}. About {self.outlook.valid_share:.0%} of shots "
            "are valid."
        )
        yield f"{self.outlook} How well the model fits your table is for qtabq.evaluate to say."
        if not self.outlook.valid_share:
            yield "As no predicted shot was valid, dropping may cost even more than is shown."
        yield str(self.bits)
        if isinstance(circuit, FeedForwardResources):
            yield circuit.summary
        yield self.note


def resources(
    model: Synthesizer,
    device: "DeviceLike",
    *,
    n: int = 10_000,
    invalid: str = "drop",
    readout_mitigation: bool = False,
    rounds: int = ROUNDS,
    shots: int = SHOTS,
    epochs: int | None = None,
    batch_size: int | None = None,
) -> ResourceReport:
    """Report what a fitted model takes on `device`. Nothing is run and nothing is spent.

    Parameters
    ----------
    model : QuantumSynthesizer or TabularQGAN
        A fitted model.
    device : Device or str
        Where it would run.
    n : int, default 10000
        The rows of the `sample` call that is priced, with the shots that dropping costs.
    invalid : {"drop", "repair", "auto"}, default "drop"
        That call's policy. The outlook judges unrepaired shots whatever it is.
    readout_mitigation : bool, default False
        Price that call with its calibration shots.
    rounds, shots : int, default 2 and 20000
        The size of the `fine_tune` call that is priced.
    epochs, batch_size : int, optional
        The size of the parameter-shift run that is priced. They default to the model's own, or to
        those of `TabularQGAN`.

    Returns
    -------
    ResourceReport

    Examples
    --------
    >>> from qtabq import QuantumSynthesizer
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> report = resources(QuantumSynthesizer(random_state=0).fit(table), "aer", n=500)
    >>> int(report.costs.loc["sampling", "shots"]), report.bits.circuit_bits
    (500, 1.0)
    """
    if not isinstance(model, Synthesizer):
        raise TypeError(
            f"resources takes a fitted TabularQGAN or QuantumSynthesizer; got {model!r}. For an "
            "Ansatz, use device.resources(qtabq.circuits.AnsatzProgram(ansatz))."
        )
    check_policy(invalid)
    calibrates = boolean("readout_mitigation", readout_mitigation)
    n, rounds = whole_number("n", n), whole_number("rounds", rounds)
    training = _parameter_shift_plan(model, epochs, batch_size)
    device, program = model.placed_on(device), model.program()
    angles, restore = model.angles_for(device), model.restores_on(device)
    outlook = Forecast.of(model.model_, device, angles, restore=restore)
    sampled = request_size(planned_shots(n, invalid, outlook.valid_share), calibrates)
    plans = {
        "sampling": (f"{n:,} rows", [(1, sampled)]),
        "fine-tuning": (f"{rounds} rounds", tuning_calls(rounds, whole_number("shots", shots))),
        "parameter shift": (f"{training.epochs:,} epochs", training.calls()),
    }
    costs = [
        {
            "of": size,
            "circuits": sum(rows for rows, _ in calls),
            "shots": sum(rows * each for rows, each in calls),
            "qpu_seconds": device.estimate_seconds(program, calls),
        }
        for size, calls in plans.values()
    ]
    circuit = device.resources(program, plans["sampling"][1])
    table = pd.DataFrame(costs, index=list(plans))
    return ResourceReport(circuit, table, outlook, row_bits(model.model_), device.note)


def _parameter_shift_plan(
    model: Synthesizer, epochs: int | None, batch_size: int | None
) -> TrainingPlan:
    """Return what training a fitted model's circuit takes: by its own settings, or by default."""
    gan = model if isinstance(model, TabularQGAN) else TabularQGAN()
    sizes = {"epochs": gan.epochs, "batch_size": gan.batch_size}
    if gan.qpu_seconds and gan.gradient in (None, "parameter-shift") and hasattr(gan, "epochs_"):
        sizes = {"epochs": gan.epochs_, "batch_size": gan.batch_size_}
    elif model.n_rows_ is None and isinstance(gan.batch_size, float):  # a share of unknown rows
        sizes["batch_size"] = None
    asked = {"epochs": epochs, "batch_size": batch_size}
    sizes |= {name: size for name, size in asked.items() if size is not None}
    options = GanOptions.of(gan, gradient="parameter-shift", device=None, qpu_seconds=None, **sizes)
    return plan_training(options, model.ansatz_, model.n_rows_ or 0)
